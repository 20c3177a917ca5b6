package delegate

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

// cancelPatience is how long an agent that cannot be reached is asked to cancel the work of an ended task.
const cancelPatience = time.Minute

// reconcile takes over the tasks of processes that are gone, and makes this replica's runs agree with the store.
func (s *Service) reconcile(ctx context.Context) error {
	epoch, _ := s.store.Epoch()
	if !s.draining.Load() {
		if err := s.store.TakeOver(epoch); err != nil {
			return err
		}
	}
	// List the runs before reading the store. A run that the read then does not confirm is over.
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
	orphans, err := s.store.EndedWithHandle(ctx, epoch)
	if err != nil {
		return err
	}
	for _, ref := range owned {
		if r := unconfirmed[ref]; r != nil && r.epoch == epoch {
			delete(unconfirmed, ref)
		} else {
			orphans = append(orphans, ref)
		}
	}
	for ref, stale := range unconfirmed {
		var cause error
		if stale.epoch != epoch {
			// The lease was lost, so the task has a new owner, which may be following the agent's work.
			cause = backend.ErrHandOver
		}
		s.abortIf(ref, cause, func(r *run) bool { return r == stale })
	}
	concurrently(s, orphans, func(ref store.TaskRef) {
		if s.adopt(ctx, ref, epoch) != nil {
			s.reconciled.Store(false)
		}
	})
	return nil
}

// adopt continues a task that the store assigns to this replica, unless the task already has a run.
func (s *Service) adopt(ctx context.Context, ref store.TaskRef, epoch int64) error {
	t, err := s.store.Task(ctx, ref)
	if t == nil {
		return err
	}
	s.mu.Lock()
	if s.runs[ref] != nil || s.calls.Err() != nil {
		s.mu.Unlock()
		return nil
	}
	r := s.newRunLocked(s.laneLocked(t.CapabilityID), ref, epoch)
	s.mu.Unlock()
	var resumed, keepSlot bool
	defer func() {
		if !resumed {
			s.endCall(r, keepSlot)
		}
	}()

	// Read the task again now that we hold its slot: an earlier run may have changed it in the meantime.
	t, err = s.store.Task(ctx, ref)
	if t == nil || t.Owner != epoch {
		return err
	}
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return err
	}
	canResume := t.Handle != nil && r.resumer() != nil
	switch {
	case canResume && (!t.WithAgent() || s.pastDeadline(t)):
		resumed = s.spawn(func() { s.cancelWork(r, t) })
	case canResume:
		resumed = s.spawn(func() { s.attempt(r, t) })
	case t.State == agentapi.TaskStarted:
		const what = "the sidecar stopped during the call to the agent"
		s.markStarted(r, t.Attempt)
		err = s.interrupt(t, capability, store.AsOwner(t), what, what)
	case t.State == agentapi.TaskDetached:
		// The agent could not report while no sidecar was there, so its heartbeat interval starts again.
		s.markStarted(r, t.Attempt)
		err = s.heartbeat(t, capability)
		keepSlot = err == nil
	case t.Handle != nil:
		logFor(s.opts.Log.Warn(), t).Msg("cannot cancel the agent's work, because the capability's `run` has changed")
		err = s.store.DeleteHandle(t)
	}
	return err
}

// resumer returns the run's back end if it can resume work, and otherwise nil.
func (r *run) resumer() backend.Resumer {
	if r.backend == nil {
		return nil
	}
	resumer, _ := r.backend.Backend.(backend.Resumer)
	return resumer
}

// cancelWork tells an agent to stop the work for a task that ended, or ran out of time, while nobody followed it.
func (s *Service) cancelWork(r *run, t *store.Task) {
	defer s.endCall(r, false)
	ctx, cancel := context.WithTimeout(s.calls, cancelPatience)
	defer cancel()
	cancelled := retry(ctx, func() error { return s.cancelOnce(ctx, r, string(t.Handle)) })
	if s.calls.Err() != nil {
		// The handle stays in the store, so the next process tries again.
		return
	}
	if !cancelled {
		s.logUnconfirmed(t)
	}
	retry(s.calls, func() error { return s.store.DeleteHandle(t) })
}

func (s *Service) cancelOnce(ctx context.Context, r *run, handle string) error {
	ctx, cancel := context.WithTimeout(ctx, backend.CancelTime)
	defer cancel()
	return r.resumer().Cancel(ctx, handle)
}

func (s *Service) logUnconfirmed(t *store.Task) {
	logFor(s.opts.Log.Warn(), t).Msg("the agent did not confirm the cancellation of a task that has ended")
}
