package originator

import (
	"cmp"
	"context"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/store"
)

// noteDelay is how long a delegation may be past a step before the store says so. Neither an ALLOW nor
// an acceptance needs a commit, since asking again gets the same answer, and most delegations end sooner than this.
const noteDelay = 100 * time.Millisecond

// resend makes a try for a row that the pump found due.
func (s *Service) resend(ctx context.Context, lane, ref string) error {
	watch := s.watchers.watch(protocol.ID(ref))
	d, err := s.store.DelegationToSend(ctx, protocol.ID(ref))
	switch {
	case d == nil || d.SendAt.IsZero():
		watch.close()
		return err
	case d.Status.Ended():
		watch.close()
		return s.sendCancel(ctx, d)
	case lane == store.LaneGovernance:
		// The DELEGATE goes in the peer's own lane, where a slow peer holds up only itself.
		defer watch.close()
		if allowed, err := s.request(ctx, d, false); !allowed {
			return err
		}
		defer s.pump.Wake()
		return s.store.Postpone(d.ID, agentapi.WaitingForPeer, store.Now())
	}
	return s.advance(ctx, d, watch, false)
}

// advance takes a PENDING delegation through REQUEST and DELEGATE (RFC 5.1, steps 4 to 6), and closes the watch.
// Only on its first try is it certain that no earlier DELEGATE got through.
func (s *Service) advance(ctx context.Context, d *store.Delegation, watch *watch, firstTry bool) error {
	accepted, err := s.offer(ctx, d, firstTry)
	if !accepted {
		watch.close()
		return err
	}
	id := d.ID
	s.unsettled.Add(1)
	// The lane's slot and the context are let go meanwhile.
	s.group.Go(func(ctx context.Context) {
		defer s.unsettled.Add(-1)
		defer watch.close()
		if !watch.awaitEnd(ctx, noteDelay) {
			s.note(id, s.store.Accepted)
		}
	})
	return nil
}

func (s *Service) offer(ctx context.Context, d *store.Delegation, firstTry bool) (accepted bool, err error) {
	if d.WaitingFor == agentapi.WaitingForGovernance {
		if allowed, err := s.request(ctx, d, firstTry); !allowed {
			// It has moved to governance's lane, and says nothing of the peer.
			if err != nil {
				err = context.Canceled
			}
			return false, err
		}
		id := d.ID
		defer time.AfterFunc(noteDelay, func() { s.note(id, s.store.Allowed) }).Stop()
	}
	capability, err := s.store.Contract(ctx, d.Terms.Contract)
	left := async.Seconds(time.Until(d.Deadline))
	if err != nil || left < 1 {
		return false, err
	}
	err = s.opts.Peers.Delegate(ctx, s.delegateMessage(d, capability, left), d.Terms.Span.Self)
	if err == nil {
		return true, nil
	}
	if refusal := protocol.AsError(err); refusal != nil && suggestsChange(refusal.Code) {
		s.opts.Catalog.Invalidate(d.Delegate)
	}
	return false, s.setback(d, protocol.TypeDelegate, agentapi.WaitingForPeer, err, firstTry)
}

// request asks governance. If the delegation is not allowed, it has been ended or postponed.
func (s *Service) request(ctx context.Context, d *store.Delegation, firstTry bool) (allowed bool, err error) {
	capability, err := s.store.Contract(ctx, d.Terms.Contract)
	if err != nil || !time.Now().Before(d.Deadline) {
		return false, err
	}
	decision, err := s.opts.Governance.Decide(ctx, governanceRequest(d, capability))
	if err == nil {
		denial := decision.Denial()
		if denial == nil {
			return true, nil
		}
		err = denial.Bounded()
	}
	return false, s.setback(d, protocol.TypeRequest, agentapi.WaitingForGovernance, err, firstTry)
}

// setback ends a delegation that was refused, and postpones one whose message got no answer.
func (s *Service) setback(
	d *store.Delegation,
	kind protocol.MessageType,
	waitingFor agentapi.WaitingFor,
	err error,
	firstTry bool,
) error {
	refusal := protocol.AsError(err)
	if firstTry {
		refusal = cmp.Or(refusal, signedhttp.Unauthenticated(err))
	}
	if refusal != nil {
		// After a cancel, the refusal still shows that no tokens were used.
		failed := s.conclude(d, false, protocol.Rejected(refusal))
		if failed == nil {
			return nil
		}
		err = failed
	}
	s.opts.Metrics.Retried(kind)
	s.logFor(s.opts.Log.Debug(), d).Err(err).Str("kind", string(kind)).Msg("no answer; will try again")
	// If this is not stored, the claim is released when the store heals.
	_ = s.store.Postpone(d.ID, waitingFor, outbox.NextTry(d.Tries+1, err))
	if d.WaitingFor != waitingFor {
		s.changed(d.ID, nil)
	}
	return err
}

// note stores a step that the delegation has passed. If that fails, the step is taken again later.
func (s *Service) note(id protocol.ID, step func(protocol.ID) (bool, error)) {
	if noted, _ := step(id); noted {
		s.changed(id, nil)
	}
}

func (s *Service) delegateMessage(
	d *store.Delegation,
	capability *manifest.Capability,
	secondsLeft int,
) *protocol.Delegate {
	sources := make([]protocol.Source, len(d.Terms.ContextTypes))
	for i, contextType := range d.Terms.ContextTypes {
		sources[i] = protocol.Source{
			Provider:      s.opts.AppID,
			ContextType:   contextType,
			SchemaVersion: capability.Input(contextType).SchemaVersion,
		}
	}
	return &protocol.Delegate{
		Envelope: protocol.NewEnvelope(
			protocol.TypeDelegate,
		),
		DelegationID:        d.ID,
		Originator:          d.Originator,
		Delegate:            d.Delegate,
		CapabilityID:        d.CapabilityID,
		DelegationDepth:     len(d.Chain()),
		CallbackURL:         d.Terms.CallbackURL,
		TimeoutSeconds:      secondsLeft,
		MaxExecutionSeconds: new(min(secondsLeft, capability.MaxExecutionSeconds)),
		Context:             protocol.Context{AssembledBy: s.opts.AppID, Sources: sources, Payload: d.Context},
	}
}

// suggestsChange is true of the refusals that an outdated manifest would cause.
func suggestsChange(code protocol.Code) bool {
	return code == protocol.CodeCapabilityNotFound || code == protocol.CodeContextNotAllowed ||
		code == protocol.CodeContextInvalid || code == protocol.CodeGovernanceDenied
}

func (s *Service) sendCancel(ctx context.Context, d *store.Delegation) error {
	err := s.opts.Peers.Cancel(ctx, d.Delegate, d.ID)
	if err == nil || protocol.AsError(err) != nil {
		return s.store.PostponeCancel(d.ID, time.Time{})
	}
	s.opts.Metrics.Retried(protocol.TypeCancel)
	_ = s.store.PostponeCancel(d.ID, outbox.NextTry(d.Tries+1, err))
	return err
}
