package delegate

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/outbox"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// lane holds what this replica knows about one capability. The capability's queue is in the store.
type lane struct {
	id string
	// capability is nil if it has not been in the manifest since this process started.
	capability *manifest.Capability
	// backend is nil until a run needs it, and again after it has been closed.
	backend *countedBackend
	queue   outbox.Quota
	// running counts the lane's runs, and claiming counts those whose task is still queued in the store.
	running, claiming int
	// bytes is the size of the contexts that the runs hold in memory.
	bytes int64
	// backlogged means that queued tasks are waiting for room, so a new task must queue behind them.
	backlogged bool
	// quick means that the last call to the agent was answered within replyWait.
	quick bool

	// After tasks have failed to start, the lane starts none until pausedUntil.
	pausedUntil time.Time
	failures    int
	// waiting is the reason for the pause that the senders of queued tasks have been given, or "".
	waiting string
}

// countedBackend counts the calls in progress, so that a back end can be closed after its last call.
type countedBackend struct {
	backend.Backend
	calls sync.WaitGroup
}

// SetManifest changes what this app offers. Accepted tasks keep their terms. A capability that leaves the manifest
// still serves its queue, and its back end is closed after that.
func (s *Service) SetManifest(m *manifest.Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, capability := range m.Capabilities {
		l := s.laneLocked(capability.ID)
		if !sameAgent(l.capability, capability) {
			s.closeBackendLocked(l)
		}
		l.capability = capability
	}
	s.offered.Store(&offering{m, m.Document(s.opts.AppID)})
	s.toDispatch.Raise()
}

func sameAgent(old, current *manifest.Capability) bool {
	if old == nil {
		return false
	}
	before, _ := old.Contract()
	after, _ := current.Contract()
	return before == after && reflect.DeepEqual(old.Run, current.Run)
}

// runOf returns how a capability's agent is called. A stored contract does not say that.
func (s *Service) runOf(capabilityID string) manifest.Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	if capability := s.laneLocked(capabilityID).capability; capability != nil {
		return capability.Run
	}
	return manifest.Run{}
}

// laneLocked returns a capability's lane. Like every method whose name ends in Locked, it needs mu to be held.
func (s *Service) laneLocked(capabilityID string) *lane {
	if s.lanes[capabilityID] == nil {
		s.lanes[capabilityID] = &lane{id: capabilityID}
	}
	return s.lanes[capabilityID]
}

// holdBackendLocked counts a call of a lane's back end, and returns the back end. It returns nil if there is none.
func (s *Service) holdBackendLocked(l *lane) *countedBackend {
	if l.backend == nil && l.capability != nil {
		l.backend = &countedBackend{Backend: s.opts.NewBackend(l.capability)}
	}
	if l.backend != nil {
		l.backend.calls.Add(1)
	}
	return l.backend
}

// closeBackendLocked takes the back end from a lane, and closes it when its calls have returned.
func (s *Service) closeBackendLocked(l *lane) {
	old := l.backend
	l.backend = nil
	if old != nil {
		s.spawn(func() {
			old.calls.Wait()
			old.Close()
		})
	}
}

// scanQueues lists the capabilities that have queued tasks. It also closes the back end of each capability that has
// left the manifest and has nothing left to serve.
func (s *Service) scanQueues(ctx context.Context) ([]string, error) {
	queued, err := s.store.QueuedCapabilities(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.lanes {
		l.backlogged = slices.Contains(queued, id)
		if !l.backlogged && l.running == 0 && s.offered.Load().manifest.Find(id) == nil {
			s.closeBackendLocked(l)
		}
	}
	return queued, nil
}

// enterQueue takes a place for a new task, within max_concurrency plus max_queue. Call leave once the task is stored
// or refused. Further calls of it do nothing.
func (s *Service) enterQueue(
	ctx context.Context, capability *manifest.Capability,
) (leave func(), refusal *protocol.Error, err error) {
	s.mu.Lock()
	l := s.laneLocked(capability.ID)
	free := max(capability.MaxConcurrency-l.running+l.claiming, 0)
	s.mu.Unlock()
	count := func() (int, error) { return s.store.QueueLength(ctx, capability.ID) }
	room, err := l.queue.Take(capability.MaxQueue+free, count)
	if err != nil {
		return nil, nil, err
	}
	if !room {
		s.opts.Metrics.Shed("max_queue")
		return nil, protocol.Errorf(protocol.CodeOverloaded, "%s has %d tasks waiting for %s already (max_queue)",
			s.opts.AppID, capability.MaxQueue, capability.ID).RetryAfter(1), nil
	}
	return sync.OnceFunc(l.queue.Done), nil, nil
}
