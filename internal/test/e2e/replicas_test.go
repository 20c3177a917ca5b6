//go:build integration

package e2e

import (
	"fmt"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
)

func TestALostDatabaseAcknowledgesNothingAndHeals(t *testing.T) {
	t.Parallel()
	checkOutages(t, func(t *testing.T, victim string) (*rig, storeOutage) {
		server, r := dbtest.StartPostgres(t), newRig(t, outageSpec)
		r.Node(victim).Env = []string{"IMDP_STORE=" + server.NewDatabase(t)}
		r.Start()
		return r, func(*meshtest.Node) func() {
			server.Crash(t)
			return func() { server.Start(t) }
		}
	})
}

func newPostgresRig(t *testing.T, spec rigSpec) *rig {
	server := dbtest.StartPostgres(t)
	spec.NewStore = func() string { return server.NewDatabase(t) }
	return newRig(t, spec)
}

// startTwin starts a replica, which gets no messages until the party's proxy is told of it.
func startTwin(n *meshtest.Node) *meshtest.Node {
	twin := n.Replica()
	twin.Start()
	return twin
}

func TestAnyReplicaTakesAnyCall(t *testing.T) {
	t.Parallel()
	r := newPostgresRig(
		t,
		rigSpec{
			Spec: meshtest.Spec{
				Apps: []meshtest.App{
					{ID: "c", Capabilities: meshtest.Capability("leaf"), Agent: meshtest.Agent(meshtest.Echo)},
				},
			},
		},
	)
	r.Start()
	a2, b2 := startTwin(r.a), startTwin(r.b)
	// The first replicas make and run everything, and the second get all that follows.
	finished, cancelled := r.hold("work"), r.hold("work")
	r.detach(finished)
	r.proxies["a"].SetTargets(a2.URL)
	r.proxies["b"].SetTargets(b2.URL)

	progress, ends := make(chan string, 16), make(chan *agentapi.Delegation, 4)
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	for _, n := range []*meshtest.Node{r.a, a2} {
		watching.Go(func() {
			d, _ := n.Get(t.Context(), finished.DelegationID, meshtest.Patience)
			ends <- d
		})
		watching.Go(func() {
			d, _ := n.Follow(t.Context(), finished.DelegationID, func(e localclient.Event) {
				if e.Progress != nil {
					progress <- e.Progress.Message
				}
			})
			ends <- d
		})
	}
	require.NoError(t, finished.via(b2).Progress(t.Context(), agentapi.Progress{Message: "halfway"}))
	for range 2 {
		assert.Equal(t, "halfway", arrives(t, "progress on both streams", progress))
	}

	keyed := localclient.Options{IdempotencyKey: "once", Wait: meshtest.Patience}
	child, err := finished.via(b2).Delegate(t.Context(), meshtest.Request("leaf", `{}`), keyed)
	require.NoError(t, err)
	assert.Equal(t, protocol.StatusSuccess, child.Status)
	again, err := finished.via(r.b).Delegate(t.Context(), meshtest.Request("leaf", `{}`), keyed)
	require.NoError(t, err)
	assert.Equal(t, child.DelegationID, again.DelegationID)

	r.post(finished, b2)
	for range 4 {
		d := arrives(t, "the end of each wait and stream", ends)
		require.NotNil(t, d)
		assert.Equal(t, protocol.StatusSuccess, d.Status)
		assert.Len(t, d.SubDelegations, 1)
	}

	_, err = a2.Cancel(t.Context(), cancelled.DelegationID)
	require.NoError(t, err)
	arrives(t, "the first replica to abort its call", cancelled.aborted)
	r.ends(cancelled.DelegationID, protocol.StatusFailed, protocol.CodeCancelled, 1)
	r.awaitRest()
}

