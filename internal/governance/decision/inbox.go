package decision

import (
	"context"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
)

const (
	// inboxStep is how many approvals are read at once, and inboxScan how many one call of Inbox reads at most.
	inboxStep = 500
	inboxScan = 20_000
)

// InboxQuery asks for up to Limit of the approvals that an operator may decide, or of those that they may not.
type InboxQuery struct {
	MayDecide bool
	After     int64
	Limit     int
}

// Inbox lists waiting approvals, oldest first. Who may decide follows the policy in force, so no index can select them:
// each is judged. If few match, the page can be short and still have a Next. It leaves Waiting zero.
func (s *Service) Inbox(ctx context.Context, who operator.Operator, q InboxQuery) (list ApprovalList, err error) {
	if q.MayDecide && len(who.Groups) == 0 {
		return list, nil
	}
	viewer, err := s.newViewer(ctx, who)
	if err != nil {
		return list, err
	}
	list.Next = q.After
	for range inboxScan / inboxStep {
		found, err := s.opts.Ledger.Approvals(ctx, ledger.ApprovalQuery{After: list.Next, Limit: inboxStep}, viewer.now)
		if err != nil {
			return ApprovalList{}, err
		}
		for _, d := range found.Rows {
			if mayDecide := viewer.refusal(d, viewer.approvers(d)) == nil; mayDecide == q.MayDecide {
				if len(list.Approvals) == q.Limit {
					return list, nil
				}
				list.Approvals = append(list.Approvals, viewer.show(d))
			}
			list.Next = d.Seq
		}
		if list.Next = found.Next; list.Next == 0 {
			break
		}
	}
	return list, nil
}
