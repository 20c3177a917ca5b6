package originator

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/outbox"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// settleTime bounds the wait for this app's own RECORDs. Governance postpones one for protocol.GrantLife at most.
const settleTime = protocol.GrantLife + time.Second

// maxEarlyTimeout is the longest timeout, in seconds, of a delegation whose REQUEST leaves before its commit. If the
// process dies between the two, the ALLOW holds its reservation until that time has passed.
const maxEarlyTimeout = 600

// creation is the commit that stores a new delegation. The first REQUEST of a root is sent during it.
type creation struct {
	done chan struct{}
	// err may be read once done is closed.
	err error
}

// stored waits for the commit, and reports whether it succeeded. A nil *creation is a commit that is long over.
func (c *creation) stored() bool {
	if c == nil {
		return true
	}
	<-c.done
	return c.err == nil
}

// mayAskBeforeCommit reports whether a delegation's REQUEST may leave before its commit. That uses the originator's
// rate and budget, so it may only if nothing but a failure of the store can refuse the commit. The other causes would
// be a parent's end, another answer to the same question, and another replica's request with the same key.
func (s *Service) mayAskBeforeCommit(d *store.Delegation, admit store.Admission) bool {
	keyIsSafe := admit.IdempotencyKey == "" || !s.store.Shared()
	return d.Parent == "" && !d.Terms.IsAnswer() && keyIsSafe && d.Terms.TimeoutSeconds <= maxEarlyTimeout &&
		s.store.Healthy()
}

// ask sends the REQUEST as an early one, and again if that gets only a provisional answer. It returns only
// when the delegation is stored, or else with outbox.ErrNotSent.
func (t *try) ask(ctx context.Context, request *protocol.Request) (*protocol.Decision, error) {
	request.Early = t.d.WaitingFor != agentapi.WaitingForApproval
	decision, err := t.decide(ctx, t.d, request)
	if !t.creation.stored() {
		if err != nil || !decision.Provisional {
			t.releaseUnstored(t.d)
		}
		return nil, outbox.ErrNotSent
	}
	if err != nil || !decision.Provisional {
		return decision, err
	}
	if decision.ReasonCode == protocol.ReasonBudget {
		t.awaitRecords(ctx)
	}
	request.Early = false
	return t.decide(ctx, t.d, request)
}

// awaitRecords waits until governance has the RECORDs of the work that has ended so far, on any replica. So a caller is
// not denied because its finished work still holds reservations.
func (s *Service) awaitRecords(ctx context.Context) {
	endedBy := s.store.Now()
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	// The RECORD of a sub-delegation is another sidecar's, which can only be given time to send it.
	async.Sleep(ctx, 2*recordPause)
	async.Await(ctx, func() bool {
		owed, err := s.store.HoldsReservations(ctx, endedBy)
		return !owed || err != nil
	})
}

// releaseUnstored records the end of a delegation whose commit failed after its REQUEST had left. A commit that
// reports a failure may still have happened, so it first makes sure that there is no row. If it does not succeed by
// the deadline, or the process dies, the ALLOW expires and costs nothing.
func (s *Service) releaseUnstored(d *store.Delegation) {
	unstored := *d
	unstored.Context = nil
	unstored.Outcome = protocol.Rejected(protocol.Errorf(protocol.CodeUnavailable, "it could not be stored"))
	s.group.Go(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, s.store.Until(unstored.Deadline))
		defer cancel()
		for failures := 1; !s.recordUnlessStored(ctx, &unstored); failures++ {
			if !async.Sleep(ctx, async.Backoff(failures)) {
				return
			}
		}
	})
}

// recordUnlessStored reports false if it must be tried again.
func (s *Service) recordUnlessStored(ctx context.Context, d *store.Delegation) bool {
	if row, err := s.store.DelegationBrief(ctx, d.ID); row != nil || err != nil {
		return row != nil
	}
	receipt, err := s.opts.Governance.Record(ctx, []protocol.Record{recordOf(d)})
	return err == nil && len(receipt.Later) == 0
}
