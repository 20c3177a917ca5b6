package e2e

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestAResultOutlivesRefusedCallbacksAndACrash(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(_ *testing.T, m *pairMesh) {
		unblock := m.Block("a", protocol.PathResult)
		id := m.ask("echo")
		m.AwaitRequests("a", protocol.PathResult, 2)
		m.b.Restart()
		m.AwaitRequests("a", protocol.PathResult, 3)
		m.b.Kill()
		unblock()
		m.b.Start()
		m.awaitSuccess(id)
		m.AwaitIdle(m.a, m.b)
	})
}

func TestAStoredResultThatNeverLeftIsSentAfterACrash(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(_ *testing.T, m *pairMesh) {
		// The first try never returns, so the store holds only what was written when the task ended.
		m.Proxies["a"].SetPlan(faultproxy.Script(protocol.PathResult, faultproxy.Fault{Kind: faultproxy.Hang}))
		id := m.ask("echo")
		m.AwaitRequests("a", protocol.PathResult, 1)
		m.b.Restart()
		m.awaitSuccess(id)
	})
}

func TestEachKindOfOwedMessageIsSentAfterACrash(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(t *testing.T, m *pairMesh) {
		cancelled, recorded := m.hold("work"), m.hold("work")
		unblockPeer := m.Block("b", "")
		delegated := m.ask("echo")
		m.AwaitRequests("b", protocol.PathDelegate, 3)
		unblockGovernance := m.Block(protocol.GovernanceID, "")
		requested := m.ask("echo")
		recorded.Succeed()
		m.a.Await(recorded.DelegationID)
		_, err := m.a.Cancel(t.Context(), cancelled.DelegationID)
		require.NoError(t, err)

		m.a.Kill()
		m.Governance.Kill()
		unblockPeer()
		unblockGovernance()
		m.a.Start()
		m.Governance.Start()
		m.AwaitAbort(cancelled)
		assert.True(t, time.Now().Before(cancelled.Deadline), "the deadline, and not a CANCEL, stopped the agent")
		m.awaitEnd(cancelled.DelegationID, protocol.StatusFailed, protocol.CodeCancelled, 1)
		m.awaitSuccess(requested, delegated, recorded.DelegationID)
		m.AwaitIdle(m.a, m.b)
	})
}

func TestADelegateWhoseAcceptanceWasLostRunsOnce(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := startPair(t, pairSpec{offers: oneAtATime, Spec: meshtest.Spec{Apps: []meshtest.App{p.App()}}})

	m.Proxies["b"].SetPlan(faultproxy.Script(protocol.PathDelegate,
		faultproxy.Fault{Kind: faultproxy.DropAnswer},
		faultproxy.Fault{Kind: faultproxy.CutAnswer},
		faultproxy.Fault{Kind: faultproxy.Duplicate},
	))
	call := m.hold("work")
	m.AwaitRequests("b", protocol.PathDelegate, 3)
	meshtest.Eventually(t, "the copy has arrived", m.Proxies["b"].Idle)
	call.Succeed()
	m.awaitSuccess(call.DelegationID)

	// The queue fills before the repeat comes.
	var sent []testpeer.Object
	for _, want := range []int{http.StatusAccepted, http.StatusAccepted, http.StatusTooManyRequests} {
		message := p.NewDelegate("b", "single", `{"input":{}}`)
		p.Allow(m.Governance, message)
		require.Equal(t, want, p.Post(m.b, testpeer.Delegate, message).Status)
		sent = append(sent, message)
	}
	for _, message := range sent[:2] {
		assert.Equal(t, http.StatusAccepted,
			p.Post(m.b, testpeer.Delegate, message.With("timeout_seconds", 100)).Status)
	}
	for _, message := range sent[:2] {
		m.NextCall().Succeed()
		assert.Equal(t, "SUCCESS", p.Await(testpeer.Result, message.ID()).JSON().Text("status"))
		assert.Equal(t, http.StatusAccepted, p.Post(m.b, testpeer.Delegate, message).Status)
	}
	m.AwaitIdle(m.a, m.b)
	for i, want := range []int{1, 1, 0} {
		assert.Equal(t, want, len(m.Calls(protocol.ID(sent[i].ID()))))
	}
}

func TestSidecarsThatReturnAfterTheDeadlineEndAndRecordEverything(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{offers: oneAtATime}, func(t *testing.T, m *pairMesh) {
		m.awaitSuccess(m.ask("echo"))
		const seconds = 6
		starts := map[protocol.ID]int{}
		for _, capabilityID := range []string{"work", "redo", "single"} {
			starts[m.askWithin(seconds, capabilityID)] = 1
			call := m.NextCall()
			if capabilityID == "single" {
				m.Detach(call)
			}
		}
		starts[m.b.AwaitTask(m.askWithin(seconds, "single"), agentapi.TaskQueued)] = 0
		m.b.Kill()
		starts[m.askWithin(seconds, "work")] = 0
		m.a.Kill()
		// The delegate rounds the time that is left up.
		time.Sleep((seconds + 1) * time.Second)
		m.b.Start()
		m.a.Start()
		for id, want := range starts {
			m.awaitEnd(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded, want)
		}
		m.AwaitIdle(m.a, m.b)
		for id, want := range starts {
			assert.Len(t, m.Calls(id), want, "the agent was called after the deadline")
		}
	})
}

func TestInterruptedWorkIsNotStartedAgain(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(_ *testing.T, m *pairMesh) {
		broken := m.hold("work")
		broken.Disconnect()
		m.awaitEnd(broken.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)

		killed := m.hold("work")
		m.b.Restart()
		m.awaitEnd(killed.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	})
}

