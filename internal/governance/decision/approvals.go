package decision

import (
	"context"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// This file has what operators see of approvals, and how they decide them.

var errNoApproval = protocol.Errorf(protocol.CodeNotFound,
	"there is no such approval, or it is older than `retention`; an approval's id begins with apr-")

// Approval is an approval as one operator sees it.
type Approval struct {
	ID           string               `json:"id"`
	State        ledger.ApprovalState `json:"state"`
	DelegationID protocol.ID          `json:"delegation_id"`
	Originator   string               `json:"originator"`
	// Chain lists the apps from the originator to the delegate.
	Chain         []string       `json:"chain"`
	Delegate      string         `json:"delegate"`
	CapabilityID  string         `json:"capability_id"`
	ContextSHA256 string         `json:"context_sha256"`
	UserID        string         `json:"user_id,omitzero"`
	UserVerified  bool           `json:"user_verified,omitzero"`
	Facts         protocol.Facts `json:"facts,omitzero"`
	// MissingFacts are those that a condition names and the request lacks. They are known only while it waits.
	MissingFacts []string `json:"missing_facts,omitempty"`
	// Erased says that the user and the facts have been erased.
	Erased bool   `json:"erased,omitzero"`
	RuleID string `json:"rule_id"`
	// By is who may decide, and Groups lists every group in it.
	By      policy.Approvers `json:"by"`
	Groups  []string         `json:"groups"`
	AskedAt time.Time        `json:"asked_at"`
	// ExpiresAt and SecondsLeft are zero once it can be neither decided nor used.
	ExpiresAt   time.Time `json:"expires_at,omitzero"`
	SecondsLeft int       `json:"seconds_left"`
	MayDecide   bool      `json:"may_decide"`
	WhyNot      string    `json:"why_not,omitzero"`

	// Operator has decided it, for this Reason.
	Operator  string    `json:"operator,omitzero"`
	Reason    string    `json:"reason,omitzero"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	// UsedAt is the time of the ALLOW. Lapse says why there was none, unless an operator denied it.
	UsedAt time.Time `json:"used_at,omitzero"`
	Lapse  string    `json:"lapse,omitzero"`
}

// ApprovalList is a page of the approvals that wait, oldest first.
type ApprovalList struct {
	Approvals []Approval `json:"approvals"`
	// Next is the `after` of the next page, and zero on the last.
	Next int64 `json:"next,omitzero"`
	// Waiting counts all that wait. Filters do not affect it.
	Waiting int `json:"waiting"`
}

// approvalViewer shows approvals to one operator, under one version of the policy.
type approvalViewer struct {
	who    operator.Operator
	policy *policy.Policy
	labels ledger.Labels
	now    time.Time
}

func (s *Service) newViewer(ctx context.Context, who operator.Operator) (v approvalViewer, err error) {
	v = approvalViewer{who: who, policy: s.Policy(), now: s.opts.Clock()}
	if v.policy.ReadsLabels() {
		v.labels, err = s.opts.Ledger.Labels(ctx)
	}
	return v, err
}

// approvers returns who may decide. While the approval waits, that follows the policy in force, so a group that was
// misspelt or has been replaced can be corrected. If that policy asks for no approval, the first groups stay.
func (v approvalViewer) approvers(d *ledger.Delegation) policy.Approvers {
	if d.Terms.Approval.State == ledger.ApprovalWaiting {
		if needs := v.policy.Judge(new(policyRequest(d, v.labels, v.now))).Approval; needs != nil {
			return needs.By
		}
	}
	return d.Terms.Approval.By
}

// refusal says why the operator cannot decide d's approval, or is nil.
func (v approvalViewer) refusal(d *ledger.Delegation, by policy.Approvers) *protocol.Error {
	a := d.Terms.Approval
	switch {
	case !by.Admits(v.who.Groups):
		return protocol.Errorf(protocol.CodeForbidden,
			"this needs an operator in the group %s, which %s is not", by, v.who.Name)
	case v.who.Is(d.User.UserID):
		return protocol.Errorf(protocol.CodeForbidden,
			"this work is for %s, and nobody decides on work that is done for themselves", v.who.Name)
	case a.State == ledger.ApprovalApproved:
		return protocol.Errorf(protocol.CodeConflict, "%s has already approved this", a.Operator)
	case a.State == ledger.ApprovalDenied:
		return protocol.Errorf(protocol.CodeConflict, "%s has already denied this", a.Operator)
	case a.State == ledger.ApprovalWithdrawn:
		return protocol.Errorf(protocol.CodeConflict, "this approval was withdrawn: %s", a.Lapse)
	case a.State == ledger.ApprovalExpired || d.ExpiresAt <= v.now.UnixMilli():
		return protocol.Errorf(protocol.CodeConflict, "this approval has expired")
	}
	return nil
}

func (v approvalViewer) show(d *ledger.Delegation) Approval {
	a, id, by := d.Terms.Approval, d.Key.ID(), v.approvers(d)
	shown := Approval{
		ID:            a.ID,
		State:         a.State,
		DelegationID:  id,
		Originator:    d.Originator,
		Chain:         append(id.Chain(d.Originator), d.Delegate),
		Delegate:      d.Delegate,
		CapabilityID:  d.CapabilityID,
		ContextSHA256: d.ContextSHA256,
		Facts:         d.Facts,
		UserID:        d.User.UserID,
		UserVerified:  d.Terms.UserVerified,
		Erased:        d.User.Erased(),
		RuleID:        d.RuleID,
		By:            by,
		Groups:        by.Groups(),
		AskedAt:       protocol.FromMillis(d.CreatedAt),
		Operator:      a.Operator,
		Reason:        a.Reason,
		DecidedAt:     protocol.FromMillis(a.DecidedAt),
		UsedAt:        protocol.FromMillis(a.UsedAt),
		Lapse:         a.Lapse,
		MayDecide:     true,
	}
	if d.Waiting() {
		shown.MissingFacts = v.policy.MissingFacts(new(policyRequest(d, v.labels, v.now)))
		shown.ExpiresAt = protocol.FromMillis(d.ExpiresAt)
		shown.SecondsLeft = max(async.Seconds(shown.ExpiresAt.Sub(v.now)), 0)
	}
	if refusal := v.refusal(d, by); refusal != nil {
		shown.MayDecide = false
		shown.WhyNot = refusal.Message
	}
	return shown
}

// Approvals lists the approvals that wait for a person.
func (s *Service) Approvals(ctx context.Context, who operator.Operator, q ledger.ApprovalQuery) (ApprovalList, error) {
	viewer, err := s.newViewer(ctx, who)
	if err != nil {
		return ApprovalList{}, err
	}
	found, err := s.opts.Ledger.Approvals(ctx, q, viewer.now)
	if err != nil {
		return ApprovalList{}, err
	}
	list := ApprovalList{Next: found.Next}
	for _, d := range found.Rows {
		list.Approvals = append(list.Approvals, viewer.show(d))
	}
	list.Waiting, err = s.opts.Ledger.CountApprovals(ctx)
	return list, err
}

// Approval returns an approval in any state.
func (s *Service) Approval(ctx context.Context, who operator.Operator, id string) (Approval, error) {
	d, err := s.findApproval(ctx, id)
	if err != nil {
		return Approval{}, err
	}
	viewer, err := s.newViewer(ctx, who)
	return viewer.show(d), err
}

func (s *Service) findApproval(ctx context.Context, id string) (*ledger.Delegation, error) {
	if !protocol.ValidName(id) {
		return nil, errNoApproval
	}
	d, err := s.opts.Ledger.Approval(ctx, id)
	if d == nil && err == nil {
		return nil, errNoApproval
	}
	return d, err
}

// Approve approves a delegation, which is judged again and allowed when its sender next asks. The sender has the rule's
// `expires` to do so, and at least a minute. If the delegation could not be allowed now, it is denied at once, and the
// answer's Lapse says why. The reason may be empty.
func (s *Service) Approve(ctx context.Context, who operator.Operator, id, reason string) (Approval, error) {
	if fault := optionalReason(reason); fault != nil {
		return Approval{}, fault
	}
	return s.decideApproval(ctx, who, id, ledger.ApprovalApproved, reason)
}

// Deny ends a delegation that waits. The reason goes to the audit log and to other operators, but not to the sender.
func (s *Service) Deny(ctx context.Context, who operator.Operator, id, reason string) (Approval, error) {
	if fault := requireReason(reason); fault != nil {
		return Approval{}, fault
	}
	return s.decideApproval(ctx, who, id, ledger.ApprovalDenied, reason)
}

func (s *Service) decideApproval(
	ctx context.Context, who operator.Operator, id string, state ledger.ApprovalState, reason string,
) (answer Approval, _ error) {
	found, err := s.findApproval(ctx, id)
	if err != nil {
		return answer, err
	}
	err = s.act(func(j *judge) *protocol.Error {
		// It is read again under the lock, which is what makes the first decision the only one.
		d := j.find(found.Key)
		if d == nil || d.Seq != found.Seq {
			return errNoApproval
		}
		viewer := approvalViewer{who: who, policy: j.policy, labels: j.labels(), now: j.Now}
		by := viewer.approvers(d)
		if refusal := viewer.refusal(d, by); refusal != nil {
			return refusal
		}
		a := d.Terms.Approval
		a.By = by
		a.Operator = who.Name
		a.OperatorGroups = who.Groups
		a.Reason = reason
		a.DecidedAt = j.Now.UnixMilli()
		j.AppendAction(j.changeApproval(d, state, audit.OperatorSigner(who.Name), reason))
		if state == ledger.ApprovalApproved {
			d.ExpiresAt = j.endOfWait(a, max(a.LastsMS, grace.Milliseconds()))
			j.tellSender(d)
			if c, proven := j.proveChain(senderOf(d), d.Originator, d.Key.ID()); proven {
				j.judgeApproved(protocol.GovernanceID, c, d)
			}
		} else {
			j.tellSender(d)
			j.denyWaiting(protocol.GovernanceID, d, deny(protocol.ReasonApprovalDenied,
				"an approver has denied this; `imdp approvals %s` at governance says who and why", a.ID))
		}
		answer = viewer.show(d)
		return nil
	})
	return answer, err
}
