package delegate

import (
	"context"
	"slices"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// poll finds what other replicas have queued.
	poll = time.Second
	// maxRest is the longest that a lane waits for an agent which has not said when to come back.
	maxRest = 2 * time.Second
)

// dispatch starts queued tasks while their agents have room, and returns the time until it should look again.
func (s *Service) dispatch(ctx context.Context) time.Duration {
	if s.draining.Load() {
		return poll
	}
	waiting, err := s.store.QueuedCapabilities(ctx)
	if err != nil {
		return poll
	}
	s.mu.Lock()
	for id, l := range s.lanes {
		l.starved = l.starved && slices.Contains(waiting, id)
	}
	s.mu.Unlock()
	pause := poll
	for _, capabilityID := range waiting {
		pause = min(pause, s.dispatchLane(ctx, capabilityID))
	}
	return pause
}

func (s *Service) dispatchLane(ctx context.Context, capabilityID string) time.Duration {
	s.mu.Lock()
	l := s.lane(capabilityID)
	served, rest, free := l.backend != nil, time.Until(l.notBefore), 0
	if served {
		free = l.capability.MaxConcurrency - l.running
	}
	// The tasks that are being claimed still head the queue, and one more shows whether any is left.
	look := l.claiming + free + 1
	l.starved = true
	s.mu.Unlock()
	switch {
	case !served:
		return s.failUnserved(ctx, capabilityID)
	case rest > 0:
		return rest
	case free <= 0:
		return poll
	}
	head, err := s.store.Queue(ctx, capabilityID, look)
	if err != nil {
		return poll
	}
	left := len(head) == look
	for _, task := range head {
		if r := s.reserve(capabilityID, task, true); r != nil {
			if !s.group.Go(func(context.Context) { s.claim(r) }) {
				s.giveUp(r, nil)
			}
		} else if held, claiming := s.holds(store.TaskRef(task.Ref)); !claiming {
			// A large context is not passed by the small ones behind it.
			if left = true; !held {
				break
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l.starved = left
	return poll
}

func (s *Service) holds(ref store.TaskRef) (held, claiming bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ref]
	return r != nil, r != nil && r.claiming
}

// claim commits the start of a queued task, and runs it.
func (s *Service) claim(r *run) {
	t, err := s.store.Start(r.ref, r.epoch)
	if t != nil && err == nil {
		s.attempt(r, t)
		return
	}
	if err != nil {
		s.rest(r.lane, 0)
	}
	s.giveUp(r, err)
}

// rest pauses a lane whose task could not start, and reports whether it had been working until now.
func (s *Service) rest(l *lane, atLeast time.Duration) (first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// The tasks of one round count as one failure.
	if now.After(l.notBefore) {
		l.failures++
		first = l.failures == 1
	}
	if until := now.Add(max(min(async.Backoff(l.failures), maxRest), atLeast)); until.After(l.notBefore) {
		l.notBefore = until
	}
	return first
}

func (s *Service) working(l *lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.failures = 0
}

// failUnserved ends the queue of a capability that left the manifest while the sidecar was down.
// With replicas it does not: during a roll-out, another may serve what this one does not.
func (s *Service) failUnserved(ctx context.Context, capabilityID string) time.Duration {
	if s.store.Shared() {
		return poll
	}
	head, err := s.store.Queue(ctx, capabilityID, sweepBatch)
	cause := protocol.Errorf(protocol.CodeCapabilityUnavailable, "%s no longer offers %s", s.opts.AppID, capabilityID)
	for _, task := range head {
		if err == nil {
			err = s.stop(ctx, store.TaskRef(task.Ref), protocol.Failed(cause))
		}
	}
	if err != nil {
		return poll
	}
	return 0
}
