package originator

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/outbox"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// A delegation that waits for approval is only a row. The watch says when its approval has been decided, and the
// REQUEST is then repeated to learn the decision. These repeats have a pump of their own, so that they take no slot
// from other work.
const (
	// routineRepeat is how often the REQUEST is repeated without a notice. That opens the approval again if
	// governance's store was restored from a backup that lacks it.
	routineRepeat = 15 * time.Minute
	// While the watch is down, earlyRepeats of the routine repeats are brought forward after each pause, which lasts
	// from earlyPause to twice that.
	earlyPause   = 3 * time.Second
	earlyRepeats = 500
	// expiryGrace gives governance time to report that an approval has expired.
	expiryGrace = 5 * time.Minute
)

// AskAgain repeats the REQUESTs whose approvals have been decided. It returns nil once they are stored as due.
func (s *Service) AskAgain(decided []protocol.Stop) error {
	defer s.approvals.Wake()
	return async.Each(decided, endBatch, func(notice protocol.Stop) error {
		return s.store.NoteDecision(notice.Originator, notice.DelegationID)
	})
}

// askWhileWatchIsDown returns how long to wait before it is called again.
func (s *Service) askWhileWatchIsDown(ctx context.Context) time.Duration {
	if s.opts.Watch.Status().State != agentapi.WatchUp {
		// The store logs its own failures.
		if lanes, _ := s.store.Approvals.Lanes(ctx); len(lanes) > 0 {
			_ = s.store.AskEarly(earlyRepeats)
			s.approvals.Wake()
		}
	}
	return earlyPause + rand.N(earlyPause)
}

// repeatRequest is the outbox.Send of the delegations that wait for approval.
func (s *Service) repeatRequest(ctx context.Context, _, ref string) error {
	d, err := s.store.DelegationToSend(ctx, protocol.ID(ref))
	if d == nil || d.WaitingFor != agentapi.WaitingForApproval {
		return cmp.Or(err, outbox.ErrNotSent)
	}
	_, err = (&try{Service: s, d: d}).request(ctx, false)
	return err
}

// approvalOf returns the approval that a decision names, or nil.
func (s *Service) approvalOf(decision *protocol.Decision) *agentapi.Approval {
	given := decision.Approval
	if given == nil {
		return nil
	}
	expiresAt := s.store.Now().Add(time.Duration(given.ExpiresInSeconds) * time.Second)
	return &agentapi.Approval{ID: given.ID, Groups: given.Groups, ExpiresAt: expiresAt}
}

// maxWaitSeconds is how long a delegation can wait for approval, or zero if only the approval's expiry limits that.
func maxWaitSeconds(d *store.Delegation) int {
	switch {
	case !d.Terms.TimeStartsAtAllow:
		return d.Terms.TimeoutSeconds
	case d.Terms.ParentDeadline.IsZero():
		return 0
	}
	return max(async.Seconds(d.Terms.ParentDeadline.Sub(d.CreatedAt)), 1)
}

// awaitApproval stores that governance has answered the REQUEST with an approval that is still open.
func (t *try) awaitApproval(approval *agentapi.Approval) error {
	d := *t.d
	earlier := d.Terms.Approval
	isNew := earlier == nil || earlier.ID != approval.ID
	if isNew {
		// An approval that is given just before it expires stays good for as long again.
		lastAllow := approval.ExpiresAt.Add(t.store.Until(approval.ExpiresAt) + expiryGrace)
		d.Terms.Approval = approval
		d.Deadline = deadlineIfAllowedAt(&d, lastAllow)
	}
	d.Tries = 0
	d.WaitingReason = ""
	pause := min(routineRepeat, max(t.store.Until(approval.ExpiresAt), 0)) + time.Second + rand.N(earlyPause)
	stored, err := t.store.AwaitApproval(&d, t.store.Now().Add(pause))
	if !stored {
		return err
	}
	// A notice may have come during the REQUEST.
	t.approvals.Wake()
	if earlier == nil {
		t.ranking.add(d.Delegate, -1)
		withDelegation(t.opts.Log.Info(), &d).Str("approval_id", approval.ID).Msg("delegation waits for approval")
	}
	if isNew || t.d.WaitingReason != "" {
		t.notifyChanged(d.ID, nil)
	}
	return nil
}

// postponeRepeat schedules another try after a repeated REQUEST got no answer.
func (t *try) postponeRepeat(at time.Time, reason string) error {
	d := *t.d
	d.Tries++
	d.WaitingReason = reason
	_, err := t.store.AwaitApproval(&d, at)
	return err
}

// storeApproved leaves the DELEGATE to the peer's lane. Unlike other ALLOWs this one is always stored first, because it
// sets the deadline, and because a delegation that ends while it waits sends no CANCEL.
func (t *try) storeApproved(approval *agentapi.Approval) error {
	d := *t.d
	d.Terms.Approval = approval
	d.Deadline = deadlineIfAllowedAt(&d, t.store.Now())
	stored, err := t.store.Approved(&d)
	if stored {
		t.pump.Wake()
		t.notifyChanged(d.ID, nil)
		if t.d.Terms.Approval != nil {
			t.ranking.add(d.Delegate, 1)
		}
	}
	return err
}

// deadlineIfAllowedAt returns the deadline of a delegation that needs approval.
func deadlineIfAllowedAt(d *store.Delegation, allowedAt time.Time) time.Time {
	if !d.Terms.TimeStartsAtAllow {
		return d.Deadline
	}
	deadline := allowedAt.Add(time.Duration(d.Terms.TimeoutSeconds) * time.Second)
	if parent := d.Terms.ParentDeadline; !parent.IsZero() && parent.Before(deadline) {
		return parent
	}
	return deadline
}

// approvalTimeout is the error of a delegation whose deadline passed while it waited for approval.
func approvalTimeout(d *store.Delegation) *protocol.Error {
	cause := protocol.Errorf(protocol.CodeDeadlineExceeded, "no approval by %s arrived within %d s",
		d.Terms.Approval.By(), async.Seconds(d.Deadline.Sub(d.CreatedAt)))
	cause.ReasonCode = protocol.ReasonApprovalRequired
	return cause
}

// explainOldManifest adds to a peer's refusal of approved work, if a change during the wait can explain it.
func explainOldManifest(d *store.Delegation, refusal *protocol.Error) {
	if d.Terms.Approval != nil && refusal.ReasonCode != protocol.ReasonSuspended {
		refusal.Message += ". The approval covers only what " + d.Delegate + " offered before the wait. " +
			"If its manifest has changed since then, delegate again to ask for a new approval"
	}
}

// workTime is how long an ended delegation took, apart from its wait for approval.
func workTime(d *store.Delegation) time.Duration {
	if d.NeverApproved() {
		return 0
	}
	return d.EndedAt.Sub(cmp.Or(d.AllowedAt, d.CreatedAt))
}
