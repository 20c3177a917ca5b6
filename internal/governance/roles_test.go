package governance

import (
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

// needs gives the role of each route of the local listener.
var needs = map[string]operator.Role{
	"GET /v1/whoami":                   operator.Viewer,
	"GET /v1/apps":                     operator.Viewer,
	"GET /v1/audit":                    operator.Viewer,
	"GET /v1/decisions":                operator.Viewer,
	"GET /v1/usage":                    operator.Viewer,
	"GET /v1/suspensions":              operator.Viewer,
	"POST /v1/suspensions":             operator.Stopper,
	"DELETE /v1/suspensions/{id}":      operator.Stopper,
	"GET /v1/delegations/{id}/turns":   operator.Viewer,
	"POST /v1/delegations/{id}/cancel": operator.Stopper,
	"POST /v1/delegations/{id}/charge": operator.Admin,
	"POST /v1/audit/erase-user":        operator.Admin,

	"GET /v1/approvals":               operator.Viewer,
	"GET /v1/approvals/{id}":          operator.Viewer,
	"POST /v1/approvals/{id}/approve": operator.Viewer,
	"POST /v1/approvals/{id}/deny":    operator.Viewer,

	"GET /console/":               operator.Viewer,
	"GET /console/approvals":      operator.Viewer,
	"GET /console/approval":       operator.Viewer,
	"POST /console/approval":      operator.Viewer,
	"GET /console/fleet":          operator.Viewer,
	"GET /console/graph":          operator.Viewer,
	"GET /console/denials":        operator.Viewer,
	"GET /console/budgets":        operator.Viewer,
	"GET /console/usage.csv":      operator.Viewer,
	"GET /console/actions":        operator.Viewer,
	"GET /console/audit":          operator.Viewer,
	"GET /console/chain":          operator.Viewer,
	"POST /console/audit/recheck": operator.Viewer,
	"GET /console/suspend":        operator.Stopper,
	"POST /console/suspend":       operator.Stopper,
	"GET /console/resume":         operator.Stopper,
	"POST /console/resume":        operator.Stopper,
	"GET /console/cancel":         operator.Stopper,
	"POST /console/cancel":        operator.Stopper,
	"GET /console/charge":         operator.Admin,
	"POST /console/charge":        operator.Admin,
}

// withoutRole lists the routes that need no role. /metrics has tokens of its own.
var withoutRole = []string{
	"GET /", "GET /healthz", "GET /readyz", "GET /metrics",
	"GET /console/assets/console.css", "GET /console/assets/live.js", "GET /console/assets/icon.svg",
	"GET /console/sign-in", "POST /console/sign-in", "POST /console/sign-out",
	"GET /console/sign-in/oidc", "GET /console/sign-in/callback",
}

// The operator named nobody has a role at first, so that it can sign in.
const staff = `
policy: policy.yaml
operators:
  - {name: nobody, token: file:keys/nobody, roles: [viewer]}
  - {name: viewer, token: file:keys/viewer, roles: [viewer]}
  - {name: operator, token: file:keys/operator, roles: [operator]}
  - {name: admin, token: file:keys/admin, roles: [admin]}
`

// office is a governance server in this process.
type office struct {
	*daemon.Daemon
	t         *testing.T
	url, path string
}

func newOffice(t *testing.T) *office {
	dir := t.TempDir()
	filetest.Write(t, dir, "policy.yaml", "originators: []")
	o := &office{t: t, path: filetest.Write(t, dir, "governance.yaml", staff)}
	listen := func(address string) (net.Listener, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil && strings.HasSuffix(address, ":8710") {
			o.url = "http://" + listener.Addr().String()
		}
		return listener, err
	}
	var err error
	o.Daemon, err = Start(t.Context(), o.path, daemon.Env{LogTo: io.Discard, Listen: listen})
	require.NoError(t, err)
	t.Cleanup(func() { o.Stop(t.Context()) })
	return o
}

func (o *office) edit(from, to string) {
	filetest.Replace(o.t, o.path, from, to)
	o.Reload()
	require.Empty(o.t, o.ReloadFailures())
}

// caller has an operator's token, and a session in the console.
type caller struct {
	*office
	token, formKey string
	client         http.Client
}

func (o *office) as(name string) *caller {
	c := &caller{office: o, token: filetest.Secret(name)}
	c.client.Jar, _ = cookiejar.New(nil)
	c.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.call("POST /console/sign-in")
	_, page := c.call("GET /console/")
	if match := regexp.MustCompile(`name="form_key" value="(\w+)"`).FindStringSubmatch(page); match != nil {
		c.formKey = match[1]
	}
	return c
}

// call sends what is needed to get in, and nothing with which an action could succeed.
func (c *caller) call(route string) (status int, body string) {
	method, path, _ := strings.Cut(strings.ReplaceAll(route, "{id}", "x"), " ")
	form := url.Values{"token": {c.token}, "form_key": {c.formKey}}
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(form.Encode()))
	require.NoError(c.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "Bearer "+c.token)
	response, err := c.client.Do(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	if strings.HasPrefix(response.Header.Get("Location"), "/console/sign-in") {
		return http.StatusUnauthorized, ""
	}
	data, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return response.StatusCode, string(data)
}

func TestEveryLocalRouteNeedsItsRole(t *testing.T) {
	// This store is for a second router, which only lists the routes. The requests go to the running server.
	store, err := ledger.Open(t.Context(), sqldb.Options{Source: t.TempDir() + "/db", Owner: protocol.GovernanceID})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	o := newOffice(t)
	var served []string
	routes, ok := (&server{daemon: o.Daemon}).localRouter(store, nil).(chi.Routes)
	require.True(t, ok)
	err = chi.Walk(routes, func(method, path string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if route := method + " " + path; !slices.Contains(withoutRole, route) {
			served = append(served, route)
		}
		return nil
	})
	require.NoError(t, err)

	names := []string{"nobody", "viewer", "operator", "admin"}
	callers := map[string]*caller{}
	for _, name := range names {
		callers[name] = o.as(name)
	}
	o.edit("keys/nobody, roles: [viewer]", "keys/nobody")
	stranger, empty := o.as("stranger"), o.as("stranger")
	empty.token = ""

	for _, route := range served {
		role, listed := needs[route]
		require.True(t, listed, "give %s a role, and add it to this test", route)
		for _, c := range []*caller{stranger, empty} {
			status, _ := c.call(route)
			assert.Equal(t, http.StatusUnauthorized, status, route)
		}
		for rank, name := range names {
			status, body := callers[name].call(route)
			if rank > slices.Index(config.Roles, role) {
				assert.Contains(t, []int{200, 303, 400, 404}, status, "%s as %s: %s", route, name, body)
			} else {
				assert.Equal(t, http.StatusForbidden, status, "%s as %s", route, name)
				assert.Contains(t, body, "needs the role "+string(role), "%s as %s", route, name)
			}
		}
	}
	assert.Len(t, served, len(needs))
	status, _ := empty.call("GET /metrics")
	assert.Equal(t, http.StatusUnauthorized, status, "a missing local.token must match nothing")
}

func TestAReloadChangesWhoGetsIn(t *testing.T) {
	o := newOffice(t)
	expect := func(c *caller, want int) {
		t.Helper()
		for _, route := range []string{"POST /v1/suspensions", "POST /console/suspend"} {
			status, _ := c.call(route)
			assert.Equal(t, want, status, route)
		}
	}
	const admitted = http.StatusBadRequest
	stopper, admin := o.as("operator"), o.as("admin")
	expect(stopper, admitted)

	o.edit("roles: [operator]", "roles: [viewer]")
	expect(stopper, http.StatusForbidden)
	o.edit("keys/operator, roles: [viewer]", "keys/new, roles: [operator]")
	expect(stopper, http.StatusUnauthorized)
	expect(o.as("new"), admitted)
	expect(admin, admitted)
	o.edit("- {name: admin", "# {name: admin")
	expect(admin, http.StatusUnauthorized)
}

func TestLocalRoutesRefuseUnknownParameters(t *testing.T) {
	admin := newOffice(t).as("admin")
	for route := range needs {
		// The first release ignored this route's query, and its callers must keep working.
		if !strings.Contains(route, " /v1/") || route == "POST /v1/audit/erase-user" {
			continue
		}
		status, body := admin.call(route + "?unknown=1")
		assert.Equal(t, http.StatusBadRequest, status, route)
		assert.Contains(t, body, "?unknown is not a parameter", route)
	}
}
