package console_test

import (
	"database/sql"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/console"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestMain(m *testing.M) { meshtest.Main(m) }

const (
	token  = "the-local-token-of-these-tests-0123456789"
	markup = `<img src=x onerror=alert(1)>"'</title>`
)

// Under testPolicy, any app may ask any other for work, and nobody for anything else.
const testPolicy = `
originators:
  - app_id: a
    budget: {tokens: 1000, per: 24h, default_max_tokens: 100}
    rate: {delegations: 50, per: 1h}
    may_delegate: [{id: "<b>rule</b>", to: "*", capabilities: [work], context_types: [doc]}]
  - app_id: "*"
    budget: {tokens: 1000000000, per: 24h, default_max_tokens: 100}
    may_delegate: [{id: open, to: "*", capabilities: [work], context_types: [doc]}]
`

// epoch is the time at which a test's clock starts.
var epoch = time.Date(2027, 3, 1, 9, 15, 0, 0, time.UTC)

// site is a console on a real ledger, with a governance service to fill it, a clock, and a client that has signed in.
type site struct {
	*client
	source         string
	store          *ledger.Store
	service        *decision.Service
	handler        http.Handler
	operators      operator.Roster
	clock          atomic.Int64
	refused        atomic.Int64
	close          func()
	reloadFailures []daemon.ReloadFailure
	notifyProblems []string
}

// tokenOf returns the token of one of the staff, other than local.
func tokenOf(name string) string { return "the-token-of-" + name + "-in-these-tests-0123456789" }

// staff returns local, an operator named after each role, and nobody, who has no role.
func staff() config.Access {
	operators := []config.Operator{
		{Name: config.LocalOperator, Token: token, Roles: []config.Role{config.RoleAdmin}},
		{Name: "nobody", Token: config.Secret(tokenOf("nobody"))},
	}
	for _, role := range config.Roles {
		name := string(role)
		operators = append(operators,
			config.Operator{Name: name, Token: config.Secret(tokenOf(name)), Roles: []config.Role{role}})
	}
	return config.Access{Operators: operators}
}

// stranger returns a client that has not signed in.
func (s *site) stranger() *client { return newClient(s.t, s.url, s.http.Transport) }

// as returns a client that has signed in as one of the staff.
func (s *site) as(name string) *client {
	c := s.stranger()
	c.signIn(tokenOf(name))
	return c
}

func onEach(t *testing.T, test func(t *testing.T, s *site)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) { test(t, newSite(t, newStore(), testPolicy, epoch)) })
}

func newSite(t testing.TB, source, rules string, now time.Time) *site {
	s, path := &site{source: source}, filepath.Join(t.TempDir(), "policy.yaml")
	s.clock.Store(now.UnixNano())
	require.NoError(t, os.WriteFile(path, []byte(rules), 0o600))
	loaded, err := policy.Load(path)
	require.NoError(t, err)
	s.store, err = ledger.Open(t.Context(),
		sqldb.Options{Source: source, Owner: protocol.GovernanceID, Log: zerolog.Nop()})
	require.NoError(t, err)
	tracer := telemetry.StartTracer(t.Context(), protocol.GovernanceID, "test", zerolog.Nop())
	s.service = decision.New(decision.Options{
		Ledger:      s.store,
		Policy:      loaded,
		Metrics:     telemetry.NewMetrics(),
		Tracer:      tracer,
		Log:         zerolog.Nop(),
		Clock:       s.now,
		RefusalRate: 1e9,
	})
	s.operators.Replace(staff())
	router := chi.NewRouter()
	server := httptest.NewUnstartedServer(router)
	pages := console.New(console.Options{
		Ledger:         s.store,
		Service:        s.service,
		Operators:      &s.operators,
		Issuer:         &operator.Issuer{Transport: http.DefaultTransport},
		PublicURL:      "http://" + server.Listener.Addr().String(),
		ReloadFailures: func() []daemon.ReloadFailure { return s.reloadFailures },
		NotifyProblems: func() []string { return s.notifyProblems },
		Refused:        func() { s.refused.Add(1) },
		Log:            zerolog.New(zerolog.NewTestWriter(t)),
		Clock:          s.now,
	})
	pages.Mount(router.With(httpx.SameSite("")))
	server.Start()
	s.handler, s.client = router, newClient(t, server.URL, server.Client().Transport)
	s.close = sync.OnceFunc(func() {
		server.Close()
		pages.Close()
		s.service.Close()
		s.store.Close()
	})
	t.Cleanup(s.close)
	s.signIn(token)
	return s
}

func (s *site) now() time.Time          { return time.Unix(0, s.clock.Load()) }
func (s *site) advance(d time.Duration) { s.clock.Add(int64(d)) }

// tamper changes the store directly, without going through governance.
func (s *site) tamper(statement string) {
	driver, source := "sqlite", s.source+"?_pragma=busy_timeout(10000)"
	if strings.HasPrefix(s.source, "postgres://") {
		driver, source = "pgx", s.source
	}
	db, err := sql.Open(driver, source)
	require.NoError(s.t, err)
	defer db.Close()
	_, err = db.Exec(statement)
	require.NoError(s.t, err)
}

