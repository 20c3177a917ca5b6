package ledger

import (
	"context"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// ApprovalState says how an approval stands.
type ApprovalState string

// An approval starts as ApprovalWaiting. One that is approved can still expire or be withdrawn, until it is used.
const (
	ApprovalWaiting   ApprovalState = "WAITING"
	ApprovalApproved  ApprovalState = "APPROVED"
	ApprovalDenied    ApprovalState = "DENIED"
	ApprovalExpired   ApprovalState = "EXPIRED"
	ApprovalWithdrawn ApprovalState = "WITHDRAWN"
)

// Approval is a person's part in the decision on one delegation. Times are Unix milliseconds, and zero for "not yet".
type Approval struct {
	ID    string        `json:"id"`
	State ApprovalState `json:"state"`
	// By is who could decide when it was asked for, as policy.Approvers.
	By [][]string `json:"by"`
	// LastsMS is the rule's `expires`.
	LastsMS int64 `json:"lasts"`
	// WantedUntil, unless zero, is when the sender or the parent delegation has stopped waiting.
	WantedUntil int64 `json:"until,omitzero"`

	// Operator has decided it, as a member of OperatorGroups.
	Operator       string   `json:"operator,omitzero"`
	OperatorGroups []string `json:"groups,omitempty"`
	Reason         string   `json:"reason,omitzero"`
	DecidedAt      int64    `json:"decided,omitzero"`
	// UsedAt is the time of the ALLOW.
	UsedAt int64 `json:"used,omitzero"`
	// Lapse says why it expired, was withdrawn, or led to no ALLOW although it was approved.
	Lapse string `json:"lapse,omitzero"`
}

// Waiting reports whether the delegation waits for a person or, once approved, for its sender to ask again.
func (s *State) Waiting() bool { return s.Decision == protocol.Wait && s.Open() }

// AllowedAt returns the time of the ALLOW, in Unix milliseconds.
func (d *Delegation) AllowedAt() int64 {
	if a := d.Terms.Approval; a != nil && a.UsedAt != 0 {
		return a.UsedAt
	}
	return d.CreatedAt
}

// OpenApproval makes a delegation that was just added wait for an approval.
func (b *Batch) OpenApproval(d *Delegation, a Approval) {
	b.ShutOutFirstRelease()
	a.State = ApprovalWaiting
	d.Decision = protocol.Wait
	d.Terms.Approval = &a
	b.tx.Queue(`INSERT INTO approvals (seq, id, originator, waiting) VALUES (?, ?, ?, 1)`, d.Seq, a.ID, d.Originator)
	b.countWaiting(d.Originator, 1)
}

// SetApprovalState changes the state of d's approval, and saves the other changes to d as well.
func (b *Batch) SetApprovalState(d *Delegation, state ApprovalState) {
	if d.Terms.Approval.State == ApprovalWaiting {
		b.tx.Queue(`UPDATE approvals SET waiting = 0 WHERE seq = ?`, d.Seq)
		b.countWaiting(d.Originator, -1)
	}
	d.Terms.Approval.State = state
	b.Rewrite(d)
}

func (b *Batch) countWaiting(originator string, change int64) {
	if _, known := b.cache.waiting[originator]; known {
		b.cache.waiting[originator] += change
	}
}

// WaitingApprovals counts the approvals of an originator that nobody has decided yet, including those of this batch.
func (b *Batch) WaitingApprovals(originator string) int64 {
	count, known := b.cache.waiting[originator]
	if !known {
		b.get([]any{&count}, `SELECT count(*) FROM approvals WHERE waiting = 1 AND originator = ?`, originator)
		remember(b.cache.waiting, originator, count)
	}
	return count
}

// WaitingBelow returns the waiting sub-delegations of a root, including those of this batch.
func (b *Batch) WaitingBelow(root *Delegation) []*Delegation {
	if !root.Terms.ChildWaited {
		return nil
	}
	b.loadBelow(root, protocol.Wait)
	return b.waitingRows(func(d *Delegation) bool {
		return d.Originator == root.Originator && d.Terms.ParentID == root.Key.ID()
	})
}

// WaitingFor returns up to limit waiting delegations that are for the user with this id.
func (b *Batch) WaitingFor(userID string, limit int) []*Delegation {
	user, _ := b.findUser(userID)
	b.loadKeys(`SELECT chain_key FROM delegations WHERE expires_at > 0 AND decision = 'WAIT' AND user_hash = ?
		LIMIT ?`, optionalBinary(user.UserHash), limit)
	return b.waitingRows(func(d *Delegation) bool { return d.User.UserID == userID })
}

// waitingRows returns the loaded delegations that are waiting and match, in order of arrival.
func (b *Batch) waitingRows(matches func(*Delegation) bool) (found []*Delegation) {
	for _, row := range b.rows {
		if d := row.current; d != nil && d.Waiting() && matches(d) {
			found = append(found, d)
		}
	}
	slices.SortFunc(found, byArrival)
	return found
}

// ApprovalQuery asks for up to Limit waiting approvals, from the first whose delegation's Seq is above After. An empty
// field matches everything.
type ApprovalQuery struct {
	Originator   string
	DelegationID protocol.ID
	After        int64
	Limit        int
}

const selectApprovals = selectDelegations + ` JOIN approvals p ON p.seq = a.seq`

// Approvals lists the delegations that wait for a person at now, oldest first.
func (s *Store) Approvals(ctx context.Context, q ApprovalQuery, now time.Time) (Found[*Delegation], error) {
	where := &sqldb.Where{}
	where.And("p.waiting = 1 AND p.seq > ? AND a.expires_at > ?", q.After, now.UnixMilli())
	where.Equal("p.originator", q.Originator)
	whereDelegation(where, q.DelegationID)
	rows, err := sqldb.Select(s.db.Read(ctx), scanDelegation,
		selectApprovals+where.SQL()+`ORDER BY p.seq LIMIT ?`, where.Args(q.Limit+1)...)
	return pageOf(rows, q.Limit, seqOfDelegation), err
}

// WaitingSeqs lists the Seq of every delegation that waits for a person, in rising order.
func (s *Store) WaitingSeqs(ctx context.Context) ([]int64, error) {
	return sqldb.Select(s.db.Read(ctx), sqldb.Column[int64], `SELECT seq FROM approvals WHERE waiting = 1 ORDER BY seq`)
}

// Approval returns the delegation that has the approval with this id, or nil.
func (s *Store) Approval(ctx context.Context, id string) (*Delegation, error) {
	return s.oneDelegation(ctx, selectApprovals+` WHERE p.id = ?`, id)
}

// CountApprovals counts the approvals that wait for a person.
func (s *Store) CountApprovals(ctx context.Context) (count int, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&count}, `SELECT count(*) FROM approvals WHERE waiting = 1`)
	return count, err
}
