package delegate

import (
	"context"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// dispatch starts queued tasks while their agents have room, and returns the time until it should run again.
func (s *Service) dispatch(ctx context.Context) time.Duration {
	if s.draining.Load() {
		return pollInterval
	}
	// The store logs its own failures, and the next turn tries again.
	queued, _ := s.scanQueues(ctx)
	pause := pollInterval
	for _, capabilityID := range queued {
		pause = min(pause, s.dispatchLane(ctx, capabilityID))
	}
	return pause
}

func (s *Service) dispatchLane(ctx context.Context, capabilityID string) time.Duration {
	s.mu.Lock()
	l := s.laneLocked(capabilityID)
	l.backlogged = true
	if l.capability == nil {
		s.mu.Unlock()
		return s.failUnserved(ctx, capabilityID)
	}
	paused := time.Until(l.pausedUntil)
	free := l.capability.MaxConcurrency - l.running
	// Tasks that are being claimed are still at the head of the queue. One more row shows whether any task is left.
	limit := l.claiming + free + 1
	s.mu.Unlock()
	if paused > 0 {
		return paused
	}
	if free <= 0 {
		return pollInterval
	}
	head, err := s.store.Queue(ctx, capabilityID, limit)
	if err != nil {
		return pollInterval
	}
	allClaimed := s.claimInOrder(capabilityID, head)
	s.mu.Lock()
	defer s.mu.Unlock()
	l.backlogged = !allClaimed || len(head) == limit
	return pollInterval
}

// claimInOrder starts the tasks in order, and reports whether all of them got a slot.
func (s *Service) claimInOrder(capabilityID string, tasks []sqldb.Item) bool {
	all := true
	for _, task := range tasks {
		if r := s.reserve(capabilityID, task, true); r != nil {
			if !s.spawn(func() { s.claim(r) }) {
				s.abandon(r, nil)
			}
			continue
		}
		s.mu.Lock()
		existing := s.runs[store.TaskRef(task.Ref)]
		all = all && existing != nil && existing.claiming
		s.mu.Unlock()
		if existing == nil {
			// The lane is full. Stop here, so that small contexts cannot keep overtaking a large one.
			break
		}
	}
	return all
}

// claim commits the start of a queued task, and runs it.
func (s *Service) claim(r *run) {
	var t *store.Task
	err := async.Protect(func() error {
		allowed, err := s.verifyQueued(r)
		if allowed {
			t, err = s.store.Start(r.ref, r.epoch)
		}
		return err
	})
	if t != nil && err == nil {
		s.attempt(r, t)
		return
	}
	if err != nil && r.ctx.Err() == nil {
		reason := "the sidecar of " + s.opts.AppID + " cannot start tasks; its log gives the cause"
		if unavailable := protocol.AsError(err); unavailable != nil {
			reason = unavailable.Message
		} else {
			s.sampledLog.Error().Err(err).Msg("cannot start a queued task")
		}
		s.pause(r, reason, 0)
		defer s.toDispatch.Raise()
	}
	s.abandon(r, err)
}

// failUnserved ends the queued tasks of a capability that left the manifest while the sidecar was down.
// With replicas it does nothing, because during a rollout another replica may serve the capability.
func (s *Service) failUnserved(ctx context.Context, capabilityID string) time.Duration {
	if s.store.Shared() {
		return pollInterval
	}
	head, err := s.store.Queue(ctx, capabilityID, sweepBatch)
	if err != nil {
		return pollInterval
	}
	cause := protocol.Errorf(protocol.CodeCapabilityUnavailable, "%s no longer offers %s", s.opts.AppID, capabilityID)
	for _, task := range head {
		if _, err := s.stop(ctx, store.TaskRef(task.Ref), protocol.Failed(cause)); err != nil {
			return pollInterval
		}
	}
	return 0
}
