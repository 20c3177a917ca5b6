package e2e

import (
	"fmt"
	"net/http"
	"sync"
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

// onEachStore runs a test, beside the others, on a started rig for each database.
func onEachStore(t *testing.T, spec rigSpec, test func(*testing.T, *rig)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		spec.NewStore = newStore
		test(t, startRig(t, spec))
	})
}

var singleFile = meshtest.Capability("single", "max_concurrency: 1", "max_queue: 1")

func TestAResultOutlivesRefusedCallbacksAndACrash(t *testing.T) {
	onEachStore(t, rigSpec{}, func(_ *testing.T, r *rig) {
		lift := r.block("a", protocol.PathResult)
		id := r.ask("echo")
		r.awaitRequests("a", protocol.PathResult, 2)
		r.b.Kill()
		r.b.Start()
		r.awaitRequests("a", protocol.PathResult, 3)
		r.b.Kill()
		lift()
		r.b.Start()
		r.succeedsOnce(id)
		r.awaitRest()
	})
}

func TestAStoredResultThatNeverLeftIsSentAfterACrash(t *testing.T) {
	onEachStore(t, rigSpec{}, func(_ *testing.T, r *rig) {
		// The first try never returns, so the store holds only what the end of the task wrote.
		r.proxies["a"].SetPlan(faultproxy.Script(protocol.PathResult, faultproxy.Fault{Kind: faultproxy.Hang}))
		id := r.ask("echo")
		r.awaitRequests("a", protocol.PathResult, 1)
		r.b.Kill()
		r.b.Start()
		r.succeedsOnce(id)
	})
}

func TestEachKindOfOwedMessageIsSentAfterACrash(t *testing.T) {
	onEachStore(t, rigSpec{}, func(t *testing.T, r *rig) {
		cancelled, recorded := r.hold("work"), r.hold("work")
		liftPeer := r.block("b", "")
		delegated := r.ask("echo")
		r.awaitRequests("b", protocol.PathDelegate, 3)
		liftGovernance := r.block(protocol.GovernanceID, "")
		requested := r.ask("echo")
		recorded.finish()
		r.a.Await(recorded.DelegationID)
		_, err := r.a.Cancel(t.Context(), cancelled.DelegationID)
		require.NoError(t, err)

		r.a.Kill()
		r.Governance.Kill()
		liftPeer()
		liftGovernance()
		r.a.Start()
		r.Governance.Start()
		arrives(t, "the CANCEL", cancelled.aborted)
		assert.True(t, time.Now().Before(cancelled.Deadline), "the deadline, and not a CANCEL, stopped the agent")
		r.ends(cancelled.DelegationID, protocol.StatusFailed, protocol.CodeCancelled, 1)
		r.succeedsOnce(requested, delegated, recorded.DelegationID)
		r.awaitRest()
	})
}

func TestADelegateWhoseAcceptanceWasLostRunsOnce(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	r := startRig(t, rigSpec{offers: singleFile, Spec: meshtest.Spec{Apps: []meshtest.App{p.App()}}})

	r.proxies["b"].SetPlan(faultproxy.Script(
		protocol.PathDelegate,
		faultproxy.Fault{
			Kind: faultproxy.DropAnswer,
		},
		faultproxy.Fault{Kind: faultproxy.CutAnswer},
		faultproxy.Fault{Kind: faultproxy.Duplicate},
	))
	call := r.hold("work")
	r.awaitRequests("b", protocol.PathDelegate, 3)
	meshtest.Eventually(t, "the copy has arrived", r.proxies["b"].Idle)
	call.finish()
	r.succeedsOnce(call.DelegationID)

	// The queue fills before the repeat comes.
	var sent []testpeer.Object
	for _, want := range []int{http.StatusAccepted, http.StatusAccepted, http.StatusTooManyRequests} {
		message := p.NewDelegate("b", "single", `{"input":{}}`)
		p.Allow(r.Governance, message)
		require.Equal(t, want, p.Post(r.b, testpeer.Delegate, message).Status)
		sent = append(sent, message)
	}
	for _, message := range sent[:2] {
		assert.Equal(
			t,
			http.StatusAccepted,
			p.Post(r.b, testpeer.Delegate, message.With("timeout_seconds", 100)).Status,
		)
	}
	for _, message := range sent[:2] {
		r.nextCall().finish()
		assert.Equal(t, "SUCCESS", p.Await(testpeer.Result, message.ID()).JSON().Text("status"))
		assert.Equal(t, http.StatusAccepted, p.Post(r.b, testpeer.Delegate, message).Status)
	}
	r.awaitRest()
	for i, want := range []int{1, 1, 0} {
		assert.Equal(t, want, r.started(protocol.ID(sent[i].ID())))
	}
}

func TestSidecarsThatReturnAfterTheDeadlineEndAndRecordEverything(t *testing.T) {
	onEachStore(t, rigSpec{offers: singleFile}, func(t *testing.T, r *rig) {
		r.succeedsOnce(r.ask("echo"))
		const seconds = 6
		starts := map[protocol.ID]int{}
		for _, capabilityID := range []string{"work", "redo", "single"} {
			starts[r.askWithin(seconds, capabilityID)] = 1
			if call := r.nextCall(); capabilityID == "single" {
				r.detach(call)
			}
		}
		starts[r.awaitTask(r.askWithin(seconds, "single"), agentapi.TaskQueued)] = 0
		r.b.Kill()
		starts[r.askWithin(seconds, "work")] = 0
		r.a.Kill()
		// The delegate rounds the time that is left up.
		time.Sleep((seconds + 1) * time.Second)
		r.b.Start()
		r.a.Start()
		for id, want := range starts {
			r.ends(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded, want)
		}
		r.awaitRest()
		assert.Empty(t, r.calls, "the agent was called after the deadline")
	})
}

