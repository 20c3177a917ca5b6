package delegate

import (
	"context"
	"sync"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// relay holds the newest report of each task whose reports are being sent. It is never stored: progress is best effort.
type relay struct {
	mu       sync.Mutex
	waiting  map[store.TaskRef]*pendingReport
	sequence int64
}

// pendingReport has a nil report once the newest has been taken for sending.
type pendingReport struct{ report *protocol.Report }

// Progress takes a report from the agent at work on t. It counts as a heartbeat.
func (s *Service) Progress(ctx context.Context, t *store.Task, p agentapi.Progress) error {
	if err := (&protocol.Report{Fraction: p.Fraction}).Validate(); err != nil {
		return err
	}
	s.report(t.Ref, p)
	return s.heartbeat(ctx, t)
}

// ChildProgress passes a child's progress up the chain. It says nothing of the parent's own agent, so it is no heartbeat.
func (s *Service) ChildProgress(parent store.TaskRef, delegate, message string) {
	if message != "" {
		s.report(parent, agentapi.Progress{Message: delegate + ": " + message})
	}
}

func (s *Service) heartbeat(ctx context.Context, t *store.Task) error {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil || capability.HeartbeatSeconds == 0 {
		return err
	}
	return s.store.Heartbeat(t, nextHeartbeat(t, capability))
}

// report sends progress without waiting. A report that comes while another is on its way replaces any that is waiting.
func (s *Service) report(ref store.TaskRef, p agentapi.Progress) {
	report := &protocol.Report{Message: p.Message, Fraction: p.Fraction}
	if report.Validate() != nil {
		report.Fraction = nil
	}
	if report.Message == "" && report.Fraction == nil {
		return
	}
	relay := &s.progress
	relay.mu.Lock()
	defer relay.mu.Unlock()
	// The clock keeps sequences rising across restarts and replicas without a write.
	relay.sequence = max(relay.sequence+1, time.Now().UnixMicro())
	report.Sequence = relay.sequence
	if pending := relay.waiting[ref]; pending != nil {
		pending.report = report
		return
	}
	relay.waiting[ref] = &pendingReport{report}
	s.group.Go(func(ctx context.Context) {
		for next := relay.take(ref); next != nil; next = relay.take(ref) {
			_ = s.opts.Peers.Progress(ctx, ref.Sender(), ref.ID(), *next)
		}
	})
}

func (r *relay) take(ref store.TaskRef) *protocol.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := r.waiting[ref]
	report := pending.report
	if pending.report = nil; report == nil {
		delete(r.waiting, ref)
	}
	return report
}
