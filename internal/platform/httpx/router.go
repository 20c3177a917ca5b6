package httpx

import (
	"net/http"

	"github.com/go-chi/chi/v5"

	"imdp/internal/protocol"
)

// NewRouter returns a router that has /healthz and /readyz, and answers unknown routes with problem documents.
func NewRouter(ready func() bool) *chi.Mux {
	router := chi.NewRouter()
	router.Get("/healthz", probe(func() bool { return true }))
	router.Get("/readyz", probe(ready))
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		Refuse(w, r, protocol.Errorf(protocol.CodeNotFound, "this listener has no such route"))
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			if router.Match(chi.NewRouteContext(), method, r.URL.Path) {
				w.Header().Add("Allow", method)
			}
		}
		err := protocol.Errorf(protocol.CodeInvalidMessage, "this route does not take that method")
		failure(http.StatusMethodNotAllowed, err).Send(w)
	})
	return router
}

func probe(ok func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := http.StatusOK
		if !ok() {
			status = http.StatusServiceUnavailable
		}
		Answer{Status: status, Type: "text/plain; charset=utf-8", Body: []byte(http.StatusText(status) + "\n")}.Send(w)
	}
}
