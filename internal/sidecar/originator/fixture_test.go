package originator

import (
	"bytes"
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/discovery"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/testpeer"
)

const (
	governance = protocol.GovernanceID
	// timeout is that of every request that the fixture makes.
	timeout     = 20 * time.Second
	resultsRoom = 1 << 20
)

var (
	down     = memnet.Reply{}
	ok       = memnet.Reply{Status: http.StatusOK}
	accepted = memnet.Reply{Status: http.StatusAccepted}
	allow    = memnet.Reply{Status: http.StatusOK, Body: protocol.Decision{Decision: protocol.Allow}}
	deny     = memnet.Reply{Status: http.StatusOK, Body: protocol.Decision{Decision: protocol.Deny, Reason: "no rule"}}
	tokens   = &protocol.Tokens{Total: 7}
)

func unsigned(status int) memnet.Reply { return memnet.Reply{Status: status, Unsigned: true} }

func problem(status int, code protocol.Code, detail string) memnet.Reply {
	return memnet.Reply{Status: status, Body: httpx.Problem{Status: status, Code: code, Detail: detail}}
}

func after(delay time.Duration, reply memnet.Reply) memnet.Reply {
	reply.Delay = delay
	return reply
}

// fixture is the service of the app a, on a real store and a fake clock. Its peers b and c both offer the capability
// x, whose result is a string. At first governance allows everything, and the peers accept everything.
type fixture struct {
	*testing.T
	*Service
	net    *memnet.Network
	caller Caller
	log    logBuffer
}

// fakeWatch has brought the directory. Its zero value is not up.
type fakeWatch agentapi.Watch

func (w fakeWatch) Status() agentapi.Watch { return agentapi.Watch(w) }

func (fakeWatch) AwaitDirectory(context.Context) *protocol.Error { return nil }

type logBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.Lock()
	defer l.Unlock()
	return l.text.String()
}

// runAll runs each test in a fixture of its own.
func runAll(t *testing.T, tests map[string]func(*fixture)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { test(newFixture(t)) })
		})
	}
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{T: t, net: memnet.New("a", "b", "c")}
	f.net.Always(governance, protocol.PathRequest, allow)
	for _, peer := range []string{"b", "c"} {
		offered := testpeer.Manifest(peer, "x")
		capability := offered["capabilities"].([]testpeer.Object)[0]
		capability["output_context_type"].(testpeer.Object)["schema"] = testpeer.Object{"type": "string"}
		f.net.Always(peer, protocol.PathCapabilities, memnet.Reply{Status: http.StatusOK, Body: offered})
		f.net.Always(peer, protocol.PathDelegate, accepted)
	}
	stored := memnet.NewStore(t, "a")
	catalog := discovery.New(f.net.Peers, stored, zerolog.Nop())
	t.Cleanup(catalog.Close)
	f.start(Options{
		AppID: "a",
		Limits: config.Limits{
			MaxBody: 1 << 20, BytesInFlight: 1 << 20, MaxNesting: 8, MaxChildren: 2, MaxPending: 100, MaxRequests: 100,
		},
		Store:      stored,
		Catalog:    catalog,
		Peers:      f.net.Peers,
		Governance: f.net.Governance,
		Watch:      fakeWatch{},
		Results:    httpx.NewBudget(resultsRoom, time.Second, func(string) {}),
		Metrics:    telemetry.NewMetrics(),
		Tracer:     &telemetry.Tracer{},
		Log:        zerolog.New(&f.log),
	})
	return f
}

func (f *fixture) start(opts Options) {
	f.Service = New(opts)
	f.Cleanup(f.Close)
	f.Start()
}

// sleep moves the clock on, and waits until everything that is due has happened.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func request(delegate string) *Submission {
	return &Submission{Request: agentapi.Request{
		CapabilityID:   "x",
		Delegate:       delegate,
		Context:        protocol.Raw(`{"input":1,"extra":2}`),
		TimeoutSeconds: new(int(timeout.Seconds())),
	}}
}

