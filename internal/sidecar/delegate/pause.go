package delegate

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"syscall"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

const (
	// maxPause is the longest that a lane waits for an agent that has not said when to try again.
	maxPause = 2 * time.Second
	// failuresToReport is the number of failures in a row after which senders are told why their tasks wait.
	failuresToReport = 3
	// takenAfter is how long a call must last to count as a sign that the agent takes work again.
	takenAfter = time.Second
)

// pause stops a lane for a while, because the run's task could not start. If that keeps happening, the senders of the
// queued tasks are told the reason.
func (s *Service) pause(r *run, reason string, atLeast time.Duration) {
	l := r.lane
	s.mu.Lock()
	now := time.Now()
	// Tasks that were started together count as one failure.
	counts := !now.Before(l.pausedUntil)
	if counts {
		l.failures++
	}
	backoff := min(async.Backoff(l.failures), maxPause)
	l.pausedUntil = now.Add(max(backoff, atLeast, l.pausedUntil.Sub(now)))
	first := counts && l.failures == 1
	lasting := l.failures >= failuresToReport || atLeast > 0
	s.mu.Unlock()

	if first {
		// The error itself may quote the agent, so it is stored with the task and not logged.
		s.opts.Log.Warn().Str("capability_id", l.id).Str("delegation_id", string(r.ref.ID())).Str("reason", reason).
			Msg("the agent is not taking work, or cannot be given any; tasks wait until their deadlines")
	}
	if lasting && !s.setWaiting(l, reason) {
		// This task may not have been in the queue when the others were told.
		s.reportWaiting(r.ref, reason)
	}
}

// markWorking notes that the lane's agent takes work.
func (s *Service) markWorking(l *lane) {
	s.mu.Lock()
	l.failures = 0
	s.mu.Unlock()
	s.setWaiting(l, "")
}

// setWaiting sets the reason why a lane's tasks wait, or "" for none. If that is a change, it tells their senders
// and reports true.
func (s *Service) setWaiting(l *lane, reason string) (changed bool) {
	s.mu.Lock()
	changed = l.waiting != reason
	l.waiting = reason
	s.mu.Unlock()
	if changed {
		// Progress is best effort, so a failed read is ignored.
		queued, _ := s.store.Queue(s.calls, l.id, math.MaxInt32)
		for _, task := range queued {
			s.reportWaiting(store.TaskRef(task.Ref), reason)
		}
	}
	return changed
}

func (s *Service) waitingReason(capabilityID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.laneLocked(capabilityID).waiting
}

// reportWaiting tells a task's sender why the task cannot start. An empty reason withdraws the earlier one.
func (s *Service) reportWaiting(ref store.TaskRef, reason string) {
	report := protocol.Report{Message: "waiting: " + reason, Waiting: reason}
	if reason == "" {
		report.Message = "the agent of " + s.opts.AppID + " takes work again"
	}
	s.sendProgress(ref, report)
}

// watchRecovery is for a call to an agent that was not taking work. If the call lasts, the agent has taken the task,
// so the reason for waiting is withdrawn. Call stop when the call returns.
func (s *Service) watchRecovery(r *run) (stop func() bool) {
	if s.waitingReason(r.lane.id) == "" {
		return func() bool { return false }
	}
	return time.AfterFunc(takenAfter, func() { s.spawn(func() { s.markTaken(r) }) }).Stop
}

// markTaken notes that the agent has taken the task of a run whose sender was told that it waits.
func (s *Service) markTaken(r *run) {
	s.markWorking(r.lane)
	s.mu.Lock()
	reported := r.reported
	s.mu.Unlock()
	if !reported {
		s.reportWaiting(r.ref, "")
	}
}

// notStartedReason describes for the sender why the agent did not take a task. The error's own text stays here,
// because it may hold addresses or the agent's words.
func (s *Service) notStartedReason(err error) string {
	agent := "the agent of " + s.opts.AppID
	if status, answered := errors.AsType[*backend.StatusError](err); answered {
		return fmt.Sprintf("%s is busy or not ready (HTTP status %d)", agent, status.Status)
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return agent + " is down (connection refused)"
	case errors.As(err, new(*net.DNSError)):
		return agent + " is unreachable (its host name does not resolve)"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return agent + " is unreachable (its TLS certificate is not trusted)"
	case errors.As(err, new(net.Error)):
		return agent + " is down or unreachable"
	}
	return agent + " is busy or not ready"
}
