package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// In approvalPolicy a refund over 500 needs approval, and nobody has time to approve `hurried`.
const approvalPolicy = `
originators:
  - app_id: "*"
    may_delegate:
      - {id: refunds, to: b, capabilities: [refund], context_types: [input],
         approval: {when: facts.amount > 500, by: [finance], expires: 4h}}
      - {id: hurried, to: b, capabilities: [hurried], context_types: [input], approval: {by: [finance], expires: 1s}}
`

func approvalSpec(more ...meshtest.App) meshtest.Spec {
	b := refundApp("b")
	b.Capabilities += meshtest.Capability("hurried")
	return meshtest.Spec{Policy: approvalPolicy, Approver: true, Apps: append([]meshtest.App{{ID: "a"}, b}, more...)}
}

func largeRefund() *agentapi.Request { return refundOf("b", "900") }

func TestWorkWaitsForApproval(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := meshtest.Start(t, approvalSpec(p.App()))
	a, b := m.Node("a"), m.Node("b")
	cli := &cliMesh{m}
	const context = `{"input": {"amount": 900}}`
	imdp := func(t *testing.T, exit int, line string) string {
		stdout, stderr := cli.command(t, context, line).expect(exit)
		return stdout + stderr
	}
	asApprover := func(t *testing.T, line string) string {
		stdout, _ := cli.command(t, "", line).as(m.Governance.WithToken(meshtest.ApproverToken)).expect(0)
		return stdout
	}
	assertNeverSent := func(t *testing.T, m *meshtest.Mesh, d *agentapi.Delegation) {
		m.AwaitRecord(d.DelegationID)
		assert.Nil(t, b.Task(d.DelegationID))
		assert.NotContains(t, asApprover(t, "approvals"), d.Approval.ID)
	}

	m.Run(t, "approved, with kill -9 of every party before and after", func(t *testing.T, m *meshtest.Mesh) {
		assert.Contains(t, imdp(t, 7, "delegate refund --context - --dry-run"), "would wait for approval by finance")
		waiter := cli.command(t, context, "delegate refund --context -")
		require.NoError(t, waiter.Start())
		meshtest.Eventually(t, "the command says that it waits", func() bool {
			return strings.Contains(filetest.Read(t, waiter.err), "waiting for approval by finance")
		})
		d := meshtest.Read[agentapi.DelegationPage](m, a.Client, "/v1/delegations").Delegations[0]
		id := string(d.DelegationID)
		// The sender must not find governance down, because it would then show that in place of the approval.
		a.Kill()
		for _, n := range []*meshtest.Node{m.Governance, b, a} {
			n.Restart()
		}
		assert.Contains(t, imdp(t, 0, "list"), "waiting for approval by finance")
		assert.Contains(t, imdp(t, 7, "get "+id), d.Approval.ID+", which expires at ")
		assert.Contains(t, imdp(t, 0, "explain "+id), "`imdp approvals "+d.Approval.ID+"`")
		assert.Regexp(t, `(?s)PENDING, waiting for approval.*by finance`, asApprover(t, "explain "+id))
		assert.Contains(t, a.Scrape(), "imdp_delegations_awaiting_approval 1\n")
		assert.Empty(t, a.Backlog())
		assert.Nil(t, b.Task(d.DelegationID))

		a.Kill()
		asApprover(t, "approve "+d.Approval.ID)
		m.Governance.Restart()
		a.Start()
		call := m.AwaitCall(d.DelegationID, 1)
		assert.JSONEq(t, context, string(call.Context))
		call.Reply(`{"data": "refunded"}`)
		stdout, _ := waiter.expect(0)
		assert.Contains(t, stdout, "refunded")
		assert.Len(t, m.Calls(d.DelegationID), 1)
	})
	m.Run(t, "denied", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(a.Client, largeRefund())
		asApprover(t, "deny "+d.Approval.ID+" --reason fraud")
		assert.Regexp(t, `denied by +approver: fraud`, asApprover(t, "explain "+string(d.DelegationID)))
		assert.Contains(t, imdp(t, 5, "get --wait "+string(d.DelegationID)), "GOVERNANCE_DENIED/APPROVAL_DENIED")
		assertNeverSent(t, m, d)
	})
	m.Run(t, "expired", func(t *testing.T, m *meshtest.Mesh) {
		d := m.RequireRejected(a.Client, meshtest.RequestTo("b", "hurried"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonApprovalExpired, d.Error.ReasonCode)
	})
	m.Run(t, "cancelled", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(a.Client, largeRefund())
		imdp(t, 0, "cancel "+string(d.DelegationID))
		assertNeverSent(t, m, d)
		assert.Len(t, m.AuditEntries(d.DelegationID, audit.EventApproval), 2, "asked and withdrawn")
	})
	m.Run(t, "stopped by governance", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(a.Client, largeRefund())
		cancelAtGovernance(m, d.DelegationID)
		m.AwaitEnd(a.Client, d.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
		assertNeverSent(t, m, d)
	})
	m.Run(t, "a sender changes one byte of an approved context", func(t *testing.T, m *meshtest.Mesh) {
		const shown, changed = `{"input":{"amount":900,"to":"1"}}`, `{"input":{"amount":900,"to":"2"}}`
		offer := meshtest.Read[agentapi.Capabilities](m, a.Client, "/v1/capabilities").Capabilities[0]
		require.Equal(t, "refund", offer.ID)
		// approve has `shown` approved, and returns a DELEGATE with the given context under that approval.
		approve := func(sent string) testpeer.Object {
			msg := p.NewDelegate("b", "refund", sent)
			request := testpeer.RequestFor(msg).With("can_wait", true).With("facts", testpeer.Object{"amount": 900}).
				With("context_sha256", protocol.Raw(shown).SHA256()).With("inputs_sha256", offer.InputsSHA256)
			m.Governance.Approve(p.Post(m.Governance, testpeer.Request, request).JSON().Text("approval.id"))
			conflict := request.With("context_sha256", protocol.Raw(changed).SHA256())
			assert.Equal(t, http.StatusConflict, p.Post(m.Governance, testpeer.Request, conflict).Status)
			require.Equal(t, "ALLOW", p.Post(m.Governance, testpeer.Request, request).JSON().Text("decision"))
			return msg
		}
		refusal := assertReceiverRefuses(t, m, p, approve(changed), protocol.CodeGovernanceDenied)
		assert.Contains(t, refusal.Text("error.message"), "context_sha256")
		assert.Equal(t, http.StatusAccepted, p.Post(b, testpeer.Delegate, approve(shown)).Status)
	})
	m.Run(t, "the manifest changes during the wait", func(t *testing.T, m *meshtest.Mesh) {
		d := m.BeginAndAwaitApproval(a.Client, largeRefund())
		m.Edit("b.manifest.yaml", "amount: /input/amount", "amount: /input/amount, to: /input/to")
		b.Reload()
		m.Governance.Approve(d.Approval.ID)
		refused := m.AwaitEnd(a.Client, d.DelegationID, protocol.StatusRejected, protocol.CodeGovernanceDenied)
		assert.Contains(t, refused.Error.Message, "ask for a new approval")
		again := m.BeginAndAwaitApproval(a.Client, largeRefund())
		m.Governance.Approve(again.Approval.ID)
		m.Finish(a.Client, m.AwaitCall(again.DelegationID, 1), `{"data": 1}`)
	})
}
