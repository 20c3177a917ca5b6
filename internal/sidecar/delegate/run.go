package delegate

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/sidecar/store"
)

// run is the slot that a task occupies in its lane, from just before its start is committed until its attempt is over.
// A replica has at most one run for each task.
type run struct {
	ref   store.TaskRef
	lane  *lane
	epoch int64
	// size is the size of the context that the run holds in memory.
	size int64
	// ctx ends when the call to the agent must stop.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// backend is nil once the call to the agent is over, or if this process makes none.
	backend *countedBackend
	// attempt is zero until the start is committed.
	attempt int
	// claiming means that the task is still queued in the store.
	claiming bool
	aborted  bool
	// reported means that the agent has reported progress in this attempt.
	reported bool
	// writer is set once the agent has posted output.
	writer *writer
	// reply is the answer to the DELEGATE, while that waits for the result.
	reply *reply
}

// reserve returns a run if the task may start now, and otherwise nil.
func (s *Service) reserve(capabilityID string, task sqldb.Item, fromQueue bool) *run {
	epoch, leaseHeld := s.store.Epoch()
	if !leaseHeld || !s.recovered.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.laneLocked(capabilityID)
	ref := store.TaskRef(task.Ref)
	mustWait := time.Now().Before(l.pausedUntil) || l.backlogged && !fromQueue
	if mustWait || s.draining.Load() || s.runs[ref] != nil || l.capability == nil {
		return nil
	}
	tooManyBytes := l.bytes > 0 && l.bytes+task.Size > s.opts.Limits.BytesInFlight
	if l.running >= l.capability.MaxConcurrency || tooManyBytes {
		l.backlogged = l.backlogged || fromQueue
		return nil
	}
	r := s.newRunLocked(l, ref, epoch)
	r.size = task.Size
	l.bytes += task.Size
	if fromQueue {
		r.claiming = true
		l.claiming++
	}
	return r
}

// newRunLocked occupies a slot. The caller must pass the run to endCall.
func (s *Service) newRunLocked(l *lane, ref store.TaskRef, epoch int64) *run {
	r := &run{ref: ref, lane: l, epoch: epoch, backend: s.holdBackendLocked(l)}
	r.ctx, r.cancel = context.WithCancelCause(s.calls)
	s.runs[ref] = r
	l.running++
	return r
}

// markStarted notes that the start of the run's attempt is committed.
func (s *Service) markStarted(r *run, attempt int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.attempt = attempt
	r.endClaimLocked()
}

func (r *run) endClaimLocked() {
	if r.claiming {
		r.claiming = false
		r.lane.claiming--
	}
}

// endCall notes that the run's call is over. With keepSlot, the run occupies its slot until its task ends.
func (s *Service) endCall(r *run, keepSlot bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.backend != nil {
		r.backend.calls.Done()
		r.backend = nil
	}
	r.lane.bytes -= r.size
	r.size = 0
	r.endClaimLocked()
	if !keepSlot || r.aborted {
		s.releaseLocked(r)
	} else if r.lane.backlogged {
		s.toDispatch.Raise()
	}
}

// abandon frees a run that did not start. After an error the start may still have been committed, so the next
// sweep checks the store.
func (s *Service) abandon(r *run, err error) {
	s.endCall(r, false)
	if err != nil {
		s.reconciled.Store(false)
	}
}

func (s *Service) releaseLocked(r *run) {
	r.cancel(nil)
	if s.runs[r.ref] != r {
		return
	}
	delete(s.runs, r.ref)
	r.lane.running--
	if r.lane.backlogged {
		s.toDispatch.Raise()
	}
}

// abort stops whatever this replica is doing for a task that has ended.
func (s *Service) abort(ref store.TaskRef) { s.abortIf(ref, nil, func(*run) bool { return true }) }

// abortIf ends the context of the task's run with the given cause, if the run matches.
func (s *Service) abortIf(ref store.TaskRef, cause error, matches func(*run) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ref]
	if r == nil || !matches(r) {
		return
	}
	r.aborted = true
	r.cancel(cause)
	// A call keeps its slot until it has returned, so that the agent never has more than max_concurrency calls.
	if r.backend == nil {
		s.releaseLocked(r)
	}
}

// noCalls reports whether no call to an agent is in progress.
func (s *Service) noCalls() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		if r.backend != nil {
			return false
		}
	}
	return true
}
