package console_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
	"imdp/internal/platform/config"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
)

// startIssuer serves an issuer under the name localhost, so that it is on another site than a console on 127.0.0.1.
func startIssuer(t *testing.T, middleware ...func(http.Handler) http.Handler) *mockoidc.MockOIDC {
	issuer, err := mockoidc.NewServer(nil)
	require.NoError(t, err)
	for _, m := range middleware {
		require.NoError(t, issuer.AddMiddleware(m))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, issuer.Start(localhost{listener}, nil))
	t.Cleanup(func() { _ = issuer.Server.Close() })
	return issuer
}

// localhost gives a listener's address by name, since the issuer makes its URLs from that.
type localhost struct{ net.Listener }

func (l localhost) Addr() net.Addr { return namedAddr{l.Listener.Addr()} }

type namedAddr struct{ net.Addr }

func (a namedAddr) String() string {
	return strings.Replace(a.Addr.String(), "127.0.0.1", "localhost", 1)
}

func person(name string, groups ...string) *mockoidc.MockUser {
	return &mockoidc.MockUser{Subject: "id-" + name, Email: name + "@example.com", EmailVerified: true, Groups: groups}
}

// trust lets the group sre of the issuer sign in with the given roles.
func (s *site) trust(issuer *mockoidc.MockOIDC, roles ...config.Role) {
	access := staff()
	access.SignIn = &config.SignIn{
		Issuer: issuer.Issuer(), ClientID: issuer.ClientID, ClientSecret: config.Secret(issuer.ClientSecret),
		GroupsClaim: "groups", Roles: map[string][]config.Role{"sre": roles},
	}
	s.operators.Replace(access)
}

// begin starts a sign-in, and returns the issuer's address to which the console sends the browser.
func (c *client) begin() *url.URL {
	c.t.Helper()
	a := c.get("/console/sign-in/oidc?next=" + url.QueryEscape("/console/denials?reason=RATE"))
	require.Equal(c.t, http.StatusSeeOther, a.StatusCode, a.body)
	location, err := a.Location()
	require.NoError(c.t, err)
	return location
}

// authorize visits the issuer, and returns the console's path to which it sends the browser back.
func (c *client) authorize(issuerURL *url.URL) string {
	c.t.Helper()
	a := newClient(c.t, "", c.http.Transport).get(issuerURL.String())
	location, err := a.Location()
	require.NoError(c.t, err, a.body)
	return location.RequestURI()
}

func (c *client) signInAt(issuer *mockoidc.MockOIDC, user mockoidc.User) answer {
	c.t.Helper()
	issuer.QueueUser(user)
	return c.get(c.authorize(c.begin()))
}

func (c *client) signedIn() bool { return c.get("/console/").StatusCode == http.StatusOK }

func (c *client) who() string {
	return strings.Join(find(`<span id="who">(.*?)</span>`, c.get("/console/").body), "")
}

