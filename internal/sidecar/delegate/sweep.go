package delegate

import (
	"context"
	"sync"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/sidecar/store"
)

const sweepBatch = 256

// sweep ends the tasks that are out of time and takes up those that nobody has in hand. No deadline or
// heartbeat is under a second, so looking once a second finds each before it comes.
func (s *Service) sweep(ctx context.Context) time.Duration {
	// With replicas, ownership can change at any time. Alone, only at the start or after a failed write.
	if !s.reconciled.Swap(true) || s.store.Shared() {
		if err := s.reconcile(ctx); err != nil {
			s.reconciled.Store(false)
			return poll
		}
		if !s.recovered.Swap(true) {
			s.toDispatch.Raise()
		}
	}
	due, next, err := s.store.DueTasks(ctx, sweepBatch)
	together(due, func(t *store.Task) {
		// What fails here is found again by the next sweep.
		if time.Now().Before(t.Deadline) {
			_ = s.missedHeartbeat(ctx, t)
		} else {
			_, _ = s.end(t, store.WhileOpen(t), timeout(t), false)
		}
	})
	if err != nil || next.IsZero() || !s.store.Healthy() {
		return poll
	}
	return min(max(time.Until(next), time.Millisecond), poll)
}

// missedHeartbeat blames the agent only if it could have been heard for the whole time.
func (s *Service) missedHeartbeat(ctx context.Context, t *store.Task) error {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return err
	}
	if s.store.HealthyFor() < time.Duration(capability.HeartbeatSeconds)*time.Second {
		return s.heartbeat(ctx, t)
	}
	return s.interrupt(ctx, t, store.Silent(t), "the agent reported no progress within heartbeat_seconds")
}

// together does the work side by side, a batch at a time, so that its writes share commits.
func together[T any](items []T, work func(T)) {
	var running sync.WaitGroup
	for i, item := range items {
		if running.Go(func() { work(item) }); i%sweepBatch == sweepBatch-1 {
			running.Wait()
		}
	}
	running.Wait()
}

// reconcile takes over the tasks of replicas that are gone, and makes this one's runs agree with the store.
func (s *Service) reconcile(ctx context.Context) error {
	epoch, _ := s.store.Epoch()
	if !s.draining.Load() {
		if err := s.store.TakeOver(epoch); err != nil {
			return err
		}
	}
	// A run that is committed before the store is read must be in what is read, unless it is over.
	unconfirmed := map[store.TaskRef]*run{}
	s.mu.Lock()
	for ref, r := range s.runs {
		if r.attempt > 0 {
			unconfirmed[ref] = r
		}
	}
	s.mu.Unlock()
	owned, err := s.store.Owned(ctx, epoch)
	if err != nil {
		return err
	}
	var orphans []store.TaskRef
	for _, ref := range owned {
		if r := unconfirmed[ref]; r != nil && r.epoch == epoch {
			delete(unconfirmed, ref)
		} else {
			orphans = append(orphans, ref)
		}
	}
	for ref, stale := range unconfirmed {
		s.abortIf(ref, func(r *run) bool { return r == stale })
	}
	together(orphans, func(ref store.TaskRef) {
		if s.adopt(ctx, ref, epoch) != nil {
			s.reconciled.Store(false)
		}
	})
	return nil
}

// adopt takes in hand a task that the store says is this replica's, unless a run has it already.
func (s *Service) adopt(ctx context.Context, ref store.TaskRef, epoch int64) error {
	t, err := s.store.Task(ctx, ref)
	if t == nil {
		return err
	}
	s.mu.Lock()
	if s.runs[ref] != nil {
		s.mu.Unlock()
		return nil
	}
	r := s.hold(s.lane(t.CapabilityID), ref, epoch)
	s.mu.Unlock()
	keep := false
	defer func() { s.hangUp(r, keep) }()

	// Only now that no other run can begin does the store's word hold.
	if t, err = s.store.Task(ctx, ref); t == nil || !t.WithAgent() || t.Owner != epoch {
		return err
	}
	s.begun(r, t.Attempt)
	if t.State == agentapi.TaskStarted {
		return s.interrupt(ctx, t, store.AsOwner(t), "the sidecar stopped during the call to the agent")
	}
	// The agent had nobody to report to, so its time starts again.
	err = s.heartbeat(ctx, t)
	keep = err == nil
	return err
}
