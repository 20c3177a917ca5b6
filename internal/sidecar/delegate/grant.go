package delegate

import (
	"cmp"
	"context"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// verifyPause follows each round of owed VERIFYs that was not full, so that under load the next one carries more.
const verifyPause = 25 * time.Millisecond

// openGrant returns the terms of a grant if it is good for the work that arrived. Otherwise it returns nil, and the
// task needs a VERIFY before it starts. So a bad grant is never an error, and starts nothing.
func (s *Service) openGrant(sealed string, work *protocol.Request) *protocol.Governance {
	if sealed == "" || s.verifies.Failing() {
		return nil
	}
	now, known := s.opts.GovernanceTime()
	grant := s.opts.Governance.OpenGrant(sealed, work)
	if !known || grant == nil || work.TimeoutSeconds > grant.TimeoutSeconds {
		return nil
	}
	// A replay finds the row of the first DELEGATE, unless the store was restored or `retention` has passed since.
	life := min(protocol.GrantLife, s.undisturbedFor(), s.opts.Retention)
	// Governance's times are rounded down, so an age can be just below zero. A lower one shows that its clock was set.
	if age := now.Sub(time.UnixMilli(grant.IssuedAt)); age >= life || age < -clockSlack {
		return nil
	}
	return &grant.Governance
}

// clockSlack is how far the replicas of governance may disagree about the database's clock.
const clockSlack = 50 * time.Millisecond

// sendOwedVerifies sends one round, and returns how long to wait if no task starts meanwhile.
func (s *Service) sendOwedVerifies(ctx context.Context) time.Duration {
	owed, err := s.store.OwedVerifies(ctx, sqldb.MaxInList)
	if len(owed) > 0 {
		err = s.verifyStarted(ctx, owed)
	}
	if err != nil {
		s.verifies.Pause(ctx, err,
			"cannot send the VERIFYs of work that has started; they are kept, and new work is verified first")
		return 0
	}
	s.verifies.Succeeded()
	if len(owed) == sqldb.MaxInList {
		return 0
	}
	if len(owed) > 0 {
		async.Sleep(ctx, verifyPause)
	}
	return pollInterval
}

// verifiesSent reports whether no VERIFY is owed that could be sent now.
func (s *Service) verifiesSent(ctx context.Context) bool {
	owed, _ := s.store.OwedVerifies(ctx, 1)
	return len(owed) == 0 || s.verifies.Failing()
}

// verifyStarted sends the VERIFYs together, and stores which of them were answered. A denial cancels its task.
func (s *Service) verifyStarted(ctx context.Context, owed []store.OwedVerify) error {
	var mu sync.Mutex
	var answered []store.TaskRef
	err := async.Each(owed, len(owed), func(task store.OwedVerify) error {
		// The first release refuses this message, because it has no timeout. It is then sent again.
		decision, err := s.opts.Governance.Decide(ctx, &protocol.Request{
			Envelope:     protocol.NewEnvelope(protocol.TypeVerify),
			DelegationID: task.Ref.ID(),
			AppID:        task.Originator,
			Delegate:     s.opts.AppID,
			CapabilityID: task.CapabilityID,
			Granted:      true,
			Traceparent:  task.Traceparent,
		})
		if err == nil && decision.Decision != protocol.Allow {
			_, err = s.stop(ctx, task.Ref, protocol.Failed(cmp.Or(stoppedBy(decision), decision.Denial().Bounded())))
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			answered = append(answered, task.Ref)
		}
		return err
	})
	if len(answered) > 0 {
		err = cmp.Or(s.store.Verified(answered), err)
	}
	return err
}
