package e2e

import (
	"context"
	"fmt"
	"net/http"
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
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
)

// rig is a mesh for tests of failure: a asks and b serves, with a proxy before each party.
// The agent answers "echo" at once, and holds every other call until the test says what to do.
type rig struct {
	*meshtest.Mesh
	t       *testing.T
	a, b    *meshtest.Node
	proxies map[string]*faultproxy.Proxy
	calls   chan *heldCall

	mu     sync.Mutex
	starts map[protocol.ID]int
}

type rigSpec struct {
	// Spec.Apps are added to a and b.
	meshtest.Spec
	// offers are b's capabilities besides "echo", "work" and the idempotent "redo".
	offers           string
	aConfig, bConfig string
	// prefix is the path that each proxy strips.
	prefix string
}

func startRig(t *testing.T, spec rigSpec) *rig {
	r := newRig(t, spec)
	r.Start()
	return r
}

func newRig(t *testing.T, spec rigSpec) *rig {
	r := &rig{
		t:       t,
		proxies: map[string]*faultproxy.Proxy{},
		calls:   make(chan *heldCall, 64),
		starts:  map[protocol.ID]int{},
	}
	offers := meshtest.Capability("echo") + meshtest.Capability("work", "max_execution_seconds: 3600") +
		meshtest.Capability("redo", "idempotent: true") + spec.offers
	spec.Apps = append(
		spec.Apps,
		meshtest.App{
			ID:     "a",
			Config: spec.aConfig,
		},
		meshtest.App{ID: "b", Config: spec.bConfig, Capabilities: offers, Agent: meshtest.Agent(r.serve)},
	)
	spec.Env = append([]string{"IMDP_LEASE=2s"}, spec.Env...)
	spec.Front = func(id, target string) string {
		r.proxies[id] = faultproxy.New(t, spec.prefix, target)
		r.proxies[id].Singly = true
		return r.proxies[id].URL
	}
	r.Mesh = meshtest.New(t, spec.Spec)
	r.a, r.b = r.Node("a"), r.Node("b")
	return r
}

// heldCall is a call that the agent has yet to answer.
type heldCall struct {
	*agentapi.Task
	aborted <-chan struct{}
	reply   chan func() *agentapi.Answer
}

func (r *rig) serve(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	r.mu.Lock()
	r.starts[task.DelegationID]++
	r.mu.Unlock()
	if task.CapabilityID == "echo" {
		return meshtest.Echo(ctx, task)
	}
	call := &heldCall{task, ctx.Done(), make(chan func() *agentapi.Answer, 1)}
	r.calls <- call
	select {
	case reply := <-call.reply:
		return reply()
	case <-ctx.Done():
		panic(http.ErrAbortHandler)
	}
}

// answer names the attempt, and reports 7 tokens.
func (c *heldCall) answer() *agentapi.Answer {
	return &agentapi.Answer{Data: protocol.Raw(attemptData(c.Attempt)), Tokens: &protocol.Tokens{Total: 7}}
}

func attemptData(attempt int) string { return fmt.Sprintf(`{"attempt":%d}`, attempt) }

func (c *heldCall) finish()   { c.reply <- c.answer }
func (c *heldCall) breakOff() { c.reply <- func() *agentapi.Answer { panic(http.ErrAbortHandler) } }

// via is the agent's client, with the call's token, of any replica.
func (c *heldCall) via(n *meshtest.Node) *localclient.Client {
	return &localclient.Client{URL: n.Client.URL, Token: c.Sidecar.Token, Transport: n.Transport}
}

func arrives[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(meshtest.Patience):
		t.Fatalf("waited in vain for %s", what)
	}
	return value
}

func (r *rig) nextCall() *heldCall {
	r.t.Helper()
	return arrives(r.t, "a call to the agent", r.calls)
}

// rigTimeout is under the 30 s after which a message that is being sent falls due anyway.
// So a delegation that succeeds was recovered, and not merely found again.
const rigTimeout = 25

func (r *rig) try(from *meshtest.Node, to, capabilityID string, timeoutSeconds int) (*agentapi.Delegation, error) {
	request := meshtest.Request(capabilityID, `{}`)
	request.Delegate, request.TimeoutSeconds = to, &timeoutSeconds
	return from.Delegate(r.t.Context(), request, localclient.Options{})
}

func (r *rig) askWithin(timeoutSeconds int, capabilityID string) protocol.ID {
	r.t.Helper()
	d, err := r.try(r.a, "b", capabilityID, timeoutSeconds)
	require.NoError(r.t, err)
	return d.DelegationID
}

func (r *rig) ask(capabilityID string) protocol.ID {
	r.t.Helper()
	return r.askWithin(rigTimeout, capabilityID)
}

// hold makes a delegation, and returns once the agent has it.
func (r *rig) hold(capabilityID string) *heldCall {
	r.t.Helper()
	id := r.ask(capabilityID)
	call := r.nextCall()
	require.Equal(r.t, id, call.DelegationID)
	return call
}

// detach answers 202, and returns once b has stored that.
func (r *rig) detach(call *heldCall) *heldCall {
	r.t.Helper()
	call.reply <- func() *agentapi.Answer { return nil }
	r.awaitTask(call.DelegationID, agentapi.TaskDetached)
	return call
}