func TestADeadReplicasWorkIsTakenOver(t *testing.T) {
	t.Parallel()
	r := newPostgresRig(t, rigSpec{})
	r.Start()
	a2, b2, governance2 := startTwin(r.a), startTwin(r.b), startTwin(r.Governance)
	once, again, detached := r.hold("work"), r.hold("redo"), r.detach(r.hold("work"))
	hang := faultproxy.Fault{Kind: faultproxy.Hang}
	r.proxies["a"].SetPlan(faultproxy.Script(protocol.PathResult, hang))
	unreturned := r.ask("echo")
	r.awaitRequests("a", protocol.PathResult, 1)
	r.proxies["b"].SetPlan(faultproxy.Script(protocol.PathDelegate, hang))
	sent := r.proxies["b"].Requests(protocol.PathDelegate)
	unsent := r.ask("echo")
	r.awaitRequests("b", protocol.PathDelegate, sent+1)

	for first, second := range map[**meshtest.Node]*meshtest.Node{&r.a: a2, &r.b: b2, &r.Governance: governance2} {
		r.proxies[second.ID].SetTargets(second.URL)
		(*first).Kill()
		*first = second
	}
	r.ends(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	r.nextCall().finish()
	r.ends(again.DelegationID, protocol.StatusSuccess, "", 2)
	r.post(detached, b2)
	r.succeedsOnce(detached.DelegationID, unreturned, unsent)
	r.awaitRest()
}

func TestAPausedReplicaThatWakesCannotWrite(t *testing.T) {
	t.Parallel()
	r := newPostgresRig(t, rigSpec{})
	r.Start()
	paused, b2 := r.b, startTwin(r.b)
	once, answered, broken := r.hold("work"), r.hold("redo"), r.hold("redo")
	paused.Signal(syscall.SIGSTOP)
	r.proxies["b"].SetTargets(b2.URL)
	second := []*heldCall{r.nextCall(), r.nextCall()}
	r.ends(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)

	// These wait in its sockets: two answers to store, and a cause to queue a task again.
	once.finish()
	answered.finish()
	broken.breakOff()
	for _, call := range []*heldCall{once, answered, broken} {
		arrives(t, "the agent to be done", call.aborted)
	}
	paused.Signal(syscall.SIGCONT)
	r.awaitLog(paused, "lease lapsed")
	r.proxies["b"].SetTargets(paused.URL)
	r.succeedsOnce(r.ask("echo"))

	for _, call := range second {
		call.finish()
		assert.Equal(t, attemptData(2), string(r.ends(call.DelegationID, protocol.StatusSuccess, "", 2).Result.Data))
	}
	r.ends(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	r.awaitRest()
}

func TestReplicasThatStartTogetherShareOneStoreAndOneBudget(t *testing.T) {
	t.Parallel()
	r := newPostgresRig(
		t,
		rigSpec{
			Spec: meshtest.Spec{
				Policy: meshtest.AllowAll + "    budget: {tokens: 30, per: 24h, default_max_tokens: 10}\n",
			},
		},
	)
	all := map[string][]*meshtest.Node{}
	for _, n := range []*meshtest.Node{r.Governance, r.a} {
		all[n.ID] = []*meshtest.Node{n, n.Replica(), n.Replica(), n.Replica()}
	}
	for _, replicas := range all {
		for _, n := range replicas {
			n.Launch()
		}
	}
	r.b.Start()
	for id, replicas := range all {
		var targets []string
		for _, n := range replicas {
			n.AwaitReady()
			targets = append(targets, n.URL)
		}
		r.proxies[id].SetTargets(targets...)
	}

	const asked = 40
	var calling sync.WaitGroup
	for i := range asked {
		calling.Go(func() {
			_, err := r.try(all["a"][i%4], "b", "work", rigTimeout)
			assert.NoError(t, err)
		})
	}
	calling.Wait()
	meshtest.Eventually(t, "all but three are denied", func() bool {
		page, err := localclient.Get[agentapi.DelegationPage](
			t.Context(),
			r.a.Client,
			fmt.Sprint("/v1/delegations?status=REJECTED&limit=", asked),
		)
		require.NoError(t, err)
		return len(page.Delegations) == asked-3
	})
	for range 3 {
		call := r.nextCall()
		call.finish()
		r.succeedsOnce(call.DelegationID)
	}
}
