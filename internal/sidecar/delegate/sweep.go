package delegate

import (
	"context"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/sidecar/store"
)

// sweepBatch is how many tasks are handled at once.
const sweepBatch = 256

// sweep recovers the tasks that no process is running, and handles those whose deadline or heartbeat has passed.
// It returns the time until it should run again. No deadline or heartbeat is shorter than pollInterval, so each one
// is seen before it is due.
func (s *Service) sweep(ctx context.Context) time.Duration {
	// With replicas, ownership can change at any time. Without, it changes only at the start or after a failure.
	if !s.reconciled.Swap(true) || s.store.Shared() {
		if err := s.reconcile(ctx); err != nil {
			s.reconciled.Store(false)
			return pollInterval
		}
		if !s.recovered.Swap(true) {
			s.toDispatch.Raise()
		}
	}
	due, next, err := s.store.DueTasks(ctx, sweepBatch)
	// If handling a task fails, the next sweep finds it again.
	concurrently(s, due, func(t *store.Task) { _ = s.handleDue(ctx, t) })
	if err != nil || next.IsZero() || !s.store.Healthy() {
		return pollInterval
	}
	return min(max(s.store.Until(next), time.Millisecond), pollInterval)
}

func (s *Service) handleDue(ctx context.Context, t *store.Task) error {
	if s.pastDeadline(t) {
		_, err := s.end(t, store.Ending{Guard: store.WhileOpen(t)}, s.timeout(t))
		return err
	}
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return err
	}
	// The agent is at fault only if this sidecar could have stored a report during the whole interval.
	if s.store.HealthyFor() < time.Duration(capability.HeartbeatSeconds)*time.Second {
		return s.heartbeat(t, capability)
	}
	const what = "the agent reported no progress within heartbeat_seconds"
	return s.interrupt(t, capability, store.Silent(t, s.store.Now()), what, what)
}

// concurrently does the work for many items at a time, so that their writes share commits.
func concurrently[T any](s *Service, items []T, work func(T)) {
	_ = async.Each(items, sweepBatch, func(item T) error {
		s.protect(func() { work(item) })
		return nil
	})
}
