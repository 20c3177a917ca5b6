package decision_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
	"imdp/internal/governance/users"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/issuertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// In testPolicy, a has a budget for three delegations of the default size, and b may do anything.
const testPolicy = `
originators:
  - app_id: a
    consent_tier: 2
    models: [small, medium]
    budget: {tokens: 300, per: 1h, default_max_tokens: 100}
    may_delegate:
      - {id: to-b, to: b, capabilities: [work, other], context_types: [doc, extra]}
      - {id: to-c, to: c, via: [b], capabilities: [work], context_types: [doc]}
  - app_id: b
    consent_tier: 9
    models: ["*"]
    may_delegate: [{id: all, to: "*", capabilities: ["*"], context_types: ["*"]}]
  - app_id: slow
    rate: {delegations: 2, per: 1m}
    may_delegate: [{to: b, capabilities: [work], context_types: [doc]}]
`

// epoch is where every test's clock starts: a quarter past an hour.
var epoch = time.Date(2027, 3, 1, 9, 15, 0, 0, time.UTC)

// world is a store and a fake clock. Several servers can be started on it.
type world struct {
	t       testing.TB
	source  string
	policy  *policy.Policy
	elapsed atomic.Int64
	// refusalRate, unless zero, replaces the default.
	refusalRate float64
}

func newWorld(t testing.TB, source, rules string) *world {
	return &world{t: t, source: source, policy: loadPolicy(t, rules)}
}

func loadPolicy(t testing.TB, rules string) *policy.Policy {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(path, []byte(rules), 0o600))
	p, err := policy.Load(path)
	require.NoError(t, err)
	return p
}

func (w *world) now() time.Time       { return epoch.Add(time.Duration(w.elapsed.Load())) }
func (w *world) pass(d time.Duration) { w.elapsed.Add(int64(d)) }

// server is a governance server behind real signed HTTP.
type server struct {
	*world
	store   *ledger.Store
	service *decision.Service
	metrics *telemetry.Metrics
	log     *logBuffer
	http    *httptest.Server
	stop    func()
	users   *users.Checker
	issuer  issuertest.Issuer
}

type logBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.Buffer.Write(line)
}

func (l *logBuffer) text() string {
	l.Lock()
	defer l.Unlock()
	return l.String()
}

func keyOf(app string) []string { return []string{strings.Repeat(app+"-", 32)} }

func (w *world) start() *server {
	s := &server{world: w, metrics: telemetry.NewMetrics(), log: &logBuffer{}}
	log := zerolog.New(s.log)
	if _, benchmark := w.t.(*testing.B); benchmark {
		log = log.Level(zerolog.InfoLevel)
	}
	opts := sqldb.Options{Source: w.source, Owner: protocol.GovernanceID, Log: log}
	store, err := ledger.Open(context.Background(), opts)
	require.NoError(w.t, err)
	tracer := telemetry.StartTracer(context.Background(), protocol.GovernanceID, "test", log)
	s.store = store
	apps := []string{"a", "b", "c", "d", "slow", "planner"}
	s.users = &users.Checker{Transport: &s.issuer, Log: log}
	s.service = decision.New(decision.Options{
		Users:       s.users,
		Ledger:      store,
		Policy:      w.policy,
		Retention:   7 * 24 * time.Hour,
		Metrics:     s.metrics,
		Tracer:      tracer,
		Log:         log,
		KnownApp:    func(appID string) bool { return slices.Contains(apps, appID) },
		Clock:       w.now,
		KeyOf:       func(appID string) signing.Key { return signing.Key(keyOf(appID)[0]) },
		RefusalRate: w.refusalRate,
	})
	var parties []*signedhttp.Party
	for _, app := range apps {
		parties = append(parties, signedhttp.NewParty(app, "", keyOf(app)))
	}
	verifier := &signedhttp.Verifier{
		Self: protocol.GovernanceID, Parties: &signedhttp.Directory{}, Log: log, Refused: func(string) {},
		Bodies: httpx.NewBodies(16<<20, 64<<20, 10*time.Second, func(string) {}),
	}
	verifier.Parties.Replace(parties...)
	router := chi.NewRouter()
	router.Use(signedhttp.OfferBatch)
	router.Handle("/metrics", s.metrics.Handler())
	verifier.Mount(router, govapi.SignedRoutes(s.service)...)
	anyone := func(string) (operator.Operator, bool) {
		return operator.Operator{Name: "local", Roles: []operator.Role{operator.Admin}}, true
	}
	govapi.MountLocal(router.With(operator.Authenticate(anyone, nil)), s.service, log)
	s.http = httptest.NewServer(router)
	s.stop = sync.OnceFunc(func() {
		s.http.Close()
		s.service.Close()
		s.users.Close()
		store.Close()
		require.NoError(w.t, tracer.Shutdown(context.Background()))
	})
	w.t.Cleanup(s.stop)
	return s
}

