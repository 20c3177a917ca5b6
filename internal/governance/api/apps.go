package api

import (
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/httpx"
)

// PathApps lists the directory, with the state of each app.
const PathApps = "/v1/apps"

// MountApps adds PathApps to a router that uses operator.Authenticate.
func MountApps(router chi.Router, store *ledger.Store, log zerolog.Logger) {
	list := func(w http.ResponseWriter, r *http.Request) error {
		if _, fault := httpx.Query(r); fault != nil {
			return fault
		}
		fleet, err := store.Fleet(r.Context())
		return httpx.SendOK(w, fleet, err)
	}
	router.With(operator.Require(operator.Viewer)).Get(PathApps, httpx.Handle(&log, list))
}
