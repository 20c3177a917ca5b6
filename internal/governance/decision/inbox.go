package decision

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
)

// inboxStep is how many approvals are read at once.
const inboxStep = 50

// InboxQuery asks for up to Limit of the approvals that an operator may decide, or of those that they may not.
type InboxQuery struct {
	MayDecide bool
	After     int64
	Limit     int
}

// Inbox lists waiting approvals, oldest first. It leaves Waiting zero.
func (s *Service) Inbox(ctx context.Context, who operator.Operator, q InboxQuery) (list ApprovalList, err error) {
	if q.MayDecide && len(who.Groups) == 0 {
		return list, nil
	}
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	viewer, err := s.newViewer(ctx, who)
	if err != nil {
		return list, err
	}
	waiting, err := s.opts.Ledger.WaitingSeqs(ctx)
	if err != nil {
		return list, err
	}
	s.inbox.forgetOutdated(viewer, waiting)

	// Both are a Seq: read is the last one that was read or is on an earlier page, and shown the last on this page.
	read, shown := q.After, q.After
	for _, seq := range waiting {
		if known, ok := s.inbox.deciders[seq]; seq <= read || ok && known.include(who) != q.MayDecide {
			continue
		}
		found, err := s.opts.Ledger.Approvals(ctx, ledger.ApprovalQuery{After: seq - 1, Limit: inboxStep}, viewer.now)
		if err != nil {
			return ApprovalList{}, err
		}
		for _, d := range found.Rows {
			judged := deciders{viewer.approvers(d), d.User.UserID}
			s.inbox.deciders[d.Seq] = judged
			if judged.include(who) != q.MayDecide {
				continue
			}
			if len(list.Approvals) == q.Limit {
				list.Next = shown
				return list, nil
			}
			list.Approvals = append(list.Approvals, viewer.show(d))
			shown = d.Seq
		}
		if found.Next == 0 {
			break
		}
		read = found.Next
	}
	return list, nil
}

// inboxMemory remembers who may decide each waiting approval. That follows the policy in force, so no index can select
// an operator's approvals, and each page would have to judge them all. The memory only says which approvals need not be
// read: whatever is shown or decided is judged again.
type inboxMemory struct {
	mu sync.Mutex
	// basis is the first viewer for whom deciders were judged.
	basis    approvalViewer
	deciders map[int64]deciders
}

// deciders are the operators who may decide one approval.
type deciders struct {
	by policy.Approvers
	// except is the user for whom the work is done.
	except string
}

func (d deciders) include(who operator.Operator) bool {
	return d.by.Admits(who.Groups) && !who.Is(d.except)
}

// forgetOutdated drops the approvals that no longer wait, or all if the policy may now judge them differently. Under a
// policy that reads the time, an approval can thus be up to a minute late in moving to another operator's list.
func (m *inboxMemory) forgetOutdated(v approvalViewer, waiting []int64) {
	if v.policy != m.basis.policy || !maps.EqualFunc(v.labels, m.basis.labels, maps.Equal) ||
		v.policy.ReadsTime() && !v.now.Truncate(time.Minute).Equal(m.basis.now.Truncate(time.Minute)) {
		m.basis = v
		m.deciders = map[int64]deciders{}
	}
	maps.DeleteFunc(m.deciders, func(seq int64, _ deciders) bool {
		_, waits := slices.BinarySearch(waiting, seq)
		return !waits
	})
}