func TestSignInAtAnIssuer(t *testing.T) {
	onEach(t, func(t *testing.T, s *site) {
		issuer := startIssuer(t)
		run := func(name string, test func(t *testing.T, c *client)) {
			s.trust(issuer, config.RoleOperator)
			t.Run(name, func(t *testing.T) { test(t, newClient(t, s.url, s.http.Transport)) })
		}
		refused := func(t *testing.T, c *client, a answer, status int, message string) {
			t.Helper()
			assert.Equal(t, status, a.StatusCode)
			assert.Contains(t, textOf(a.body), message)
			assert.Equal(t, http.StatusSeeOther, c.get("/console/").StatusCode, "there must be no session")
		}

		run("roles follow the config", func(t *testing.T, c *client) {
			a := c.signInAt(issuer, person("oncall", "sre"))
			assert.Equal(t, "0; url=/console/denials?reason=RATE", a.Header.Get("Refresh"))
			assert.Equal(t, "oidc:oncall@example.com operator", c.who())
			s.trust(issuer, config.RoleViewer)
			assert.Equal(t, "oidc:oncall@example.com viewer", c.who())
			s.trust(issuer)
			assert.Equal(t, http.StatusForbidden, c.get("/console/").StatusCode)
			s.operators.Replace(staff())
			assert.Equal(t, http.StatusSeeOther, c.get("/console/").StatusCode)
			s.trust(startIssuer(t), config.RoleAdmin)
			assert.False(t, c.signedIn(), "a group of one issuer is not the group of another")
		})
		run("with a thousand groups", func(t *testing.T, c *client) {
			user := person("other")
			for i := range 1000 {
				user.Groups = append(user.Groups, fmt.Sprintf("cn=team-%d,ou=groups,dc=example,dc=com", i))
			}
			user.Groups = append(user.Groups, "sre")
			for _, cookie := range c.signInAt(issuer, user).Cookies() {
				assert.Less(t, len(cookie.Value), 100)
			}
			assert.True(t, c.signedIn())
		})
		run("no role, no session", func(t *testing.T, c *client) {
			refused(t, c, c.signInAt(issuer, person("cy", "sales", "SRE")), http.StatusForbidden,
				"oidc:cy@example.com, but you have no role here. Its claim “groups” lists 2 groups")
		})
		run("only in the browser that began it, and only once", func(t *testing.T, c *client) {
			issuer.QueueUser(person("oncall", "sre"))
			back, other := c.authorize(c.begin()), s.stranger()
			refused(t, other, other.get(back), http.StatusForbidden, "began in another browser")
			other.begin()
			refused(t, other, other.get(back), http.StatusForbidden, "began in another browser")
			assert.Equal(t, http.StatusOK, c.get(back).StatusCode)
			assert.Equal(t, http.StatusForbidden, c.get(back).StatusCode)
		})
		for _, name := range []string{"nonce", "code_challenge"} {
			run("another "+name+" is refused", func(t *testing.T, c *client) {
				issuer.QueueUser(person("oncall", "sre"))
				address := c.begin()
				query := address.Query()
				assert.Equal(t, "S256", query.Get("code_challenge_method"))
				query.Set(name, s.stranger().begin().Query().Get(name))
				address.RawQuery = query.Encode()
				refused(t, c, c.get(c.authorize(address)), http.StatusBadGateway, "its answer was not valid")
			})
		}
		run("a refusal by the issuer is shown as text", func(t *testing.T, c *client) {
			query := url.Values{"state": {c.begin().Query().Get("state")}, "error": {markup}}
			a := c.get("/console/sign-in/callback?" + query.Encode())
			refused(t, c, a, http.StatusForbidden, "The issuer refused the sign-in: "+markup)
		})
		run("an attempt and a session expire", func(t *testing.T, c *client) {
			late := s.stranger()
			back := late.authorize(late.begin())
			c.signInAt(issuer, person("oncall", "sre"))
			s.advance(8*time.Hour - time.Second)
			refused(t, late, late.get(back), http.StatusForbidden, "has expired")
			assert.True(t, c.signedIn())
			s.advance(time.Second)
			assert.False(t, c.signedIn())
		})
		run("signing out ends a copied cookie too", func(t *testing.T, c *client) {
			cookie := c.signInAt(issuer, person("oncall", "sre")).Cookies()[1]
			copied := func() int {
				return s.stranger().get("/console/", "Cookie", cookie.Name+"="+cookie.Value).StatusCode
			}
			assert.Equal(t, http.StatusOK, copied())
			c.post("sign-out")
			assert.Equal(t, http.StatusSeeOther, copied())
		})
		run("a token's operator who has a subject can sign out", func(t *testing.T, c *client) {
			access := staff()
			access.SignIn = s.operators.SignIn()
			access.Operators[0].Subject = "id-local"
			s.operators.Replace(access)
			cookie := c.signIn(token)
			c.post("sign-out")
			copied := s.stranger().get("/console/", "Cookie", cookie.Name+"="+cookie.Value)
			assert.Equal(t, http.StatusSeeOther, copied.StatusCode)
		})
		run("one person's sessions are limited", func(t *testing.T, c *client) {
			c.signInAt(issuer, person("di", "sre"))
			for range ledger.MaxSessions {
				assert.True(t, c.signedIn())
				s.advance(time.Second)
				require.NoError(t,
					s.store.AddSession(s.now().String(), ledger.Session{Subject: "id-di"}, s.now(), 8*time.Hour))
			}
			assert.False(t, c.signedIn())
		})
		run("tokens work while the issuer fails", func(t *testing.T, c *client) {
			issuer.QueueError(&mockoidc.ServerError{Code: http.StatusServiceUnavailable})
			refused(t, c, c.get("/console/sign-in/oidc"), http.StatusBadGateway, "could not be reached")
			assert.True(t, s.as("viewer").signedIn())
			c.signInAt(issuer, person("oncall", "sre"))
			assert.True(t, c.signedIn(), "the failure is not remembered")
		})
	})
}

