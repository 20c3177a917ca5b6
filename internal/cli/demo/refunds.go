package demo

import (
	"context"
	"embed"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
)

// The parties that the demo adds to the mesh of compose.yaml.
const (
	triage       = "triage"
	refunds      = "refunds"
	refundsAgent = "refunds-agent"
	financeLead  = "finance-lead"
)

// refundFiles holds the files of triage and refunds. Its governance.yaml and policy.yaml are appended to those of the
// example mesh, and so continue the lists `apps` and `originators`.
//
//go:embed refunds/*.yaml
var refundFiles embed.FS

var refundKeys = keyHolders{
	tokens: map[string][]string{
		tokenOf(triage):       {triage},
		tokenOf(refunds):      {refunds},
		tokenOf(refundsAgent): {refunds, refundsAgent},
		tokenOf(financeLead):  {governance, financeLead},
	},
	publicKeys: map[string][]string{governance: {triage, refunds}, triage: {governance}, refunds: {governance}},
}

func refundRequest(amount int64) *agentapi.Request {
	return &agentapi.Request{
		CapabilityID: "refund",
		Context:      fmt.Appendf(nil, `{"refund":{"order_id":"A-1042","amount":%d}}`, amount),
	}
}

// showRefunds asks for a refund that is allowed, one that is denied, and one that waits until an operator approves it.
func showRefunds(ctx context.Context, m *mesh, s screen) error {
	s.heading("Three refunds, between two more apps", "conditions and approvals")
	s.line("  triage may ask for refunds of up to 10,000. Over 500, someone in finance must agree.")
	show := func(amount int64, colour style, verdict, detail string) {
		s.line("  %6s  %s %s", humanize.Comma(amount), s.paint(colour, fmt.Sprintf("%-9s", verdict)), detail)
	}
	const small, large, middling = 120, 25_000, 900

	d, err := delegatorAt(ctx, m.local[triage])(refundRequest(small))
	if err := expectRefund(d, err, small, protocol.StatusSuccess); err != nil {
		return err
	}
	show(small, green, "allowed", "the agent ran: "+ending(d))

	d, err = delegatorAt(ctx, m.local[triage])(refundRequest(large))
	if err := expectRefund(d, err, large, protocol.StatusRejected); err != nil {
		return err
	}
	show(large, red, "denied", d.Error.Message)

	approval, err := askForApproval(ctx, m, refundRequest(middling))
	if err != nil {
		return fmt.Errorf("the refund of %d did not wait for approval: %w", middling, err)
	}
	show(middling, yellow, "waits", fmt.Sprintf("for %s, who are shown the facts %s", approval.By, approval.Facts))
	start := time.Now()
	_, err = localclient.Post[decision.Approval](ctx, m.local[financeLead],
		govapi.PathApprovals+"/"+approval.ID+"/approve", nil)
	if err == nil {
		d, err = m.local[triage].Get(ctx, approval.DelegationID, stepTimeout)
	}
	if err := expectRefund(d, err, middling, protocol.StatusSuccess); err != nil {
		return err
	}
	show(middling, green, "approved", fmt.Sprintf("by %s, and then the agent ran: %s after %d ms",
		financeLead, ending(d), time.Since(start).Milliseconds()))
	return nil
}

func expectRefund(d *agentapi.Delegation, err error, amount int64, want protocol.Status) error {
	if err == nil && d.Status != want {
		return fmt.Errorf("the refund of %d ended %s, and not %s", amount, ending(d), want)
	}
	return err
}

// askForApproval makes a delegation, and returns its approval as the operator sees it.
func askForApproval(ctx context.Context, m *mesh, request *agentapi.Request) (*decision.Approval, error) {
	d, err := m.local[triage].Delegate(ctx, request, localclient.Options{})
	for err == nil && d.Approval == nil && !d.Status.Ended() {
		d, err = m.local[triage].Get(ctx, d.DelegationID, 20*time.Millisecond)
	}
	if err != nil {
		return nil, err
	}
	if d.Status.Ended() {
		return nil, fmt.Errorf("it ended %s", ending(d))
	}
	return localclient.Get[decision.Approval](ctx, m.local[financeLead], govapi.PathApprovals+"/"+d.Approval.ID)
}
