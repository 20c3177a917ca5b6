package e2e

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// stage is a mesh whose agents the test plays from its own goroutine, one call at a time.
// A capability whose id starts with "echo" answers by itself.
type stage struct {
	*meshtest.Mesh
	t      *testing.T
	agents *stageAgents
}

// stageApp offers the capabilities with meshtest's defaults.
func stageApp(id string, capabilities ...string) meshtest.App {
	app := meshtest.App{ID: id}
	for _, capability := range capabilities {
		app.Capabilities += meshtest.Capability(capability)
	}
	return app
}

func startStage(t *testing.T, spec meshtest.Spec) *stage {
	t.Helper()
	agents := &stageAgents{calls: map[protocol.ID][]*stageCall{}}
	for i := range spec.Apps {
		spec.Apps[i].Agent = agents
	}
	return &stage{meshtest.Start(t, spec), t, agents}
}

// run is a subtest on the same mesh.
func (s *stage) run(name string, test func(t *testing.T, s *stage)) {
	s.t.Run(name, func(t *testing.T) { test(t, &stage{s.Mesh, t, s.agents}) })
}

// stageAgents keeps every call that any agent of the mesh has had.
type stageAgents struct {
	mu    sync.Mutex
	calls map[protocol.ID][]*stageCall
}

// stageCall is one call from a sidecar to its agent. Its Client holds the task's token.
type stageCall struct {
	*agentapi.Task
	*localclient.Client
	header  http.Header
	body    []byte
	aborted chan struct{}
	answer  chan httpx.Answer
}

func (a *stageAgents) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &stageCall{header: r.Header, aborted: make(chan struct{}), answer: make(chan httpx.Answer, 1)}
	if c.body, _ = io.ReadAll(r.Body); protocol.Unmarshal(c.body, &c.Task) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if strings.HasPrefix(c.CapabilityID, "echo") {
		c.answer <- httpx.Reply(http.StatusOK, meshtest.Echo(r.Context(), c.Task))
	}
	a.mu.Lock()
	a.calls[c.DelegationID] = append(a.calls[c.DelegationID], c)
	a.mu.Unlock()
	select {
	case answer := <-c.answer:
		answer.Send(w)
	case <-r.Context().Done():
		close(c.aborted)
	}
}

func (c *stageCall) reply(body string) {
	c.answer <- httpx.Answer{Status: http.StatusOK, Body: []byte(body)}
}

func (c *stageCall) detach() { c.answer <- httpx.Answer{Status: http.StatusAccepted} }

// calls lists the calls to an agent so far for one delegation.
func (s *stage) calls(id protocol.ID) []*stageCall {
	s.agents.mu.Lock()
	defer s.agents.mu.Unlock()
	return slices.Clone(s.agents.calls[id])
}

// call waits for the nth call for a delegation.
func (s *stage) call(id protocol.ID, n int) *stageCall {
	s.t.Helper()
	meshtest.Eventually(s.t, "an agent is called for "+string(id), func() bool { return len(s.calls(id)) >= n })
	c := s.calls(id)[n-1]
	c.Client = localclient.ForTask(c.Task, s.Transport)
	return c
}

func (s *stage) awaitAbort(c *stageCall) {
	s.t.Helper()
	select {
	case <-c.aborted:
	case <-time.After(meshtest.Patience):
		s.t.Fatalf("the call for %s was not aborted", c.DelegationID)
	}
}

// app is the client that holds an app's local.token.
func (s *stage) app(id string) *localclient.Client { return s.Node(id).Client }

// job asks for a capability with an empty input. An empty delegate is left to the sidecar.
func (s *stage) job(delegate, capabilityID string) *agentapi.Request {
	request := meshtest.Request(capabilityID, `{}`)
	request.Delegate = delegate
	return request
}

func (s *stage) begin(from *localclient.Client, request *agentapi.Request) *agentapi.Delegation {
	s.t.Helper()
	d, err := from.Delegate(s.t.Context(), request, localclient.Options{})
	require.NoError(s.t, err)
	return d
}

// hand delegates, and returns the call that the agent gets.
func (s *stage) hand(from *localclient.Client, request *agentapi.Request) *stageCall {
	s.t.Helper()
	d := s.begin(from, request)
	require.Nil(s.t, d.Error)
	return s.call(d.DelegationID, 1)
}

func (s *stage) get(from *localclient.Client, id protocol.ID) *agentapi.Delegation {
	s.t.Helper()
	d, err := from.Get(s.t.Context(), id, 0)
	require.NoError(s.t, err)
	return d
}

// ends waits for a delegation, which must end as given.
func (s *stage) ends(
	from *localclient.Client,
	id protocol.ID,
	status protocol.Status,
	code protocol.Code,
) *agentapi.Delegation {
	s.t.Helper()
	d, err := from.Get(s.t.Context(), id, meshtest.Patience)
	require.NoError(s.t, err)
	require.Equal(s.t, status, d.Status, "%v", d.Error)
	require.Equal(s.t, code, cmp.Or(d.Error, &protocol.Error{}).Code, "%v", d.Error)
	return d
}

