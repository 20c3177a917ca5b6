package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestSession(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		stranger := s.stranger

		t.Run("every page needs one", func(t *testing.T) {
			for _, name := range append([]string{"chain?id=x&originator=a"}, everyPage...) {
				a := stranger().get("/console/" + name)
				assert.Equal(t, http.StatusSeeOther, a.StatusCode)
				assert.Equal(t, "/console/sign-in?next="+url.QueryEscape("/console/"+name), a.Header.Get("Location"))
			}
			assert.Contains(t, stranger().do(http.MethodPost, "/console/audit/recheck", nil).Header.Get("Location"),
				"sign-in")
		})
		t.Run("a wrong token gets none", func(t *testing.T) {
			for _, wrong := range []string{"", token[1:], strings.Repeat("x", 70_000)} {
				a := stranger().do(http.MethodPost, "/console/sign-in", url.Values{"token": {wrong}})
				assert.Equal(t, http.StatusForbidden, a.StatusCode)
				assert.Empty(t, a.Cookies())
				assert.Contains(t, a.body, "That is not the token")
			}
			assert.EqualValues(t, 3, s.refused.Load())
		})
		t.Run("an operator with no role gets none", func(t *testing.T) {
			a := stranger().do(http.MethodPost, "/console/sign-in", url.Values{"token": {tokenOf("nobody")}})
			assert.Equal(t, http.StatusForbidden, a.StatusCode)
			assert.Empty(t, a.Cookies())
			assert.Contains(t, a.body, "The operator nobody has no role")
		})
		t.Run("a token in the address is neither taken nor passed on", func(t *testing.T) {
			assert.Empty(t, stranger().do(http.MethodPost, "/console/sign-in?token="+token, nil).Cookies())
			assert.NotContains(t, stranger().get("/console/?token="+token).Header.Get("Location"), token)
		})
		t.Run("the cookie", func(t *testing.T) {
			cookie := stranger().signIn(" " + token + "\r\n")
			assert.True(t, cookie.HttpOnly)
			assert.False(t, cookie.Secure)
			assert.Equal(t, http.SameSiteStrictMode, cookie.SameSite)
			assert.Equal(t, "/console", cookie.Path)
			assert.NotContains(t, cookie.Value, token)
			for value, status := range map[string]int{
				cookie.Value: 200, "9" + cookie.Value: 303, cookie.Value + "0": 303, token: 303, "": 303,
			} {
				assert.Equal(t, status, stranger().get("/console/", "Cookie", cookie.Name+"="+value).StatusCode)
			}
		})
		t.Run("is Secure over TLS, and behind a proxy that ends it", func(t *testing.T) {
			server := httptest.NewTLSServer(s.handler)
			defer server.Close()
			assert.True(t, newClient(t, server.URL, server.Client().Transport).signIn(token).Secure)
			assert.True(t, stranger().signIn(token, "Origin", strings.Replace(s.url, "http", "https", 1)).Secure)
		})
		t.Run("signing in leads only to the console", func(t *testing.T) {
			for next, want := range map[string]string{
				"/console/denials?reason=RATE&other=1": "/console/denials?reason=RATE",
				"//elsewhere.invalid/console/":         "/console/",
				`/console/../\elsewhere.invalid`:       "/console/",
			} {
				a := stranger().do(http.MethodPost, "/console/sign-in", url.Values{"token": {token}, "next": {next}})
				assert.Equal(t, want, a.Header.Get("Location"))
			}
		})
		t.Run("signing out", func(t *testing.T) {
			c := stranger()
			cookie := c.signIn(token)
			c.page("")
			c.post("sign-out")
			assert.Equal(t, http.StatusSeeOther, c.get("/console/").StatusCode)
			copied := stranger().get("/console/", "Cookie", cookie.Name+"="+cookie.Value)
			assert.Equal(t, http.StatusSeeOther, copied.StatusCode)
			s.page("")
			c.signIn(token)
			c.page("")
		})
		t.Run("ends after eight hours", func(t *testing.T) {
			s.advance(8*time.Hour - time.Second)
			s.page("")
			s.advance(time.Second)
			assert.Equal(t, http.StatusSeeOther, s.get("/console/").StatusCode)
		})
	})
}

func TestTheBinaryServesTheConsole(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"}, {ID: "b", Capabilities: meshtest.Capability("echo"), Agent: meshtest.Agent(meshtest.Echo)},
		}})
		g, a := m.Governance, m.Node("a")
		c := newClient(t, g.Client.URL, m.Transport)
		assert.Equal(t, "/console/", c.get("/").Header.Get("Location"))
		cookie := c.signIn(g.Token)

		chain := "chain?originator=a&id=" + string(a.Await(a.Ask("echo", `"a-payload"`).DelegationID).DelegationID)
		meshtest.Eventually(t, "the record is shown", func() bool { return strings.Contains(c.text(chain), "SUCCESS") })
		for _, name := range append([]string{chain}, everyPage...) {
			assert.NotContains(t, c.page(name), "a-payload")
		}

		for _, path := range []string{"/v1/audit", "/v1/usage", "/metrics"} {
			assert.Equal(t, http.StatusUnauthorized,
				c.get(path, "Cookie", cookie.Name+"="+cookie.Value, "Authorization", "Bearer "+cookie.Value).StatusCode)
		}
		foreign := c.do(http.MethodPost, "/console/sign-in", url.Values{"token": {g.Token}}, "Origin",
			"http://elsewhere.invalid")
		assert.Equal(t, http.StatusForbidden, foreign.StatusCode)
		assert.Equal(t, http.StatusNotFound, newClient(t, g.URL, m.Transport).get("/console/").StatusCode,
			"the signed listener has no console")

		// Another process on the same store knows the session. On SQLite the first must stop before it starts.
		if !strings.HasPrefix(g.Store, "postgres://") {
			g.Kill()
		}
		replica := g.Replica()
		replica.Start()
		c.url = replica.Client.URL
		c.page("")

		m.Write("keys/governance.token", token)
		replica.Signal(syscall.SIGHUP)
		meshtest.Eventually(t, "the session ends with its token",
			func() bool { return c.get("/console/").StatusCode == http.StatusSeeOther })
		c.signIn(token)
		c.page("")
		require.NotContains(t, g.Log()+replica.Log(), g.Token)
	})
}
