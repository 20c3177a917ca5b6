package operator

import (
	"net/http"

	"imdp/internal/platform/httpx"
)

// Authenticate is middleware that puts the holder of the bearer token into the request's context. It answers 401 if
// there is none, and calls refused.
func Authenticate(holder func(token string) (Operator, bool), refused func()) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			o, ok := holder(httpx.Bearer(r))
			if !ok {
				refused()
				httpx.Refuse(w, r, httpx.BadToken())
				return
			}
			httpx.Authenticated(r.Context())
			next.ServeHTTP(w, r.WithContext(With(r.Context(), o)))
		})
	}
}

// Require is middleware that answers 403 unless the request's operator has the role.
func Require(role Role) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if fault := From(r.Context()).Need(role); fault != nil {
				httpx.Refuse(w, r, fault)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}