func (r *rig) awaitTask(id protocol.ID, state agentapi.TaskState) protocol.ID {
	r.t.Helper()
	meshtest.Eventually(r.t, fmt.Sprintf("task %s is %s", id, state), func() bool {
		return slices.ContainsFunc(
			r.b.Tasks(),
			func(task agentapi.TaskSummary) bool { return task.DelegationID == id && task.State == state },
		)
	})
	return id
}

// post gives the result of a 202 task to a sidecar.
func (r *rig) post(call *heldCall, to *meshtest.Node) {
	r.t.Helper()
	receipt, err := call.via(to).Result(r.t.Context(), call.answer())
	require.NoError(r.t, err)
	require.False(r.t, receipt.Late)
}

func (r *rig) started(id protocol.ID) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.starts[id]
}

// ends checks how a delegation ends, how often its work began, and that it is recorded once.
func (r *rig) ends(id protocol.ID, status protocol.Status, code protocol.Code, starts int) *agentapi.Delegation {
	r.t.Helper()
	d := r.a.Await(id)
	require.Equal(r.t, status, d.Status, "%v", d.Error)
	assert.Equal(r.t, code, (&protocol.Outcome{Error: d.Error}).ErrorCode())
	var records []audit.Entry
	meshtest.Eventually(r.t, string(id)+" is recorded", func() bool {
		page, err := localclient.Get[audit.Page[audit.Entry]](
			r.t.Context(),
			r.Governance.Client,
			"/v1/audit?event=RECORD&delegation_id="+string(id),
		)
		require.NoError(r.t, err)
		records = page.Entries
		return len(records) > 0
	})
	require.Len(r.t, records, 1)
	assert.Equal(r.t, string(status), records[0].Outcome)
	assert.Equal(r.t, starts, r.started(id), "calls to the agent")
	return d
}

func (r *rig) succeedsOnce(ids ...protocol.ID) {
	r.t.Helper()
	for _, id := range ids {
		r.ends(id, protocol.StatusSuccess, "", 1)
	}
}

func (r *rig) awaitRest() {
	r.t.Helper()
	meshtest.Eventually(r.t, "nothing is owed", func() bool { return len(r.a.Backlog())+len(r.b.Backlog()) == 0 })
}

// block has a party's proxy answer 503 on a path, or on all if it is empty, until lift is called.
func (r *rig) block(party, path string) (lift func()) {
	r.proxies[party].SetPlan(
		faultproxy.Always(path, faultproxy.Fault{Kind: faultproxy.Refuse, Status: http.StatusServiceUnavailable}),
	)
	return func() { r.proxies[party].SetPlan(nil) }
}

func (r *rig) awaitRequests(party, path string, n int) {
	r.t.Helper()
	meshtest.Eventually(
		r.t,
		fmt.Sprintf("%s has been sent %s %d times", party, path, n),
		func() bool { return r.proxies[party].Requests(path) >= n },
	)
}

func (r *rig) awaitLog(n *meshtest.Node, text string) {
	r.t.Helper()
	meshtest.Eventually(r.t, n.ID+" logs "+text, func() bool { return strings.Contains(n.Log(), text) })
}

// probe is the status of a probe at a listener.
func (r *rig) probe(url string) int {
	r.t.Helper()
	response, err := (&http.Client{Transport: r.Transport}).Get(url)
	require.NoError(r.t, err)
	response.Body.Close()
	return response.StatusCode
}

// awaitUnready also checks that the process is alive, and says both on each listener.
func (r *rig) awaitUnready(n *meshtest.Node) {
	r.t.Helper()
	for _, listener := range []string{n.URL, n.Client.URL} {
		meshtest.Eventually(
			r.t,
			n.ID+" is unready",
			func() bool { return r.probe(listener+"/readyz") == http.StatusServiceUnavailable },
		)
		assert.Equal(r.t, http.StatusOK, r.probe(listener+"/healthz"))
	}
}

func refusedWith(t *testing.T, err error, code protocol.Code, naming string) protocol.Error {
	t.Helper()
	refusal := protocol.AsError(err)
	require.NotNil(t, refusal, "it was not refused: %v", err)
	assert.Equal(t, code, refusal.Code)
	assert.Contains(t, refusal.Message, naming)
	return *refusal
}

// keepBusy has callers delegate "echo" from a without pause, each of which must succeed. It returns a wait for more of them.
func (r *rig) keepBusy(callers int) (awaitMore, stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	succeeded := make(chan struct{})
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for ctx.Err() == nil {
				d, err := r.a.Delegate(
					ctx,
					meshtest.Request("echo", `{}`),
					localclient.Options{Wait: meshtest.Patience},
				)
				if ctx.Err() != nil || !assert.NoError(r.t, err) ||
					!assert.Equal(r.t, protocol.StatusSuccess, d.Status, "%v", d.Error) {
					return
				}
				select {
				case succeeded <- struct{}{}:
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
	}
	stop = func() {
		cancel()
		calling.Wait()
	}
	r.t.Cleanup(stop)
	return func() {
		for range 3 * callers {
			arrives(r.t, "a delegation to succeed", succeeded)
		}
	}, stop
}
