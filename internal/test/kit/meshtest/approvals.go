package meshtest

import (
	"net/http"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
)

// ApproverToken is the token of the operator that Spec.Approver adds.
const ApproverToken = "approver-token-for-tests-only-0123456789"

const approverConfig = "operators: [{name: approver, token: file:keys/approver, roles: [viewer], groups: [finance]}]\n"

// BeginAndAwaitApproval makes a delegation, and returns it once it waits for approval.
func (m *Mesh) BeginAndAwaitApproval(from *localclient.Client, request *agentapi.Request) (d *agentapi.Delegation) {
	m.t.Helper()
	id := m.Begin(from, request).DelegationID
	Eventually(m.t, string(id)+" waits for approval", func() bool {
		d = m.Delegation(from, id)
		require.False(m.t, d.Status.Ended(), "it ended %s: %v", d.Status, d.Error)
		return d.WaitingFor == agentapi.WaitingForApproval
	})
	return d
}

// Approve approves at this replica of governance, as the operator that Spec.Approver adds.
func (n *Node) Approve(approvalID string) {
	n.mesh.t.Helper()
	n.mesh.AssertStatus(http.StatusOK, n.WithToken(ApproverToken), "POST /v1/approvals/"+approvalID+"/approve", `{}`)
}