func (f *fixture) submit(sub *Submission) protocol.ID {
	f.Helper()
	d, err := f.Create(f.Context(), f.caller, sub)
	require.NoError(f, err)
	synctest.Wait()
	return d.DelegationID
}

// ask delegates x to b.
func (f *fixture) ask() protocol.ID { return f.submit(request("b")) }

func (f *fixture) get(id protocol.ID) *agentapi.Delegation {
	f.Helper()
	synctest.Wait()
	d, err := f.Wait(f.Context(), Caller{}, id, 0)
	require.NoError(f, err)
	return d
}

// is checks a delegation's status and the code of its error, and returns it.
func (f *fixture) is(id protocol.ID, status protocol.Status, code protocol.Code) *agentapi.Delegation {
	f.Helper()
	d := f.get(id)
	require.Equal(f, status, d.Status, "%v", d.Error)
	if code != "" {
		require.Equal(f, code, d.Error.Code)
	}
	return d
}

func (f *fixture) cancel(id protocol.ID) {
	_, err := f.Cancel(f.Context(), f.caller, id)
	require.NoError(f, err)
}

func success(data string) protocol.Outcome {
	result := &protocol.Result{ContextType: "output", SchemaVersion: "1.0", Data: protocol.Raw(data)}
	return protocol.Outcome{Status: protocol.StatusSuccess, Result: result, Tokens: tokens}
}

func (f *fixture) result(peer string, id protocol.ID, outcome protocol.Outcome) {
	f.Helper()
	assert.NoError(f, f.Result(f.Context(), peer, &protocol.DelegateResult{DelegationID: id, Outcome: outcome}))
}

func (f *fixture) progress(id protocol.ID, report protocol.Report) {
	f.Helper()
	assert.NoError(f, f.Progress(f.Context(), "b", &protocol.Progress{DelegationID: id, Report: report}))
}

// atB counts the messages that have reached a path of b.
func (f *fixture) atB(path string) int {
	synctest.Wait()
	return len(f.net.Received("b", path))
}

func (f *fixture) parseRecords(body []byte) []protocol.Record {
	var message protocol.Records
	assert.Nil(f, protocol.Unmarshal(body, &message))
	return message.Records
}

// records returns the records that have been sent for a delegation.
func (f *fixture) records(id protocol.ID) (sent []protocol.Record) {
	sleep(recordPause)
	for _, body := range f.net.Received(governance, protocol.PathRecord) {
		for _, record := range f.parseRecords(body) {
			if record.DelegationID == id {
				sent = append(sent, record)
			}
		}
	}
	return sent
}

// becomeAgent makes the caller the agent of a new task from the given sender.
func (f *fixture) becomeAgent(sender string) *store.Task {
	now := f.store.Now()
	task := &store.Task{
		Ref: store.NewTaskRef(sender, protocol.NewID(now)), Originator: sender, CapabilityID: "work",
		State: agentapi.TaskStarted, Attempt: 1, CreatedAt: now, Deadline: now.Add(timeout / 2),
	}
	_, err := f.store.Admit(task)
	require.NoError(f, err)
	f.caller = Caller{Task: task}
	return task
}

func (f *fixture) endTask(task *store.Task) {
	outcome := protocol.Failed(protocol.Errorf(protocol.CodeCancelled, "the parent has ended"))
	_, children, err := f.store.EndTask(task, store.Ending{
		Guard: store.WhileOpen(task),
		Seal:  func([]protocol.SubDelegation) (protocol.Outcome, []byte) { return outcome, []byte(`{}`) },
	})
	require.NoError(f, err)
	f.ChildrenCancelled(children)
}

func codeOf(err error) protocol.Code {
	if refusal := protocol.AsError(err); refusal != nil {
		return refusal.Code
	}
	return ""
}