func request(originator string, id protocol.ID, delegate, capability, user string) *protocol.Request {
	return &protocol.Request{
		Envelope: protocol.NewEnvelope(protocol.TypeRequest), DelegationID: id, AppID: originator, Delegate: delegate,
		CapabilityID: capability, ContextTypes: []string{"doc"}, TimeoutSeconds: 86_400, UserID: user,
	}
}

func senderOf(r *protocol.Request) string { return r.DelegationID.Chain(r.AppID).Sender() }

func (s *site) decide(signer string, requests ...*protocol.Request) []protocol.Ruling {
	rulings, err := s.service.Decide(s.t.Context(), signer, requests)
	require.NoError(s.t, err)
	return rulings
}

func (s *site) ask(r *protocol.Request) *protocol.Request {
	s.decide(senderOf(r), r)
	return r
}

func asVerify(r *protocol.Request) *protocol.Request {
	v := *r
	v.MessageType = protocol.TypeVerify
	return &v
}

func (s *site) verify(r *protocol.Request) *protocol.Request {
	s.decide(r.Delegate, asVerify(r))
	return r
}

// recordOf returns the record of r. If tokens is 0, the record reports none.
func recordOf(r *protocol.Request, status protocol.Status, code protocol.Code, tokens int64) *protocol.Record {
	record := &protocol.Record{
		DelegationID: r.DelegationID,
		AppID:        r.AppID,
		Delegate:     r.Delegate,
		CapabilityID: r.CapabilityID,
		Status:       status,
		ErrorCode:    code,
		DurationMS:   1250,
	}
	if tokens > 0 {
		record.Tokens = &protocol.Tokens{Total: tokens}
	}
	return record
}

func (s *site) record(signer string, records ...*protocol.Record) {
	_, err := s.service.Record(s.t.Context(), signer, records)
	require.NoError(s.t, err)
}

func (s *site) end(r *protocol.Request, status protocol.Status, code protocol.Code, tokens int64) {
	s.record(senderOf(r), recordOf(r, status, code, tokens))
}

// client keeps cookies, and follows no redirects.
type client struct {
	t    testing.TB
	url  string
	http *http.Client
}

func newClient(t testing.TB, base string, transport http.RoundTripper) *client {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return &client{
		t,
		base,
		&http.Client{
			Transport:     transport,
			Jar:           jar,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

type answer struct {
	*http.Response
	body string
}

// do sends a request. The form may be nil. headers holds a name, its value, the next name, and so on.
func (c *client) do(method, path string, form url.Values, headers ...string) answer {
	c.t.Helper()
	r, err := http.NewRequest(method, c.url+path, strings.NewReader(form.Encode()))
	require.NoError(c.t, err)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.http.Do(r)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return answer{response, string(body)}
}

func (c *client) get(path string, headers ...string) answer {
	return c.do(http.MethodGet, path, nil, headers...)
}

// formKey returns the key that the session's forms carry.
func (c *client) formKey() string {
	c.t.Helper()
	keys := find(`name="form_key" value="(\w+)"`, c.get("/console/no-such-page").body)
	require.NotEmpty(c.t, keys, "the client has no session")
	return keys[0]
}

// post sends a form to an address below /console/, with the session's key. fields holds pairs of a name and a value.
func (c *client) post(address string, fields ...string) answer {
	c.t.Helper()
	form := url.Values{"form_key": {c.formKey()}}
	for i := 0; i < len(fields); i += 2 {
		form.Set(fields[i], fields[i+1])
	}
	return c.do(http.MethodPost, console.Path+strings.TrimPrefix(address, console.Path), form)
}

func (c *client) signIn(token string, headers ...string) *http.Cookie {
	c.t.Helper()
	a := c.do(http.MethodPost, "/console/sign-in", url.Values{"token": {token}}, headers...)
	require.Equal(c.t, http.StatusSeeOther, a.StatusCode, a.body)
	return a.Cookies()[0]
}

// page is the HTML at an address below /console/.
func (c *client) page(address string) string {
	c.t.Helper()
	a := c.get(console.Path + strings.TrimPrefix(address, console.Path))
	require.Equal(c.t, http.StatusOK, a.StatusCode, "%s: %s", address, a.body)
	require.NotContains(c.t, a.body, "ZgotmplZ", "a template refused a value")
	return a.body
}

var tag = regexp.MustCompile(`<[^>]*>`)

// textOf returns the visible text of some HTML.
func textOf(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(page, " "))), " ")
}

func (c *client) text(address string) string { return textOf(c.page(address)) }

// find returns the text of the first group of each match.
func find(pattern, page string) (found []string) {
	for _, match := range regexp.MustCompile(`(?s)`+pattern).FindAllStringSubmatch(page, -1) {
		found = append(found, textOf(match[1]))
	}
	return found
}

// rows is the text of each row of a page's table.
func (c *client) rows(address string) []string { return find(`<tr>\s*(<td.*?)</tr>`, c.page(address)) }

// ids lists the delegations that a page's rows link to.
func ids(page string) []string { return find(`<td class="lead"><a href="[^"]*" title="([^"]*)"`, page) }

var everyPage = []string{"", "approvals", "fleet", "graph", "denials", "budgets", "actions", "audit"}
