package api_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/operator"
)

func TestEachActionNeedsItsRole(t *testing.T) {
	router := chi.NewRouter()
	govapi.MountLocal(router, nil, zerolog.Nop())
	// The body is malformed, so a call that has the role gets 400 before it needs a service.
	call := func(route string, role operator.Role) int {
		method, path, _ := strings.Cut(route, " ")
		ctx := operator.With(t.Context(), operator.Operator{Name: "someone", Roles: []operator.Role{role}})
		answer := httptest.NewRecorder()
		router.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, method, path, strings.NewReader("{")))
		return answer.Code
	}
	for route, roles := range map[string]struct{ tooLow, enough operator.Role }{
		"GET /v1/suspensions?unknown=1":     {"", operator.Viewer},
		"POST /v1/suspensions":              {operator.Viewer, operator.Stopper},
		"DELETE /v1/suspensions/sus-1":      {operator.Viewer, operator.Stopper},
		"POST /v1/delegations/del-1/cancel": {operator.Viewer, operator.Stopper},
		"POST /v1/delegations/del-1/charge": {operator.Stopper, operator.Admin},
		"POST /v1/audit/erase-user":         {operator.Stopper, operator.Admin},
	} {
		assert.Equal(t, http.StatusForbidden, call(route, roles.tooLow), route)
		assert.Equal(t, http.StatusBadRequest, call(route, roles.enough), route)
	}
}
