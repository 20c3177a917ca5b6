package delegate

import (
	"context"
	"sync"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// progressQueue holds the newest unsent report of each task. Progress is best effort, so it is never stored.
type progressQueue struct {
	mu sync.Mutex
	// next has an entry for each task that has a goroutine sending its reports. The value is nil if none is waiting.
	next     map[store.TaskRef]*protocol.Report
	sequence int64
}

// Progress takes a report from the agent that works on t. It counts as a heartbeat.
func (s *Service) Progress(ctx context.Context, t *store.Task, p agentapi.Progress) error {
	if err := (&protocol.Report{Fraction: p.Fraction}).Validate(); err != nil {
		return err
	}
	s.relayProgress(t.Ref, p)
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return err
	}
	return s.heartbeat(t, capability)
}

func (s *Service) heartbeat(t *store.Task, capability *manifest.Capability) error {
	if capability.HeartbeatSeconds == 0 {
		return nil
	}
	return s.store.Heartbeat(t, s.nextHeartbeat(t, capability))
}

// nextHeartbeat is when the sweep must next look at a detached task.
func (s *Service) nextHeartbeat(t *store.Task, capability *manifest.Capability) time.Time {
	due := s.store.Now().Add(time.Duration(capability.HeartbeatSeconds) * time.Second)
	if capability.HeartbeatSeconds > 0 && due.Before(t.Deadline) {
		return due
	}
	return t.Deadline
}

// relayProgress sends an agent's report to the sender of its task, and no further.
func (s *Service) relayProgress(ref store.TaskRef, p agentapi.Progress) {
	report := protocol.Report{Message: p.Message, Fraction: p.Fraction}
	if report.Validate() != nil {
		report.Fraction = nil
	}
	if report.Message == "" && report.Fraction == nil {
		return
	}
	s.mu.Lock()
	if r := s.runs[ref]; r != nil {
		r.reported = true
	}
	s.mu.Unlock()
	s.sendProgress(ref, report)
}

// sendProgress sends a report in the background. While one report is in flight, only the newest of the rest is kept.
func (s *Service) sendProgress(ref store.TaskRef, report protocol.Report) {
	q := &s.progress
	q.mu.Lock()
	defer q.mu.Unlock()
	// Starting from the clock keeps the sequence rising across restarts and replicas, without a write.
	q.sequence = max(q.sequence+1, s.store.Now().UnixMicro())
	report.Sequence = q.sequence
	_, sending := q.next[ref]
	q.next[ref] = &report
	if sending {
		return
	}
	s.spawn(func() {
		for next := q.take(ref); next != nil; next = q.take(ref) {
			_ = s.opts.Peers.Progress(s.group.Context(), ref.Sender(), ref.ID(), *next)
		}
	})
}

// take returns the task's waiting report. After it has returned nil, the calling goroutine must stop.
func (q *progressQueue) take(ref store.TaskRef) *protocol.Report {
	q.mu.Lock()
	defer q.mu.Unlock()
	report := q.next[ref]
	q.next[ref] = nil
	if report == nil {
		delete(q.next, ref)
	}
	return report
}