// onEach runs test against a fresh server with testPolicy, on each database.
func onEach(t *testing.T, test func(t *testing.T, s *server)) { withPolicy(t, testPolicy, test) }

// withPolicy is onEach with another policy.
func withPolicy(t *testing.T, rules string, test func(t *testing.T, s *server)) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) { test(t, newWorld(t, newStore(), rules).start()) })
}

func (s *server) post(signer string, kind protocol.MessageType, body []byte) *signedhttp.Answer {
	client := signedhttp.Client{Self: signer, Transport: s.http.Client().Transport, MaxAnswer: 16 << 20}
	answer, err := client.Do(context.Background(),
		signedhttp.NewParty(protocol.GovernanceID, s.http.URL, keyOf(signer)),
		signedhttp.Call{Kind: kind, URL: s.http.URL + "/aigp/v1/" + strings.ToLower(string(kind)), Body: body})
	require.NoError(s.t, err)
	return answer
}

func decode[T any](t testing.TB, status int, body []byte) (value T) {
	t.Helper()
	require.Equal(t, http.StatusOK, status, "%s", body)
	require.Nil(t, protocol.Unmarshal(body, &value))
	return value
}

type change func(*protocol.Request)

// hop is a REQUEST that testPolicy allows from a to b.
func hop(originator string, id protocol.ID, delegate string, changes ...change) *protocol.Request {
	r := &protocol.Request{
		Envelope: protocol.NewEnvelope(protocol.TypeRequest), DelegationID: id, AppID: originator, Delegate: delegate,
		CapabilityID: "work", ContextTypes: []string{"doc"}, TimeoutSeconds: 120,
	}
	for _, change := range changes {
		change(r)
	}
	return r
}

func reserving(n int64) change    { return func(r *protocol.Request) { r.MaxTokens = &n } }
func forUser(id string) change    { return func(r *protocol.Request) { r.UserID = id } }
func tier(n int) change           { return func(r *protocol.Request) { r.ConsentTier = n } }
func capability(id string) change { return func(r *protocol.Request) { r.CapabilityID = id } }
func models(m ...string) change   { return func(r *protocol.Request) { r.Models = m } }
func types(t ...string) change    { return func(r *protocol.Request) { r.ContextTypes = t } }
func dryRun(r *protocol.Request)  { r.DryRun = true }

// asVerify is what the delegate of r sends.
func asVerify(r *protocol.Request) *protocol.Request {
	v := *r
	v.MessageType = protocol.TypeVerify
	v.UserID = ""
	v.TimeoutSeconds = 7
	return &v
}

func (s *server) ask(signer string, r *protocol.Request) protocol.Decision {
	s.t.Helper()
	answer := s.post(signer, r.MessageType, protocol.Marshal(r))
	return decode[protocol.Decision](s.t, answer.Status, answer.Body)
}

func senderOf(r *protocol.Request) string { return r.DelegationID.Chain(r.AppID).Sender() }

