package delegate

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/filetest"
)

// timeout is the time that every task in these tests is given.
const timeout = 10 * time.Second

// world is the service of app b on a real SQLite store and a fake clock. Its sender a, governance and its agent are
// in memory. Each method that acts returns only when every goroutine is idle again.
type world struct {
	*Service
	t        *testing.T
	dir      string
	manifest *manifest.Manifest
	routers  map[string]http.Handler

	// mu guards the fields below. A test may use them without it while the world is idle.
	mu      sync.Mutex
	log     bytes.Buffer
	calls   []*call
	results []protocol.DelegateResult
	reports []protocol.Progress
	// verifies are the VERIFYs that governance has answered. It denies them while denying is set.
	verifies []protocol.Request
	denying  bool
	// terms are those of each ALLOW.
	terms protocol.Governance
	// suspended lists the delegations whose VERIFY is denied as SUSPENDED.
	suspended []protocol.ID
	// afterVerify, unless it is nil, is called once, between governance's decision and its answer.
	afterVerify func()
	// watchBroken makes the watch count as having a gap.
	watchBroken bool
	// intercept, if it returns a status, answers a request with it in place of the recipient.
	intercept func(*http.Request) int
	// refuseWork is returned by the back end at once, unless it is nil.
	refuseWork error
	// cancelled lists the handles that the agent was asked to cancel.
	cancelled      []string
	closedBackends int
}

// simulate runs a test in a world whose capability `work` has the given further keys.
func simulate(t *testing.T, keys string, test func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, dir: t.TempDir()}
		w.routers = map[string]http.Handler{
			"a.test": w.router("a",
				receive(w, protocol.TypeDelegateResult, protocol.PathResult, &w.results),
				receive(w, protocol.TypeProgress, protocol.PathProgress, &w.reports)),
			"governance.test": w.router(protocol.GovernanceID, signedhttp.Route{
				Kind: protocol.TypeVerify, Method: http.MethodPost, Path: protocol.PathVerify, Handle: w.decide,
			}),
		}
		w.manifest = w.load(`capabilities: [{capability_id: work, run: {http: "http://127.0.0.1:1"},
  input_context_types: [{context_type: input}], output_context_type: {context_type: output}, ` + keys + `}]`)
		require.NoError(t, os.WriteFile(w.storePath(), emptyStore(t), 0o600))
		w.start()
		defer func() { w.stopProcess() }()
		test(w)
	})
}

// emptyStore returns the bytes of a migrated store. Copying them is much faster than migrating for each test.
func emptyStore(t *testing.T) []byte {
	migrated.once.Do(func() {
		path := filepath.Join(t.TempDir(), "empty.db")
		openStore(t, path).Close()
		migrated.file = []byte(filetest.Read(t, path))
	})
	return migrated.file
}

var migrated struct {
	once sync.Once
	file []byte
}

func openStore(t *testing.T, path string) *store.Store {
	s, err := store.Open(context.Background(), sqldb.Options{Source: path, Owner: "b", Log: zerolog.Nop()})
	require.NoError(t, err)
	return s
}

func (w *world) storePath() string { return filepath.Join(w.dir, "b.db") }

func (w *world) load(text string) *manifest.Manifest {
	m, err := manifest.Load(filetest.Write(w.t, w.dir, "manifest.yaml", text), false)
	require.NoError(w.t, err)
	return m
}

func party(appID string) *signedhttp.Party {
	return signedhttp.NewParty(appID, "http://"+appID+".test", []string{"a key that all parties of a test share"})
}

func directory(appID string) *signedhttp.Directory {
	d := &signedhttp.Directory{}
	d.Replace(party(appID))
	return d
}

func (w *world) start() {
	signed := &signedhttp.Client{Self: "b", Transport: w, MaxAnswer: 1 << 20}
	w.Service = New(Options{
		AppID:             "b",
		Limits:            config.Limits{MaxBody: 1 << 20, MaxNesting: 8, BytesInFlight: 1 << 20},
		Store:             openStore(w.t, w.storePath()),
		Peers:             &peerclient.Client{Signed: signed, Peers: directory("a")},
		Governance:        govclient.New(signed, directory(protocol.GovernanceID)),
		NewBackend:        func(*manifest.Capability) backend.Backend { return fakeBackend{w} },
		ChildrenCancelled: func([]*store.Delegation) {},
		MeteredTaskEnded:  func(store.TaskRef) {},
		WatchedFor:        w.watchedFor,
		GovernanceTime:    func() (time.Time, bool) { return time.Now().Add(governanceAhead), true },
		Retention:         time.Hour,
		Metrics:           telemetry.NewMetrics(),
		Tracer:            &telemetry.Tracer{},
		Log:               zerolog.New(w),
	})
	w.SetManifest(w.manifest)
	w.Start()
	synctest.Wait()
}