func (s *stage) succeeds(from *localclient.Client, request *agentapi.Request) *agentapi.Delegation {
	s.t.Helper()
	return s.ends(from, s.begin(from, request).DelegationID, protocol.StatusSuccess, "")
}

// refused makes a delegation, which must end REJECTED with no agent called.
func (s *stage) refused(from *localclient.Client, request *agentapi.Request, code protocol.Code) *agentapi.Delegation {
	s.t.Helper()
	d := s.ends(from, s.begin(from, request).DelegationID, protocol.StatusRejected, code)
	assert.Empty(s.t, s.calls(d.DelegationID), "an agent ran")
	return d
}

// finish answers a call made for from, and waits for the SUCCESS.
func (s *stage) finish(from *localclient.Client, c *stageCall, body string) *agentapi.Delegation {
	s.t.Helper()
	c.reply(body)
	return s.ends(from, c.DelegationID, protocol.StatusSuccess, "")
}

// raw calls a local listener with a body as typed, and returns whatever it answers.
func (s *stage) raw(from *localclient.Client, method, path, body string) (status int, answer string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, from.URL+path, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Authorization", "Bearer "+from.Token)
	response, err := s.Transport.RoundTrip(request)
	require.NoError(s.t, err)
	content, err := httpx.ReadAnswer(response, 64<<20)
	require.NoError(s.t, err)
	return response.StatusCode, string(content)
}

// answers demands a status of a call to a local listener, and returns the body.
func (s *stage) answers(want int, from *localclient.Client, method, path, body string) string {
	s.t.Helper()
	status, answer := s.raw(from, method, path, body)
	assert.Equal(s.t, want, status, "%s %s: %s", method, path, answer)
	return answer
}

func stageRead[T any](s *stage, from *localclient.Client, path string) *T {
	s.t.Helper()
	answer, err := localclient.Get[T](s.t.Context(), from, path)
	require.NoError(s.t, err)
	return answer
}

// task is the receiving sidecar's view of a delegation, or nil if none reached it.
func (s *stage) task(app string, id protocol.ID) *agentapi.TaskSummary {
	s.t.Helper()
	for _, task := range stageRead[agentapi.TaskPage](s, s.app(app), "/v1/tasks?limit=1000").Tasks {
		if task.DelegationID == id {
			return &task
		}
	}
	return nil
}

func (s *stage) awaitTask(app string, id protocol.ID, state agentapi.TaskState) (task *agentapi.TaskSummary) {
	s.t.Helper()
	meshtest.Eventually(s.t, string(id)+" is "+string(state), func() bool {
		task = s.task(app, id)
		return task != nil && task.State == state
	})
	return task
}

// audited lists a delegation's own entries in the audit log, of one event.
func (s *stage) audited(id protocol.ID, event audit.Event) []audit.Entry {
	s.t.Helper()
	page := stageRead[struct {
		Entries []audit.Entry `json:"entries"`
	}](s, s.Governance.Client, "/v1/audit?delegation_id="+string(id)+"&event="+string(event))
	return slices.DeleteFunc(page.Entries, func(e audit.Entry) bool { return e.DelegationID != id })
}

// recorded waits for a delegation's one RECORD.
func (s *stage) recorded(id protocol.ID) audit.Entry {
	s.t.Helper()
	var records []audit.Entry
	meshtest.Eventually(s.t, string(id)+" is recorded", func() bool {
		records = s.audited(id, audit.EventRecord)
		return len(records) > 0
	})
	require.Len(s.t, records, 1)
	return records[0]
}

func (s *stage) usage(query string) *ledger.Usage {
	s.t.Helper()
	return stageRead[ledger.Usage](s, s.Governance.Client, "/v1/usage?"+query)
}

// stageWire stands before each signed listener and keeps all that passes, in both directions.
type stageWire struct {
	t *testing.T
	// before, unless nil, sees each request first and may hold it up.
	before func(ctx context.Context, appID, path string)

	mu   sync.Mutex
	seen bytes.Buffer
}

func (w *stageWire) front(appID, target string) string {
	to, err := url.Parse(target)
	require.NoError(w.t, err)
	proxy, transport := httputil.NewSingleHostReverseProxy(to), &http.Transport{}
	proxy.Transport = transport
	proxy.ErrorHandler = func(out http.ResponseWriter, _ *http.Request, _ error) { out.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(response *http.Response) error { return w.keep(httputil.DumpResponse(response, true)) }
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if w.keep(httputil.DumpRequest(r, true)) == nil && w.before != nil {
			w.before(r.Context(), appID, r.URL.Path)
		}
		proxy.ServeHTTP(out, r)
	}))
	w.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		transport.CloseIdleConnections()
	})
	return server.URL
}

func (w *stageWire) keep(message []byte, err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen.Write(message)
	return err
}

func (w *stageWire) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen.String()
}
