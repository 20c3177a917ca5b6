package originator

import (
	"context"
	"sync"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Result takes a peer's DELEGATE_RESULT (RFC 5.1, step 8), and returns once it is stored.
func (s *Service) Result(ctx context.Context, signer string, m *protocol.DelegateResult) error {
	d, whole, err := s.sentTo(ctx, signer, m.DelegationID)
	if err != nil {
		return err
	}
	if err := protocol.First(
		protocol.Require(m.Delegate == "" || m.Delegate == d.Delegate, "/delegate", "must be that of the DELEGATE"),
		protocol.Require(
			m.Originator == "" || m.Originator == d.Originator,
			"/originator",
			"must be that of the DELEGATE",
		),
		protocol.Require(
			m.CapabilityID == "" || m.CapabilityID == d.CapabilityID,
			"/capability_id",
			"must be that of the DELEGATE",
		),
	); err != nil {
		return err
	}
	capability, err := s.store.Contract(ctx, d.Terms.Contract)
	if err != nil {
		return err
	}
	outcome := capability.CheckOutcome(m.Outcome, s.opts.Limits.MaxNesting)
	if outcome.ErrorCode() == protocol.CodeResultInvalid {
		s.opts.Catalog.Invalidate(signer)
	}
	return s.conclude(d, whole, outcome)
}

// conclude ends a delegation with what another party said or, if it has ended, takes that as a late result.
func (s *Service) conclude(d *store.Delegation, whole bool, outcome protocol.Outcome) error {
	if !d.Status.Ended() {
		ended, err := s.store.End(d, outcome, false)
		if ended != nil {
			s.announce(ended, whole)
		}
		if ended != nil || err != nil {
			return err
		}
	}
	news, err := s.store.Late(d.ID, outcome)
	if news {
		s.logFor(s.opts.Log.Info(), d).
			Str("status", string(outcome.Status)).
			Msg("a result came after the delegation had ended")
		s.changed(d.ID, nil)
		s.wakeRecorder()
	}
	return err
}

// Progress takes a peer's report. One that is out of order, or comes after the end, changes nothing.
func (s *Service) Progress(ctx context.Context, signer string, m *protocol.Progress) error {
	d, _, err := s.sentTo(ctx, signer, m.DelegationID)
	if err != nil || d.Status.Ended() {
		return err
	}
	newer, err := s.store.Report(d.ID, &m.Report)
	if newer {
		s.changed(d.ID, nil)
		if d.Parent != "" {
			s.opts.ChildProgress(d.Parent, d.Delegate, m.Message)
		}
	}
	return err
}

// sentTo finds a delegation that went to signer. To any other peer it does not exist.
func (s *Service) sentTo(
	ctx context.Context,
	signer string,
	id protocol.ID,
) (d *store.Delegation, whole bool, err error) {
	d = s.watchers.fresh(id)
	if whole = d != nil; !whole {
		if d, err = s.store.DelegationBrief(ctx, id); err != nil {
			return nil, false, err
		}
	}
	if d == nil || d.Delegate != signer || d.Terms.Contract == "" {
		return nil, false, protocol.Errorf(protocol.CodeNotFound, "no delegation with this id was sent to you")
	}
	return d, whole, nil
}

// Cancel ends a delegation FAILED/CANCELLED, unless it has ended already, and returns it.
func (s *Service) Cancel(ctx context.Context, caller Caller, id protocol.ID) (*agentapi.Delegation, error) {
	d, err := s.read(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	if !d.Status.Ended() {
		if err := s.withdraw(
			d,
			protocol.Failed(protocol.Errorf(protocol.CodeCancelled, "%s cancelled the delegation", s.opts.AppID)),
		); err != nil {
			return nil, err
		}
	}
	return s.Wait(ctx, caller, id, 0)
}

// ChildrenCancelled follows up the children that the end of their parent task has ended in the store.
func (s *Service) ChildrenCancelled(children []*store.Delegation) {
	for _, child := range children {
		s.announce(child, false)
	}
}

// expire ends each delegation whose deadline has passed with no result (RFC 8.5). No timeout
// is under a second, so looking once a second finds each deadline before it comes.
func (s *Service) expire(ctx context.Context) time.Duration {
	overdue, next, err := s.store.Overdue(ctx, 256)
	// Side by side, they share a commit.
	var ending sync.WaitGroup
	for _, d := range overdue {
		ending.Go(func() { _ = s.withdraw(d, s.timeout(d)) })
	}
	ending.Wait()
	if err != nil || next.IsZero() || !s.store.Healthy() {
		return time.Second
	}
	return min(time.Until(next), time.Second)
}

// timeout says what the delegation was waiting for and, if that party is down, why.
func (s *Service) timeout(d *store.Delegation) protocol.Outcome {
	party, missing := s.opts.Peers.Peers.Find(d.Delegate), d.Delegate+" sent no result"
	switch d.WaitingFor {
	case agentapi.WaitingForGovernance:
		party, missing = s.opts.Governance.Server(), "governance gave no decision"
	case agentapi.WaitingForPeer:
		missing = d.Delegate + " did not accept the delegation"
	}
	cause := protocol.Errorf(protocol.CodeDeadlineExceeded, "%s within %d s", missing, d.Terms.TimeoutSeconds)
	if party != nil {
		if last := party.LastContact(); last != nil && last.Err != nil {
			cause.Message += ": " + last.Err.Error()
		}
	}
	return protocol.Outcome{Status: protocol.StatusTimeout, Error: cause}
}

// withdraw ends a delegation from this side, so that it owes a CANCEL. It does nothing to one that has ended.
func (s *Service) withdraw(d *store.Delegation, outcome protocol.Outcome) error {
	ended, err := s.store.End(d, outcome, true)
	if ended != nil {
		s.announce(ended, false)
	}
	return err
}

// announce follows the commit of an end. If d is whole, waiters get it without reading the store.
func (s *Service) announce(d *store.Delegation, whole bool) {
	if whole {
		s.changed(d.ID, d)
	} else {
		s.changed(d.ID, nil)
	}
	if !d.SendAt.IsZero() {
		s.pump.Wake()
	}
	s.busy.add(d.Delegate, -1)
	s.account(d)
}

// account logs, counts and records an end.
func (s *Service) account(d *store.Delegation) {
	s.wakeRecorder()
	code := d.ErrorCode()
	s.opts.Metrics.DelegationEnded(d.Delegate, d.CapabilityID, d.Status, code, d.EndedAt.Sub(d.CreatedAt))
	s.opts.Tracer.Close(telemetry.Span(d.Terms.Span), telemetry.SpanEnd{
		Name:         "delegation",
		Start:        d.CreatedAt,
		DelegationID: d.ID,
		Peer:         d.Delegate,
		Capability:   d.CapabilityID,
		Outcome:      string(d.Status),
		Code:         string(code),
	})
	event := s.logFor(s.opts.Log.Info(), d).Str("status", string(d.Status)).Int64("duration_ms", d.DurationMS)
	if code != "" {
		// The message stays out: an agent may have quoted its input in it.
		event = event.Str("code", string(code))
	}
	event.Msg("delegation ended")
}