func (w *world) watchedFor() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watchBroken {
		return 0
	}
	return time.Hour
}

// stopProcess is like kill -9: the store is closed first, so nothing more is written.
func (w *world) stopProcess() {
	w.store.Close()
	w.Close()
}

func (w *world) restart() {
	w.stopProcess()
	w.start()
}

func (w *world) sleep(d time.Duration) {
	// This tells the race detector that the test's reads so far come before what the timers will do.
	w.set(func() {})
	time.Sleep(d)
	synctest.Wait()
}

// set changes the world while its goroutines may be running.
func (w *world) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// Write collects the log.
func (w *world) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

// RoundTrip delivers the service's requests in memory.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	w.mu.Lock()
	intercept := w.intercept
	w.mu.Unlock()
	recorder := httptest.NewRecorder()
	status := 0
	if intercept != nil {
		status = intercept(r)
	}
	if status != 0 {
		recorder.WriteHeader(status)
	} else {
		w.routers[r.URL.Host].ServeHTTP(recorder, r)
	}
	return recorder.Result(), nil
}

// answerWith makes every request to a path get an unsigned answer with the status. Zero undoes that.
func (w *world) answerWith(path string, status int) {
	w.set(func() {
		w.intercept = func(r *http.Request) int {
			if r.URL.Path == path {
				return status
			}
			return 0
		}
	})
}

func (w *world) router(self string, routes ...signedhttp.Route) http.Handler {
	router := chi.NewRouter()
	bodies := httpx.NewBodies(2<<20, 8<<20, time.Second, func(string) {})
	(&signedhttp.Verifier{Self: self, Parties: directory("b"), Bodies: bodies}).Mount(router, routes...)
	return router
}

func receive[T any](w *world, kind protocol.MessageType, path string, into *[]T) signedhttp.Route {
	handle := func(_ context.Context, signed signedhttp.Message) (httpx.Answer, error) {
		var message T
		if err := protocol.Unmarshal(signed.Body, &message); err != nil {
			return httpx.Answer{}, err
		}
		w.set(func() { *into = append(*into, message) })
		return httpx.Answer{Status: http.StatusOK}, nil
	}
	return signedhttp.Route{Kind: kind, Method: http.MethodPost, Path: path, Handle: handle}
}

func (w *world) decide(_ context.Context, signed signedhttp.Message) (httpx.Answer, error) {
	var request protocol.Request
	if err := protocol.Unmarshal(signed.Body, &request); err != nil {
		return httpx.Answer{}, err
	}
	decision := protocol.Decision{Decision: protocol.Allow}
	var after func()
	w.set(func() {
		w.verifies = append(w.verifies, request)
		decision.Governance = new(w.terms)
		after, w.afterVerify = w.afterVerify, nil
		if w.denying {
			decision = protocol.Decision{Decision: protocol.Deny, Reason: "it has ended"}
		}
		if slices.Contains(w.suspended, request.DelegationID) {
			decision = protocol.Decision{Decision: protocol.Deny, Reason: reason, ReasonCode: protocol.ReasonSuspended}
		}
	})
	if after != nil {
		after()
	}
	return httpx.Reply(http.StatusOK, decision), nil
}

// arrival is a valid DELEGATE from a.
func arrival(id protocol.ID) Arrival {
	return Arrival{Sender: party("a"), HeaderDepth: "1", Delegate: &protocol.Delegate{
		Envelope:     protocol.NewEnvelope(protocol.TypeDelegate),
		DelegationID: id, Originator: "a", Delegate: "b", CapabilityID: "work", DelegationDepth: 1,
		CallbackURL: "http://a.test" + protocol.PathResult, TimeoutSeconds: int(timeout.Seconds()),
		Context: protocol.Context{
			Sources: []protocol.Source{{ContextType: "input", SchemaVersion: "1.0"}},
			Payload: protocol.Raw(`{"input": "text"}`),
		},
	}}
}

