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
	checkOutages(t, func(t *testing.T, victim string) (*pairMesh, storeOutage) {
		server, m := dbtest.StartPostgres(t), newPair(t, outageSpec)
		m.Node(victim).Env = []string{"IMDP_STORE=" + server.NewDatabase(t)}
		m.Start()
		return m, func(*meshtest.Node) func() {
			server.Crash(t)
			return func() { server.Start(t) }
		}
	})
}

func newPostgresPair(t *testing.T, spec pairSpec) *pairMesh {
	spec.NewStore = postgresStores(t)
	return newPair(t, spec)
}

// startReplica starts a replica, which gets no messages until it is a target of the party's proxy.
func startReplica(n *meshtest.Node) *meshtest.Node {
	replica := n.Replica()
	replica.Start()
	return replica
}

func TestAnyReplicaTakesAnyCall(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{
		Spec: meshtest.Spec{
			Apps: []meshtest.App{
				{ID: "c", Capabilities: meshtest.Capability("leaf"), Agent: meshtest.Agent(meshtest.Echo)},
			},
		},
	})
	m.Start()
	a2, b2 := startReplica(m.a), startReplica(m.b)
	// The first replicas begin the work. All later messages go to the second replicas.
	finished, cancelled := m.hold("work"), m.hold("work")
	m.Detach(finished)
	m.Proxies["a"].SetTargets(a2.URL)
	m.Proxies["b"].SetTargets(b2.URL)

	progress, ends := make(chan string, 16), make(chan *agentapi.Delegation, 4)
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	for _, n := range []*meshtest.Node{m.a, a2} {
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
	require.NoError(t, finished.At(b2).Progress(t.Context(), agentapi.Progress{Message: "halfway"}))
	for range 2 {
		assert.Equal(t, "halfway", meshtest.Receive(t, "progress on both streams", progress))
	}

	keyed := localclient.Options{IdempotencyKey: "once", Wait: meshtest.Patience}
	child, err := finished.At(b2).Delegate(t.Context(), meshtest.Request("leaf", `{}`), keyed)
	require.NoError(t, err)
	assert.Equal(t, protocol.StatusSuccess, child.Status)
	again, err := finished.At(m.b).Delegate(t.Context(), meshtest.Request("leaf", `{}`), keyed)
	require.NoError(t, err)
	assert.Equal(t, child.DelegationID, again.DelegationID)

	m.PostSuccess(finished, b2)
	for range 4 {
		d := meshtest.Receive(t, "the end of each wait and stream", ends)
		require.NotNil(t, d)
		assert.Equal(t, protocol.StatusSuccess, d.Status)
		assert.Len(t, d.SubDelegations, 1)
	}

	_, err = a2.Cancel(t.Context(), cancelled.DelegationID)
	require.NoError(t, err)
	m.AwaitAbort(cancelled)
	m.awaitEnd(cancelled.DelegationID, protocol.StatusFailed, protocol.CodeCancelled, 1)
	m.AwaitIdle(m.a, m.b)
}

func TestADeadReplicasWorkIsTakenOver(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{})
	m.Start()
	a2, b2, governance2 := startReplica(m.a), startReplica(m.b), startReplica(m.Governance)
	once, again, detached := m.hold("work"), m.hold("redo"), m.Detach(m.hold("work"))
	hang := faultproxy.Fault{Kind: faultproxy.Hang}
	m.Proxies["a"].SetPlan(faultproxy.Script(protocol.PathResult, hang))
	unreturned := m.ask("echo")
	m.AwaitRequests("a", protocol.PathResult, 1)
	m.Proxies["b"].SetPlan(faultproxy.Script(protocol.PathDelegate, hang))
	sent := m.Proxies["b"].Requests(protocol.PathDelegate)
	unsent := m.ask("echo")
	m.AwaitRequests("b", protocol.PathDelegate, sent+1)

	for first, second := range map[**meshtest.Node]*meshtest.Node{&m.a: a2, &m.b: b2, &m.Governance: governance2} {
		m.Proxies[second.ID].SetTargets(second.URL)
		(*first).Kill()
		*first = second
	}
	m.awaitEnd(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	m.NextCall().Succeed()
	m.awaitEnd(again.DelegationID, protocol.StatusSuccess, "", 2)
	m.PostSuccess(detached, b2)
	m.awaitSuccess(detached.DelegationID, unreturned, unsent)
	m.AwaitIdle(m.a, m.b)
}

func TestAPausedReplicaThatWakesCannotWrite(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{})
	m.Start()
	paused, b2 := m.b, startReplica(m.b)
	once, answered, broken := m.hold("work"), m.hold("redo"), m.hold("redo")
	paused.Signal(syscall.SIGSTOP)
	m.Proxies["b"].SetTargets(b2.URL)
	second := []*meshtest.Call{m.NextCall(), m.NextCall()}
	m.awaitEnd(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)

	// These wait in the paused replica's sockets: two answers that it will try to store, and a broken call that it
	// will try to queue again.
	once.Succeed()
	answered.Succeed()
	broken.Disconnect()
	for _, call := range []*meshtest.Call{once, answered, broken} {
		meshtest.Receive(t, "the agent to be done", call.Request.Context().Done())
	}
	paused.Signal(syscall.SIGCONT)
	paused.AwaitLog("lease lapsed")
	m.Proxies["b"].SetTargets(paused.URL)
	m.awaitSuccess(m.ask("echo"))

	for _, call := range second {
		call.Succeed()
		assert.Equal(t, `{"attempt":2}`,
			string(m.awaitEnd(call.DelegationID, protocol.StatusSuccess, "", 2).Result.Data))
	}
	m.awaitEnd(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
	m.AwaitIdle(m.a, m.b)
}

func TestReplicasThatStartTogetherShareOneStoreAndOneBudget(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{
		Spec: meshtest.Spec{
			Policy: meshtest.AllowAll + "    budget: {tokens: 30, per: 365d, default_max_tokens: 10}\n",
		},
	})
	all := map[string][]*meshtest.Node{}
	for _, n := range []*meshtest.Node{m.Governance, m.a} {
		all[n.ID] = []*meshtest.Node{n, n.Replica(), n.Replica(), n.Replica()}
	}
	for _, replicas := range all {
		for _, n := range replicas {
			n.Launch()
		}
	}
	m.b.Start()
	for id, replicas := range all {
		var targets []string
		for _, n := range replicas {
			n.AwaitReady()
			targets = append(targets, n.URL)
		}
		m.Proxies[id].SetTargets(targets...)
	}

	const asked = 40
	var calling sync.WaitGroup
	for i := range asked {
		calling.Go(func() {
			_, err := m.tryAsk(all["a"][i%4], "b", "work", pairTimeout)
			assert.NoError(t, err)
		})
	}
	calling.Wait()
	meshtest.Eventually(t, "all but three are denied", func() bool {
		page, err := localclient.Get[agentapi.DelegationPage](t.Context(), m.a.Client,
			fmt.Sprint("/v1/delegations?status=REJECTED&limit=", asked))
		require.NoError(t, err)
		return len(page.Delegations) == asked-3
	})
	for range 3 {
		call := m.NextCall()
		call.Succeed()
		m.awaitSuccess(call.DelegationID)
	}
}

func TestACancelAtOneReplicaStopsTheDelegateOfAnother(t *testing.T) {
	t.Parallel()
	m := startSenderMesh(t, postgresStores(t))
	replica := m.a.Replica()
	replica.Start()
	m.cancelDuringRequest(t, replica)
}
