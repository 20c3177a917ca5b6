package mcp_test

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestAModelIsToldAtOnceThatWorkWaitsForApproval(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Policy: `originators:
  - app_id: a
    may_delegate: [{to: b, capabilities: [echo], context_types: [input], approval: {by: [finance]}}]`,
		Approver: true,
		Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo")},
	})
	a := m.Client("a")
	overLines := overStdio(t, []string{"IMDP_URL=" + a.URL, "IMDP_TOKEN=" + a.Token}, "mcp")
	for _, transport := range []mcp.Transport{overHTTP(a), overLines} {
		c := connect(t, transport, "")
		o := c.call(t, "echo", `{"input":1,"imdp_options":{"wait_seconds":86400}}`)
		require.Equal(t, protocol.StatusPending, o.Status, o.text)
		assert.False(t, o.isError)
		assert.Contains(t, o.Advice, "waits for approval by finance")
		assert.Contains(t, o.Advice, "imdp_result")
		approval := m.Delegation(a, o.DelegationID).Approval
		assert.Contains(t, o.text, approval.ID)

		m.Governance.Approve(approval.ID)
		assert.Equal(t, protocol.StatusSuccess, c.call(t, "imdp_result", handle(o.DelegationID)).Status)
	}
}
