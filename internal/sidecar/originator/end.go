package originator

import (
	"cmp"
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// endBatch is how many delegations are ended at once, so that their writes share a commit.
	endBatch = 256
	// expiryPoll is how often new deadlines are looked for. No timeout is shorter, so each is found before it passes.
	expiryPoll = time.Second
)

// Cancel ends a delegation as FAILED with the code CANCELLED, unless it has ended already, and returns it. If it has
// ended with a question that is still open, the question is cancelled.
// Once Cancel has returned, no DELEGATE is sent for it.
func (s *Service) Cancel(ctx context.Context, caller Caller, id protocol.ID) (*agentapi.Delegation, error) {
	d, err := s.readBrief(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	cause := protocol.Errorf(protocol.CodeCancelled, "%s cancelled the delegation", s.opts.AppID)
	if err := s.cancel(d, cause); err != nil {
		return nil, err
	}
	// The question may have come after the read above.
	ended, err := s.Wait(ctx, caller, id, 0)
	if err != nil || !ended.Question.Open() {
		return ended, err
	}
	if _, err := s.store.CancelQuestion(id); err != nil {
		return nil, err
	}
	// The delegate is now owed a CANCEL.
	s.pump.Wake()
	return s.Wait(ctx, caller, id, 0)
}

func (s *Service) cancel(d *store.Delegation, cause *protocol.Error) error {
	if !d.Status.Ended() {
		if err := s.withdraw(d, protocol.Failed(cause)); err != nil {
			return err
		}
	}
	// Another call or another replica may have committed the end, and not yet have stopped the DELEGATE.
	s.watchers.withdraw(d.ID)
	return nil
}

// ChildrenCancelled must be called with the children that the store ended together with their parent task.
func (s *Service) ChildrenCancelled(children []*store.Delegation) {
	for _, child := range children {
		s.afterEnd(child)
	}
}

// expire ends each delegation whose deadline has passed (RFC 8.5), and returns how long to wait before looking again.
func (s *Service) expire(ctx context.Context) time.Duration {
	overdue, next, err := s.store.Overdue(ctx, endBatch)
	timeOut := func(d *store.Delegation) error { return s.withdraw(d, s.timeoutOutcome(d)) }
	err = cmp.Or(async.Each(overdue, endBatch, timeOut), err)
	// The store logs its own failures.
	if async.IsPanic(err) {
		s.opts.Log.Error().Err(err).Msg("a bug in imdp interrupted the end of a delegation")
	}
	if err != nil || next.IsZero() {
		return expiryPoll
	}
	return min(s.store.Until(next), expiryPoll)
}

// timeoutOutcome says what the delegation was waiting for and, if that is known, why it did not come.
func (s *Service) timeoutOutcome(d *store.Delegation) protocol.Outcome {
	party := s.opts.Peers.Peers.Find(d.Delegate)
	missing := d.Delegate + " sent no result"
	switch d.WaitingFor {
	case agentapi.WaitingForGovernance:
		party = s.opts.Governance.Server()
		missing = "governance gave no decision"
	case agentapi.WaitingForPeer:
		missing = d.Delegate + " did not accept the delegation"
	}
	cause := protocol.Errorf(protocol.CodeDeadlineExceeded, "%s within %d s", missing, d.Terms.TimeoutSeconds)
	if d.WaitingFor == agentapi.WaitingForApproval {
		party = s.opts.Governance.Server()
		cause = approvalTimeout(d)
	}
	if reason := cmp.Or(d.WaitingReason, lastError(party)); reason != "" {
		cause.Message += ": " + reason
	}
	return protocol.Outcome{Status: protocol.StatusTimeout, Error: cause, ErrorAuthor: protocol.AuthorSidecar}
}

// withdraw ends a delegation that the peer may be working on, so the peer is sent a CANCEL. It does nothing to a
// delegation that has ended.
func (s *Service) withdraw(d *store.Delegation, outcome protocol.Outcome) error {
	ended, err := s.store.End(d, outcome, true)
	if ended != nil {
		s.afterEnd(ended)
	}
	return err
}

// conclude ends a delegation with the answer of a peer or of governance. If the delegation has ended already, the
// answer is taken as a late result, which can still settle its tokens.
func (s *Service) conclude(d *store.Delegation, outcome protocol.Outcome) error {
	if !d.Status.Ended() {
		ended, err := s.store.End(d, outcome, false)
		if ended != nil {
			s.afterEnd(ended)
		}
		if ended != nil || err != nil {
			return err
		}
	}
	news, err := s.store.Late(d.ID, outcome)
	if news {
		withDelegation(s.opts.Log.Info(), d).Str("status", string(outcome.Status)).
			Msg("a result came after the delegation had ended")
		s.notifyChanged(d.ID, nil)
		s.recorders[store.RecordLateTokens].wakeUp()
	}
	return err
}

// afterEnd must follow the commit that ends an open delegation.
func (s *Service) afterEnd(d *store.Delegation) {
	if owesCancel := !d.SendAt.IsZero(); owesCancel {
		s.watchers.withdraw(d.ID)
		s.replicas.Notify(withdrawnNotice + string(d.ID))
		s.pump.Wake()
	}
	// A waiter may delegate again at once, so the ranking is updated before it is woken.
	s.ranking.ended(d)
	s.recorders[d.RecordOwed].wakeUp()
	s.notifyChanged(d.ID, d)
	s.observeEnd(d)
}

// observeEnd logs, counts and traces an end. It uses the public code and never the message, because an agent may have
// quoted its context in either.
func (s *Service) observeEnd(d *store.Delegation) {
	code := d.ErrorCode()
	s.opts.Metrics.DelegationEnded(d.Delegate, d.CapabilityID, d.Status, code, workTime(d))
	s.opts.Tracer.Close(telemetry.Span(d.Terms.Span), telemetry.SpanEnd{
		Name:         "delegation",
		Start:        d.CreatedAt,
		End:          d.EndedAt,
		DelegationID: d.ID,
		Peer:         d.Delegate,
		Capability:   d.CapabilityID,
		Outcome:      string(d.Status),
		Code:         string(code),
	})
	event := withDelegation(s.opts.Log.Info(), d).Str("status", string(d.Status)).Int64("duration_ms", d.DurationMS)
	if code != "" {
		event = event.Str("code", string(code))
	}
	event.Msg("delegation ended")
}