// withSignIn gives governance's config an issuer, whose group sre has the role operator, and more YAML.
func withSignIn(t *testing.T, m *meshtest.Mesh, issuer *mockoidc.MockOIDC, more string) {
	m.Write("keys/oidc", issuer.ClientSecret)
	const format = "%s\nsign_in: {issuer: %q, client_id: %q, client_secret: file:keys/oidc, " +
		"roles: {sre: [operator]}}\n%s"
	m.Write("governance.yaml",
		fmt.Sprintf(format, filetest.Read(t, m.Governance.Config), issuer.Issuer(), issuer.ClientID, more))
}

func TestSignInThroughATLSProxyAndTwoProcesses(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		var backend atomic.Pointer[meshtest.Node]
		m := meshtest.New(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{{ID: "a"}}})
		proxy := httptest.NewTLSServer(
			&httputil.ReverseProxy{Transport: m.Transport, Rewrite: func(r *httputil.ProxyRequest) {
				target, _ := url.Parse(backend.Load().Client.URL)
				r.SetURL(target)
			}},
		)
		defer proxy.Close()

		// The issuer has the proxy's certificate, which only tls.ca makes trusted.
		issuer, err := mockoidc.NewServer(nil)
		require.NoError(t, err)
		listener, err := tls.Listen("tcp", "127.0.0.1:0", proxy.TLS)
		require.NoError(t, err)
		require.NoError(t, issuer.Start(listener, proxy.TLS.Clone()))
		defer issuer.Server.Close()
		m.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})))
		withSignIn(t, m, issuer, "tls: {ca: ca.pem}")
		start := func(n *meshtest.Node) {
			n.Env = append(n.Env, "IMDP_LOCAL_PUBLIC_URL="+proxy.URL)
			n.Start()
			backend.Store(n)
		}

		start(m.Governance)
		c := newClient(t, proxy.URL, proxy.Client().Transport)
		issuer.QueueUser(person("oncall", "sre"))
		address := c.begin()
		assert.Equal(t, proxy.URL+"/console/sign-in/callback", address.Query().Get("redirect_uri"))

		// On SQLite the first process must stop before another starts.
		if !strings.HasPrefix(m.Governance.Store, "postgres://") {
			m.Governance.Kill()
		}
		replica := m.Governance.Replica()
		start(replica)
		a := c.get(c.authorize(address))
		require.Equal(t, http.StatusOK, a.StatusCode, replica.Log())
		assert.True(t, a.Cookies()[1].Secure)
		if strings.HasPrefix(m.Governance.Store, "postgres://") {
			backend.Store(m.Governance)
		}
		form := url.Values{"form_key": {c.formKey()}, "name": {"a"}, "reason": {"a test"}}
		text := c.follow(c.do(http.MethodPost, "/console/suspend", form, "Origin", proxy.URL))
		assert.Contains(t, text, "app a a test oidc:oncall@example.com")
		assert.NotContains(t, m.Governance.Log()+replica.Log(), issuer.ClientSecret)
	})
}