func TestIdempotentWorkGetsThreeAttempts(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{}, func(t *testing.T, m *pairMesh) {
		first := m.hold("redo")
		first.Disconnect()
		assert.Equal(t, 2, m.NextCall().Attempt)
		m.b.Restart()
		third := m.NextCall()
		_, err := first.At(m.b).Result(t.Context(), first.Success())
		meshtest.RequireError(t, err, protocol.CodeTaskEnded, "attempt")
		third.Succeed()
		assert.Equal(t, `{"attempt":3}`,
			string(m.awaitEnd(first.DelegationID, protocol.StatusSuccess, "", 3).Result.Data))

		hopeless := m.ask("redo")
		for range 3 {
			m.NextCall().Disconnect()
		}
		m.awaitEnd(hopeless, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 3)
	})
}

func TestQueuedAndDetachedTasksCarryOnAfterACrash(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{offers: oneAtATime}, func(t *testing.T, m *pairMesh) {
		detached := m.Detach(m.hold("single"))
		queued := m.b.AwaitTask(m.ask("single"), agentapi.TaskQueued)
		m.b.Restart()
		m.PostSuccess(detached, m.b)
		m.NextCall().Succeed()
		m.awaitSuccess(detached.DelegationID, queued)
	})
}

func TestConcurrencyCountsDetachedTasksAndTheQueueIsBounded(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"},
			{
				ID:     "b",
				Config: "shutdown_grace: 100ms",
				Capabilities: meshtest.Capability("work", "max_concurrency: 2",
					"max_queue: 2") + meshtest.Capability("echo"),
			},
		}})
		a, job := m.Client("a"), meshtest.RequestTo("b", "work")
		detached, calling := m.Hold(a, job), m.Hold(a, job)
		m.Detach(detached)
		queue := func() protocol.ID {
			return m.Node("b").AwaitTask(m.Begin(a, job).DelegationID, agentapi.TaskQueued)
		}
		third, fourth := queue(), queue()

		keyed := localclient.Options{IdempotencyKey: "fifth", Wait: meshtest.Patience}
		shed, err := a.Delegate(t.Context(), job, keyed)
		require.NoError(t, err)
		shed = m.AwaitEnd(a, shed.DelegationID, protocol.StatusRejected, protocol.CodeOverloaded)
		assert.Contains(t, shed.Error.Message, "max_queue")
		assert.True(t, shed.Error.Retryable)
		assert.Zero(t, m.AwaitRecord(shed.DelegationID).Tokens)
		m.RequireSucceeds(a, meshtest.RequestTo("b", "echo"))

		// After a kill, a shared store would count the tasks as another replica's until its lease lapsed.
		m.Node("b").Stop()
		m.Node("b").Start()
		m.AwaitEnd(a, calling.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
		m.AwaitCall(third, 1)
		m.RequireSucceeds(a, meshtest.RequestTo("b", "echo"))
		assert.Equal(t, agentapi.TaskQueued, m.Node("b").Task(fourth).State,
			"the 202 task keeps its place across a restart")

		m.AssertStatus(http.StatusOK, detached.Client, "POST /v1/task/result", `{"data":{}}`)
		m.AwaitCall(fourth, 1)
		keyed.Wait = 0
		retried, err := a.Delegate(t.Context(), job, keyed)
		require.NoError(t, err)
		require.NotEqual(t, shed.DelegationID, retried.DelegationID, "a retryable rejection frees its key")
		m.Node("b").AwaitTask(retried.DelegationID, agentapi.TaskQueued)
	})
}

// A signature lasts 300 s, so a retry that comes minutes later succeeds only if each try is signed anew.
func TestALaterRetryIsSignedAnewAndHonoursRetryAfter(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := startPair(t, pairSpec{Spec: meshtest.Spec{Apps: []meshtest.App{p.App()}}})
	var tries atomic.Int64
	p.On(testpeer.Result, func(testpeer.Message) testpeer.Reply {
		if tries.Add(1) == 1 {
			return testpeer.Reply{Status: http.StatusInternalServerError, Header: http.Header{"Retry-After": {"3"}}}
		}
		return testpeer.Reply{Status: http.StatusOK}
	})
	message := p.NewDelegate("b", "echo", `{"input":{}}`)
	p.Allow(m.Governance, message)
	require.Equal(t, http.StatusAccepted, p.Post(m.b, testpeer.Delegate, message).Status)
	m.AwaitIdle(m.a, m.b)

	got := p.Received(testpeer.Result, message.ID())
	require.Len(t, got, 2)
	assert.Equal(t, got[0].Body, got[1].Body)
	var signed [2]time.Time
	for i := range signed {
		require.NoError(t, signed[i].UnmarshalText([]byte(got[i].Timestamp)))
	}
	// A timestamp may leave out the fraction of its second.
	assert.GreaterOrEqual(t, signed[1].Sub(signed[0]), 2*time.Second)
}

// The sender's address changes if each replica has its own public_url, or if a restart changes it.
func TestAResendFromANewAddressIsTheSameDelegation(t *testing.T) {
	t.Parallel()
	m := newPair(t, pairSpec{})
	m.Edit("b.yaml", "{app_id: a,", fmt.Sprintf("{app_id: a, callback_urls: [%q],", m.a.URL+protocol.PathResult))
	m.Start()
	m.Proxies["b"].SetPlan(faultproxy.Always(protocol.PathDelegate, faultproxy.Fault{Kind: faultproxy.DropAnswer}))
	call := m.hold("work")
	m.a.Kill()
	m.Proxies["b"].SetPlan(nil)
	m.a.Env = []string{"IMDP_PUBLIC_URL=" + m.a.URL}
	m.a.Start()
	m.AwaitIdle(m.a)
	call.Succeed()
	m.awaitSuccess(call.DelegationID)
}