func TestInterruptedWorkIsNotStartedAgain(t *testing.T) {
	onEachStore(t, rigSpec{}, func(_ *testing.T, r *rig) {
		broken := r.hold("work")
		broken.breakOff()
		r.ends(broken.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)

		killed := r.hold("work")
		r.b.Kill()
		r.b.Start()
		r.ends(killed.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	})
}

func TestIdempotentWorkGetsThreeAttempts(t *testing.T) {
	onEachStore(t, rigSpec{}, func(t *testing.T, r *rig) {
		first := r.hold("redo")
		first.breakOff()
		assert.Equal(t, 2, r.nextCall().Attempt)
		r.b.Kill()
		r.b.Start()
		third := r.nextCall()
		_, err := first.via(r.b).Result(t.Context(), first.answer())
		refusedWith(t, err, protocol.CodeTaskEnded, "attempt")
		third.finish()
		assert.Equal(t, attemptData(3), string(r.ends(first.DelegationID, protocol.StatusSuccess, "", 3).Result.Data))

		hopeless := r.ask("redo")
		for range 3 {
			r.nextCall().breakOff()
		}
		r.ends(hopeless, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 3)
	})
}

func TestQueuedAndDetachedTasksCarryOnAfterACrash(t *testing.T) {
	onEachStore(t, rigSpec{offers: singleFile}, func(_ *testing.T, r *rig) {
		detached := r.detach(r.hold("single"))
		queued := r.awaitTask(r.ask("single"), agentapi.TaskQueued)
		r.b.Kill()
		r.b.Start()
		r.post(detached, r.b)
		r.nextCall().finish()
		r.succeedsOnce(detached.DelegationID, queued)
	})
}

func TestAProxyMayStripAPathPrefix(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{prefix: "/mesh/v7"})
	r.succeedsOnce(r.ask("echo"))
	assert.Equal(t, 1, r.proxies["a"].Requests(protocol.PathResult))
}

// A signature lasts 300 s, so a retry that comes minutes later succeeds only if each try is signed anew.
func TestALaterRetryIsSignedAnewAndHonoursRetryAfter(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	r := startRig(t, rigSpec{Spec: meshtest.Spec{Apps: []meshtest.App{p.App()}}})
	var tries atomic.Int64
	p.On(testpeer.Result, func(testpeer.Message) testpeer.Reply {
		if tries.Add(1) == 1 {
			return testpeer.Reply{Status: http.StatusInternalServerError, Header: http.Header{"Retry-After": {"3"}}}
		}
		return testpeer.Reply{Status: http.StatusOK}
	})
	message := p.NewDelegate("b", "echo", `{"input":{}}`)
	p.Allow(r.Governance, message)
	require.Equal(t, http.StatusAccepted, p.Post(r.b, testpeer.Delegate, message).Status)
	r.awaitRest()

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

func TestReadsAndSweepsNeverLockOutConcurrentDelegations(t *testing.T) {
	onEachStore(
		t,
		rigSpec{bConfig: "retention: 1s", Spec: meshtest.Spec{Governance: "retention: 1s"}},
		func(t *testing.T, r *rig) {
			var busy atomic.Bool
			var reading, calling sync.WaitGroup
			busy.Store(true)
			for n, paths := range map[*meshtest.Node][]string{
				r.a: {"/v1/delegations?limit=200", "/metrics"}, r.b: {"/v1/tasks?limit=200", "/metrics"}, r.Governance: {"/v1/audit?limit=200", "/v1/usage"},
			} {
				reading.Go(func() {
					for i := 0; busy.Load(); i++ {
						if response, err := n.Do(
							t.Context(),
							http.MethodGet,
							paths[i%2],
							nil,
							nil,
						); assert.NoError(
							t,
							err,
						) {
							response.Body.Close()
						}
						time.Sleep(5 * time.Millisecond)
					}
				})
			}
			// Two rounds, so that the second runs while the first is swept.
			for _, round := range []int{40, 200} {
				for i := range round {
					calling.Go(func() {
						d, err := r.a.Delegate(
							t.Context(),
							meshtest.Request("echo", fmt.Sprint(i)),
							localclient.Options{Wait: meshtest.Patience},
						)
						if assert.NoError(t, err) && assert.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error) {
							assert.Equal(t, fmt.Sprintf(`{"input":%d}`, i), string(d.Result.Data))
						}
					})
				}
				calling.Wait()
				meshtest.Eventually(t, "a sweep has begun", func() bool { return len(r.b.Tasks()) < round })
			}
			busy.Store(false)
			reading.Wait()
			for _, n := range []*meshtest.Node{r.a, r.b, r.Governance} {
				assert.NotRegexp(t, `locked|BUSY|"level":"error"`, n.Log())
			}
		},
	)
}

// As when replicas each have a public_url of their own, or a restart moves it.
func TestAResendFromANewAddressIsTheSameDelegation(t *testing.T) {
	t.Parallel()
	r := newRig(t, rigSpec{})
	r.Edit("b.yaml", "{app_id: a,", fmt.Sprintf("{app_id: a, callback_urls: [%q],", r.a.URL+protocol.PathResult))
	r.Start()
	r.proxies["b"].SetPlan(faultproxy.Always(protocol.PathDelegate, faultproxy.Fault{Kind: faultproxy.DropAnswer}))
	call := r.hold("work")
	r.a.Kill()
	r.proxies["b"].SetPlan(nil)
	r.a.Env = []string{"IMDP_PUBLIC_URL=" + r.a.URL}
	r.a.Start()
	meshtest.Eventually(t, "the resend is answered", func() bool { return len(r.a.Backlog()) == 0 })
	call.finish()
	r.succeedsOnce(call.DelegationID)
}
