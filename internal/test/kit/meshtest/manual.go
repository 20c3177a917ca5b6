package meshtest

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// ManualAgent is an HTTP agent that holds each call until the test answers it. The exception is a capability whose
// id starts with "echo", which it answers at once with Echo. One ManualAgent serves all the apps of a mesh.
type ManualAgent struct {
	transport http.RoundTripper

	mu    sync.Mutex
	calls []*Call
	// unclaimed are the held calls that NextCall has not returned yet.
	unclaimed []*Call
}

// Call is one call from a sidecar to the ManualAgent. Answer it at most once.
type Call struct {
	*agentapi.Task
	// Client calls the sidecar with the task's token.
	*localclient.Client
	// Request and Body are the call as it arrived.
	Request *http.Request
	Body    []byte

	aborted  chan struct{}
	response chan func(http.ResponseWriter)
}

func (a *ManualAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	task, body := readTask(w, r)
	if task == nil {
		return
	}
	call := &Call{
		Task:     task,
		Client:   localclient.ForTask(task, a.transport),
		Request:  r,
		Body:     body,
		aborted:  make(chan struct{}),
		response: make(chan func(http.ResponseWriter), 1),
	}
	a.mu.Lock()
	a.calls = append(a.calls, call)
	if strings.HasPrefix(task.CapabilityID, "echo") {
		call.Respond(httpx.Reply(http.StatusOK, Echo(r.Context(), task)).Send)
	} else {
		a.unclaimed = append(a.unclaimed, call)
	}
	a.mu.Unlock()

	select {
	case write := <-call.response:
		write(w)
	case <-r.Context().Done():
		close(call.aborted)
		closeConnection(w)
	}
}

func closeConnection(http.ResponseWriter) { panic(http.ErrAbortHandler) }

// Respond answers the call with whatever the function writes.
func (c *Call) Respond(write func(http.ResponseWriter)) { c.response <- write }

// Reply answers 200 with the given body.
func (c *Call) Reply(body string) {
	c.Respond(func(w http.ResponseWriter) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, body)
	})
}

// Succeed answers 200 with Success.
func (c *Call) Succeed() { c.Reply(string(protocol.Marshal(c.Success()))) }

// Accept answers 202, by which the agent says that it will post the result later.
func (c *Call) Accept() {
	c.Respond(func(w http.ResponseWriter) { w.WriteHeader(http.StatusAccepted) })
}

// Disconnect closes the connection without an answer.
func (c *Call) Disconnect() { c.Respond(closeConnection) }

// Success is an answer that reports 7 tokens. Its data is {"attempt":N}, so a test can tell which attempt gave it.
func (c *Call) Success() *agentapi.Answer {
	return &agentapi.Answer{Data: fmt.Appendf(nil, `{"attempt":%d}`, c.Attempt), Tokens: &protocol.Tokens{Total: 7}}
}

// At returns a client with the task's token for the given replica of the sidecar.
func (c *Call) At(n *Node) *localclient.Client { return n.WithToken(c.Token) }

// Calls lists the ManualAgent's calls so far for a delegation, oldest first. An empty id lists all calls.
func (m *Mesh) Calls(id protocol.ID) []*Call {
	m.Agent.mu.Lock()
	defer m.Agent.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.Agent.calls), func(c *Call) bool {
		return id != "" && c.DelegationID != id
	})
}

// AwaitCall waits for the nth call that Calls lists, counting from 1.
func (m *Mesh) AwaitCall(id protocol.ID, n int) *Call {
	m.t.Helper()
	Eventually(m.t, fmt.Sprintf("the agent has call %d for %s", n, id), func() bool { return len(m.Calls(id)) >= n })
	return m.Calls(id)[n-1]
}

// NextCall waits for the oldest held call that neither NextCall nor Hold has returned yet.
func (m *Mesh) NextCall() *Call {
	m.t.Helper()
	var call *Call
	Eventually(m.t, "the agent is called", func() bool {
		call = m.Agent.claim(func(*Call) bool { return true })
		return call != nil
	})
	return call
}

// Hold makes a delegation, and returns the first call that the ManualAgent gets for it.
func (m *Mesh) Hold(from *localclient.Client, request *agentapi.Request) *Call {
	m.t.Helper()
	d := m.Begin(from, request)
	require.Nil(m.t, d.Error)
	call := m.AwaitCall(d.DelegationID, 1)
	m.Agent.claim(func(c *Call) bool { return c == call })
	return call
}

// claim removes the first matching call from the unclaimed ones, and returns it. It returns nil if none matches.
func (a *ManualAgent) claim(matches func(*Call) bool) *Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := slices.IndexFunc(a.unclaimed, matches)
	if i < 0 {
		return nil
	}
	call := a.unclaimed[i]
	a.unclaimed = slices.Delete(a.unclaimed, i, i+1)
	return call
}

// Detach answers the call with 202, and waits until the sidecar has stored that. It returns the same call.
func (m *Mesh) Detach(call *Call) *Call {
	m.t.Helper()
	call.Accept()
	type task struct {
		State agentapi.TaskState `json:"state"`
	}
	Eventually(m.t, "the 202 is stored", func() bool {
		return Read[task](m, call.Client, "/v1/task").State == agentapi.TaskDetached
	})
	return call
}

// PostSuccess posts the Success of a detached call to a replica of its sidecar, which must take it as in time.
func (m *Mesh) PostSuccess(call *Call, to *Node) {
	m.t.Helper()
	receipt, err := call.At(to).Result(m.t.Context(), call.Success())
	require.NoError(m.t, err)
	require.False(m.t, receipt.Late)
}

// AwaitAbort waits until the sidecar has given up a call that the test did not answer.
func (m *Mesh) AwaitAbort(call *Call) {
	m.t.Helper()
	Receive(m.t, "the call for "+string(call.DelegationID)+" to be aborted", call.aborted)
}