// allow requests r as its sender, and requires an ALLOW.
func (s *server) allow(r *protocol.Request) *protocol.Request {
	s.t.Helper()
	decision := s.ask(senderOf(r), r)
	require.Equal(s.t, protocol.Allow, decision.Decision, decision.Reason)
	return r
}

// run requests and verifies r, and requires that both are allowed.
func (s *server) run(r *protocol.Request) *protocol.Request {
	s.t.Helper()
	decision := s.ask(r.Delegate, asVerify(s.allow(r)))
	require.Equal(s.t, protocol.Allow, decision.Decision, decision.Reason)
	return r
}

// unreported, as a count of tokens, makes a record without any.
const unreported = -1

func ended(r *protocol.Request, tokens int64) protocol.Record {
	record := protocol.Record{
		DelegationID: r.DelegationID,
		AppID:        r.AppID,
		Delegate:     r.Delegate,
		CapabilityID: r.CapabilityID,
		Status:       protocol.StatusTimeout,
	}
	if tokens != unreported {
		record.Status = protocol.StatusSuccess
		record.Tokens = &protocol.Tokens{Input: tokens / 2, Output: tokens - tokens/2}
	}
	return record
}

func (s *server) record(signer string, records ...protocol.Record) []protocol.RefusedRecord {
	s.t.Helper()
	message := protocol.Records{Envelope: protocol.NewEnvelope(protocol.TypeRecord), Records: records}
	answer := s.post(signer, protocol.TypeRecord, protocol.Marshal(message))
	return decode[protocol.Receipt](s.t, answer.Status, answer.Body).Refused
}

func (s *server) end(r *protocol.Request, tokens int64) {
	s.t.Helper()
	require.Empty(s.t, s.record(senderOf(r), ended(r, tokens)))
}

func (s *server) local(method, route, body string) (int, []byte) {
	request, err := http.NewRequest(method, s.http.URL+route, strings.NewReader(body))
	require.NoError(s.t, err)
	response, err := s.http.Client().Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, answer
}

func get[T any](s *server, route string) T {
	s.t.Helper()
	status, body := s.local(http.MethodGet, route, "")
	return decode[T](s.t, status, body)
}

func (s *server) usage(query string) ledger.Usage { return get[ledger.Usage](s, "/v1/usage?"+query) }

func (s *server) audit(query string) audit.Page[audit.Entry] {
	return get[audit.Page[audit.Entry]](s, "/v1/audit?"+query)
}

// tokens is an originator's reserved, reported and assumed tokens.
func (s *server) tokens(originator string) [3]int64 {
	total := s.usage("originator=" + originator).Total
	return [3]int64{total.Reserved, total.Reported, total.Assumed}
}

// events lists the event and outcome of each matching entry.
func (s *server) events(query string) (events []string) {
	for _, e := range s.audit(query).Entries {
		events = append(events, strings.TrimSpace(string(e.Event)+" "+e.Outcome))
	}
	return events
}

// wholeChain verifies the log, and returns its length.
func (s *server) wholeChain() int64 {
	s.t.Helper()
	var v audit.Verifier
	for {
		page := get[audit.Page[protocol.Raw]](s, fmt.Sprint("/v1/audit?limit=50&after=", v.Head.Seq))
		for _, entry := range page.Entries {
			require.NoError(s.t, v.Check(entry))
		}
		if page.Next == 0 {
			require.Equal(s.t, page.Head, v.Head)
			return v.Head.Seq
		}
	}
}

// hasLeft requires that exactly n tokens of a's budget are free.
func (s *server) hasLeft(n int64) {
	s.t.Helper()
	require.Equal(s.t, protocol.Allow, s.ask("a", hop("a", "probe", "b", reserving(n), dryRun)).Decision)
	require.Equal(s.t, protocol.ReasonBudget, s.ask("a", hop("a", "probe", "b", reserving(n+1), dryRun)).ReasonCode)
}

func numbered(n int) protocol.ID { return protocol.ID(fmt.Sprint("del-", n)) }
