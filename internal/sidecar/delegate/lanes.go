package delegate

import (
	"context"
	"reflect"
	"sync"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/store"
)

// lane is one capability's share of this replica. Its queue is in the store.
type lane struct {
	// Both are nil for a capability that this process has never offered.
	capability *manifest.Capability
	backend    *countedBackend
	queue      outbox.Quota
	// running counts runs, claiming those of them that are still queued in the store, and bytes their contexts.
	running, claiming int
	bytes             int64
	// starved means that the queue is waiting for room, so no arrival may pass it.
	starved bool
	// The lane rests until notBefore when the agent is not taking work.
	notBefore time.Time
	failures  int
}

// countedBackend counts its calls, so that one which a reload has replaced is closed after the last.
type countedBackend struct {
	backend.Backend
	calls sync.WaitGroup
}

// run is a task's hold on its lane, from just before its start is committed until its attempt is over.
type run struct {
	ref   store.TaskRef
	lane  *lane
	epoch int64
	size  int64
	ctx   context.Context
	stop  context.CancelFunc
	// backend is nil once the call to the agent is over, or if this process made none.
	backend *countedBackend
	// attempt is zero until the start is committed.
	attempt           int
	claiming, aborted bool
}

// SetManifest changes what is offered. Tasks that were accepted keep their terms, and a capability that is withdrawn still serves its queue.
func (s *Service) SetManifest(m *manifest.Manifest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, capability := range m.Capabilities {
		l := s.lane(capability.ID)
		if !sameAgent(l.capability, capability) {
			if old := l.backend; old != nil {
				s.group.Go(func(context.Context) {
					old.calls.Wait()
					old.Close()
				})
			}
			l.backend = &countedBackend{Backend: s.opts.NewBackend(capability)}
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

// lane must be called with mu held.
func (s *Service) lane(capabilityID string) *lane {
	if s.lanes[capabilityID] == nil {
		s.lanes[capabilityID] = &lane{}
	}
	return s.lanes[capabilityID]
}

// makeRoom holds a capability to max_concurrency plus max_queue. Leave may be called more than once.
func (s *Service) makeRoom(
	ctx context.Context,
	capability *manifest.Capability,
) (leave func(), refusal *protocol.Error, err error) {
	s.mu.Lock()
	l := s.lane(capability.ID)
	free := max(capability.MaxConcurrency-l.running+l.claiming, 0)
	s.mu.Unlock()
	room, err := l.queue.Take(
		capability.MaxQueue+free,
		func() (int, error) { return s.store.QueueLength(ctx, capability.ID) },
	)
	if err == nil && !room {
		s.opts.Metrics.Shed("max_queue")
		refusal = protocol.Errorf(protocol.CodeOverloaded, "%s has %d tasks waiting for %s already (max_queue)",
			s.opts.AppID, capability.MaxQueue, capability.ID).RetryAfter(1)
	}
	return sync.OnceFunc(l.queue.Done), refusal, err
}

// reserve returns a run if the task may start now, and otherwise nil.
func (s *Service) reserve(capabilityID string, task store.Item, fromQueue bool) *run {
	epoch, held := s.store.Epoch()
	s.mu.Lock()
	defer s.mu.Unlock()
	l, ref := s.lane(capabilityID), store.TaskRef(task.Ref)
	if !held || !s.recovered.Load() || s.draining.Load() || s.runs[ref] != nil || l.starved && !fromQueue ||
		time.Now().Before(l.notBefore) {
		return nil
	}
	if l.running >= l.capability.MaxConcurrency || l.bytes+task.Size > s.opts.Limits.BytesInFlight && l.bytes > 0 {
		l.starved = l.starved || fromQueue
		return nil
	}
	r := s.hold(l, ref, epoch)
	r.backend, r.size, r.claiming = l.backend, task.Size, fromQueue
	r.backend.calls.Add(1)
	if l.bytes += r.size; fromQueue {
		l.claiming++
	}
	return r
}

// hold must be called with mu held.
func (s *Service) hold(l *lane, ref store.TaskRef, epoch int64) *run {
	r := &run{ref: ref, lane: l, epoch: epoch}
	r.ctx, r.stop = context.WithCancel(s.calls)
	s.runs[ref] = r
	l.running++
	return r
}

// begun notes that the run's start is committed.
func (s *Service) begun(r *run, attempt int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.attempt = attempt
	r.claimed()
}

func (r *run) claimed() {
	if r.claiming {
		r.claiming = false
		r.lane.claiming--
	}
}

// hangUp notes that the run's call is over. With keep, the run holds its place until its task ends.
func (s *Service) hangUp(r *run, keep bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.backend != nil {
		r.backend.calls.Done()
		r.backend = nil
	}
	r.lane.bytes -= r.size
	r.size = 0
	r.claimed()
	if !keep || r.aborted {
		s.release(r)
	} else if r.lane.starved {
		s.toDispatch.Raise()
	}
}

// giveUp frees a run that did not start. After an error the start may have been committed all the same.
func (s *Service) giveUp(r *run, err error) {
	s.hangUp(r, false)
	if err != nil {
		s.reconciled.Store(false)
	}
}

// release must be called with mu held.
func (s *Service) release(r *run) {
	r.stop()
	if s.runs[r.ref] != r {
		return
	}
	delete(s.runs, r.ref)
	if r.lane.running--; r.lane.starved {
		s.toDispatch.Raise()
	}
}

// abort stops whatever this replica is doing for a task that has ended.
func (s *Service) abort(ref store.TaskRef) { s.abortIf(ref, func(*run) bool { return true }) }

func (s *Service) abortIf(ref store.TaskRef, matches func(*run) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ref]
	if r == nil || !matches(r) {
		return
	}
	// A call keeps its place until it has returned, so max_concurrency holds.
	if r.aborted = true; r.backend != nil {
		r.stop()
	} else {
		s.release(r)
	}
}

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