// offer sends a DELEGATE, and returns the code of its refusal or "".
func (w *world) offer(m Arrival) protocol.Code {
	w.t.Helper()
	_, refusal, err := w.Accept(w.t.Context(), m)
	require.NoError(w.t, err)
	synctest.Wait()
	if refusal == nil {
		return ""
	}
	return refusal.Code
}

func (w *world) accept(ids ...protocol.ID) {
	w.t.Helper()
	for _, id := range ids {
		require.Empty(w.t, w.offer(arrival(id)))
		// The queue is ordered by time.
		w.sleep(time.Millisecond)
	}
}

func (w *world) cancel(id protocol.ID) {
	w.t.Helper()
	require.NoError(w.t, w.Cancel(w.t.Context(), "a", &protocol.Cancel{DelegationID: id}))
	synctest.Wait()
}

func (w *world) task(id protocol.ID) *agentapi.TaskDetail {
	w.t.Helper()
	detail, err := w.Get(w.t.Context(), id, "")
	require.NoError(w.t, err)
	return detail
}

// ended requires that the task has ended so, in the store and in the last result that its sender got.
func (w *world) ended(id protocol.ID, status protocol.Status, code protocol.Code) protocol.DelegateResult {
	w.t.Helper()
	var last protocol.DelegateResult
	w.set(func() {
		for _, result := range w.results {
			if result.DelegationID == id {
				last = result
			}
		}
	})
	require.Equal(w.t, status, last.Status, "%v", last.Error)
	require.Equal(w.t, code, last.ErrorCode())
	require.Equal(w.t, status, w.task(id).Status)
	return last
}

// call is one call to the agent.
type call struct {
	*backend.Attempt
	w   *world
	ctx context.Context
	// handle is set if the call resumes earlier work.
	handle string
	finish chan func() (*agentapi.Answer, error)
}

type fakeBackend struct{ w *world }

func (b fakeBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	return b.Resume(ctx, attempt, "")
}

func (b fakeBackend) Resume(ctx context.Context, attempt *backend.Attempt, handle string) (*agentapi.Answer, error) {
	c := &call{attempt, b.w, ctx, handle, make(chan func() (*agentapi.Answer, error), 1)}
	var refusal error
	b.w.set(func() {
		refusal = b.w.refuseWork
		if refusal == nil {
			b.w.calls = append(b.w.calls, c)
		}
	})
	if refusal != nil {
		return nil, refusal
	}
	select {
	case finish := <-c.finish:
		return finish()
	case <-ctx.Done():
		return nil, fmt.Errorf("the call was aborted: %w", ctx.Err())
	}
}

func (b fakeBackend) Cancel(_ context.Context, handle string) (err error) {
	b.w.set(func() {
		err = b.w.refuseWork
		if err == nil {
			b.w.cancelled = append(b.w.cancelled, handle)
		}
	})
	return err
}

func (b fakeBackend) Close() { b.w.set(func() { b.w.closedBackends++ }) }

// call returns the newest call to the agent, and requires that there have been exactly n.
func (w *world) call(n int) *call {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	require.Len(w.t, w.calls, n)
	return w.calls[n-1]
}

func (c *call) returns(answer *agentapi.Answer, err error) *call {
	c.finish <- func() (*agentapi.Answer, error) { return answer, err }
	synctest.Wait()
	return c
}

func (c *call) answers(body string) {
	answer, err := backend.DecodeAnswer([]byte(body))
	require.Nil(c.w.t, err)
	c.returns(answer, nil)
}

func (c *call) detaches() *call { return c.returns(nil, backend.ErrDetached) }

// posts sends a result with the call's token.
func (c *call) posts(body string) (*agentapi.ResultReceipt, error) {
	defer synctest.Wait()
	t, err := c.w.Authenticate(c.w.t.Context(), c.Task.Sidecar.Token)
	if err != nil {
		return nil, err
	}
	return c.w.Result(c.w.t.Context(), t, []byte(body))
}

func (c *call) reports(p agentapi.Progress) error {
	defer synctest.Wait()
	t, err := c.w.Authenticate(c.w.t.Context(), c.Task.Sidecar.Token)
	require.NoError(c.w.t, err)
	return c.w.Progress(c.w.t.Context(), t, p)
}
