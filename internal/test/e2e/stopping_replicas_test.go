//go:build integration

package e2e

import (
	"testing"

	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestGovernanceAbortsTheCallsOfReplicas(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Apps: chainApps, Identities: true, FaultProxies: true, NewStore: postgresStores(t),
	})
	second := map[string]*meshtest.Node{}
	for _, id := range []string{protocol.GovernanceID, "a", "b", "c"} {
		second[id] = startReplica(m.Node(id))
		second[id].AwaitDirectory()
		m.Proxies[id].SetTargets(m.Node(id).URL, second[id].URL)
	}
	// The operator calls the first replica of governance, and the watches move to the second.
	m.Proxies[protocol.GovernanceID].SetTargets(second[protocol.GovernanceID].URL)
	checkStopsAbortChains(t, m)

	m.Run(t, "both replicas of the sender are dead", func(t *testing.T, m *meshtest.Mesh) {
		chain := holdChain(m)
		m.Node("a").Kill()
		second["a"].Kill()
		suspendForTest(t, m, decision.SuspendRequest{App: "a"})
		chain.awaitAborts()
	})
}
