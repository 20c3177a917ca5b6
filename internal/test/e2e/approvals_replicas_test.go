//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestApprovalsWorkThroughAnyReplica(t *testing.T) {
	t.Parallel()
	spec := approvalSpec()
	spec.FaultProxies = true
	spec.NewStore = postgresStores(t)
	spec.Env = []string{"IMDP_LEASE=2s"}
	m := meshtest.New(t, spec)
	// A replica of the first release cannot start on a store that this one has migrated.
	old, first, second := m.Node("a"), m.Node("a").Replica(), m.Node("a").Replica()
	old.Binary = meshtest.Released(t)
	// The operator calls the first replica of governance, and the watches are on the other.
	watched := m.Governance.Replica()
	m.Proxies[protocol.GovernanceID].SetTargets(watched.URL)
	m.Proxies["a"].SetTargets(second.URL)
	watched.Start()
	m.Start()
	first.Start()
	second.Start()
	finish := func(t *testing.T, m *meshtest.Mesh, d *agentapi.Delegation) {
		m.Governance.Approve(d.Approval.ID)
		m.Finish(second.Client, m.AwaitCall(d.DelegationID, 1), `{"data": 1}`)
		assert.Len(t, m.Calls(d.DelegationID), 1)
	}

	m.Run(t, "a replica of the first release sends nothing", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(first.Client, largeRefund())
		// A replica that leaves makes every message due. Work that the old replica finishes shows that it has looked.
		first.Stop()
		second.Stop()
		m.Proxies["a"].SetTargets(old.URL)
		m.RequireRejected(old.Client, meshtest.RequestTo("b", "hurried"), protocol.CodeGovernanceDenied)
		m.AwaitIdle(old)
		assert.Equal(t, agentapi.WaitingForGovernance, m.Delegation(old.Client, d.DelegationID).WaitingFor)
		assert.Zero(t, m.Proxies["b"].Requests(protocol.PathDelegate))

		old.Stop()
		m.Proxies["a"].SetTargets(second.URL)
		first.Start()
		second.Start()
		finish(t, m, d)
	})
	m.Run(t, "both replicas of the sender hear", func(t *testing.T, m *meshtest.Mesh) {
		finish(t, m, m.BeginAndAwaitApproval(first.Client, largeRefund()))
	})
	m.Run(t, "the replica that asked is dead", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(first.Client, largeRefund())
		first.Kill()
		finish(t, m, d)
	})
	m.Run(t, "the watch is down", func(t *testing.T, m *meshtest.Mesh) {
		defer m.Block(protocol.GovernanceID, protocol.PathWatch)()
		second.Restart()
		finish(t, m, m.BeginAndAwaitApproval(second.Client, largeRefund()))
	})
}
