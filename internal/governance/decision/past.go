package decision

import (
	"context"
	"slices"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// Past is a decision on a REQUEST, with all that another policy needs to judge it again.
type Past struct {
	DelegationID protocol.ID    `json:"delegation_id"`
	Request      policy.Request `json:"request"`
	// Outcome is what the policy of the time said. It is nil for a denial that had another cause, such as a budget.
	Outcome *policy.Outcome `json:"outcome,omitzero"`
	// FactsErased says that the request had facts, which were erased with its user.
	FactsErased bool `json:"facts_erased,omitzero"`
	// Incomplete says that the request was not stored whole.
	Incomplete bool `json:"incomplete,omitzero"`
}

// PastPage is a page of decisions, oldest first. It may be empty and still have a next page.
type PastPage struct {
	Decisions []Past `json:"decisions"`
	// Expired counts the decisions of this page's period that only the audit log still shows.
	Expired int64 `json:"expired"`
	// Next is the `after` of the next page, and zero on the last.
	Next int64 `json:"next,omitzero"`
}

// PastDecisions reads the page of decisions that follows the audit entry numbered after.
func (s *Service) PastDecisions(ctx context.Context, f ledger.Filter, after int64) (PastPage, error) {
	stored, err := s.opts.Ledger.Requests(ctx, f, after)
	page := PastPage{Decisions: make([]Past, len(stored.Requests)), Expired: stored.Expired, Next: stored.Next}
	for i, r := range stored.Requests {
		page.Decisions[i] = Past{
			DelegationID: r.Key.ID(),
			Request:      policyRequest(r.Delegation, r.Labels, time.UnixMilli(r.CreatedAt).UTC()),
			Outcome:      pastOutcome(r.Delegation),
			FactsErased:  r.FactsErased(),
			Incomplete:   r.Terms.Needs == nil,
		}
	}
	return page, err
}

// pastOutcome returns what the policy said of d's REQUEST, or nil if something else denied it.
func pastOutcome(d *ledger.Delegation) *policy.Outcome {
	switch {
	case d.Terms.Approval != nil:
		// The rule is left out, because the row has that of the second judgement, which followed the approval.
		return &policy.Outcome{Decision: policy.NeedsApproval, By: d.Terms.Approval.By}
	case d.ReasonCode == protocol.ReasonApprovalRequired:
		return &policy.Outcome{Decision: policy.NeedsApproval, RuleID: d.RuleID}
	case d.Decision == protocol.Allow:
		return &policy.Outcome{Decision: policy.Allowed, RuleID: d.RuleID}
	case slices.Contains(policy.ReasonCodes, d.ReasonCode):
		return &policy.Outcome{Decision: policy.Denied, ReasonCode: d.ReasonCode, RuleID: d.RuleID, Reason: d.Reason}
	}
	return nil
}
