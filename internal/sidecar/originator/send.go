package originator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// stepDelay is how long after an ALLOW or an acceptance that step is stored. Asking again after a crash gets the
	// same answer, so a delegation that ends within this time safely skips two of its commits.
	stepDelay = 100 * time.Millisecond

	maxReasonLength = 1024
)

// try is one try at taking a PENDING delegation through REQUEST and DELEGATE (RFC 5.1, steps 4 to 6).
type try struct {
	*Service
	d     *store.Delegation
	watch *watch
	// first means that the try directly follows the creation, so no earlier DELEGATE can have reached the peer.
	first bool
	// facts are set for the first try. They are not stored, so a later one reads them from the context again.
	facts protocol.Facts
	// creation is set for the first try, which may begin before the delegation is stored.
	creation *creation
	// grant came with this try's ALLOW. It is not stored, because it lapses before another try could use it.
	grant string
}

// sendStored is the pump's outbox.Send.
func (s *Service) sendStored(ctx context.Context, lane, ref string) error {
	if peer, ok := store.PeerOfCancelLane(lane); ok {
		return s.sendCancel(ctx, peer, protocol.ID(ref))
	}
	watch := s.watchers.open(protocol.ID(ref))
	defer watch.close()
	d, err := s.store.DelegationToSend(ctx, protocol.ID(ref))
	t := &try{Service: s, d: d, watch: watch}
	switch {
	case d == nil || d.SendAt.IsZero():
		return cmp.Or(err, outbox.ErrNotSent)
	case d.Status.Ended():
		// It ended after it was claimed, and its CANCEL is due in another lane.
		return outbox.ErrNotSent
	case lane == store.LaneGovernance || lane == store.LaneIssuer:
		return t.requestOnly(ctx)
	}
	return t.requestAndDelegate(ctx)
}

// requestOnly is a try in governance's lane. It leaves the DELEGATE to the peer's lane, where a slow peer delays only
// its own work.
func (t *try) requestOnly(ctx context.Context) error {
	if allowed, err := t.request(ctx, false); !allowed {
		return err
	}
	reason := lastError(t.opts.Peers.Peers.Find(t.d.Delegate))
	err := t.store.Postpone(t.d.ID, agentapi.WaitingForPeer, t.store.Now(), reason)
	t.notifyChanged(t.d.ID, nil)
	t.pump.Wake()
	return err
}

// requestAndDelegate is a try in the peer's lane.
func (t *try) requestAndDelegate(ctx context.Context) error {
	if t.d.WaitingFor == agentapi.WaitingForPeer {
		return t.delegate(ctx)
	}
	if allowed, _ := t.request(ctx, t.d.Parent == ""); !allowed {
		// Whatever governance did says nothing about the peer's lane.
		return outbox.ErrNotSent
	}
	if t.store.Shared() {
		// Another replica may have ended the delegation during the REQUEST, and its notice may be late or lost.
		stored, _ := t.store.DelegationBrief(ctx, t.d.ID)
		if stored == nil || stored.Status != protocol.StatusPending {
			return outbox.ErrNotSent
		}
	}
	storeAllowed := time.AfterFunc(stepDelay, func() { t.storeStep(t.d.ID, t.store.Allowed) })
	defer storeAllowed.Stop()
	return t.delegate(ctx)
}

// request sends the REQUEST. Unless this try may go on to the DELEGATE, the delegation is ended or left for later.
// A grant is of use only if the DELEGATE follows at once.
func (t *try) request(ctx context.Context, wantsGrant bool) (allowed bool, err error) {
	capability, err := t.store.Contract(ctx, t.d.Terms.Contract)
	if err != nil || t.store.Until(t.d.Deadline) <= 0 {
		return false, cmp.Or(err, outbox.ErrNotSent)
	}
	if !t.first {
		// They were read without an error when the delegation was made.
		t.facts, _ = capability.ReadFacts(t.d.Context)
	}
	request := governanceRequest(t.d, capability, t.facts)
	request.WantsGrant = wantsGrant
	decision, err := t.ask(ctx, request)
	if errors.Is(err, outbox.ErrNotSent) {
		return false, err
	}
	if err == nil && decision.Decision == protocol.Wait {
		return false, t.awaitApproval(t.approvalOf(decision))
	}
	refusal := protocol.AsError(err)
	if err == nil {
		refusal = decision.Denial()
	} else if t.first {
		refusal = cmp.Or(refusal, signedhttp.Unauthenticated(err))
	}
	switch {
	case refusal != nil && err == nil && decision.Stopped:
		// The ALLOW was not stored before a crash, and the peer may be working.
		return false, t.cancel(asAllowed(t.d), protocol.Stop{Reason: decision.Reason}.Cause())
	case refusal != nil:
		return false, t.conclude(t.d, protocol.Rejected(refusal.Bounded()))
	case err != nil:
		return false, t.postpone(ctx, protocol.TypeRequest, agentapi.WaitingForGovernance, err)
	}
	if approval := cmp.Or(t.d.Terms.Approval, t.approvalOf(decision)); approval != nil {
		return false, t.storeApproved(approval)
	}
	t.grant = decision.Grant
	return true, nil
}

// delegate sends the DELEGATE of a delegation that governance has allowed, unless it has been withdrawn.
func (t *try) delegate(ctx context.Context) error {
	capability, err := t.store.Contract(ctx, t.d.Terms.Contract)
	if err != nil {
		return err
	}
	ctx, cancel := t.watch.untilWithdrawn(ctx)
	defer cancel()
	secondsLeft := async.Seconds(t.store.Until(t.d.Deadline))
	if secondsLeft < 1 || ctx.Err() != nil {
		return outbox.ErrNotSent
	}
	result, err := t.opts.Peers.Delegate(ctx, t.delegateMessage(capability, secondsLeft), t.grant, t.d.Terms.Span.Self)
	if err == nil {
		if !t.takeAnswer(ctx, result) {
			t.storeAcceptance(t.d.ID)
		}
		return nil
	}
	if outcome, ok := t.unsignedRefusal(err); ok {
		return t.withdraw(asAllowed(t.d), outcome)
	}
	if refusal := protocol.AsError(err); refusal != nil {
		outcome := protocol.Rejected(explainFollowUpRefusal(t.d, refusal).Bounded())
		if suggestsOldManifest(refusal.Code) {
			t.opts.Catalog.Invalidate(t.d.Delegate)
			explainOldManifest(t.d, outcome.Error)
		}
		if refusal.Code == protocol.CodeCancelled {
			// The peer learnt before this sidecar did that governance has stopped the delegation.
			outcome.Status = protocol.StatusFailed
		}
		return t.conclude(asAllowed(t.d), outcome)
	}
	return t.postpone(ctx, protocol.TypeDelegate, agentapi.WaitingForPeer, err)
}

// unsignedRefusal returns the outcome for an answer that ends a delegation although it need not be signed. That is a
// 413, because the same message would be refused until the deadline, or a 401 to the first try, so that a wrong key
// fails fast. Such an answer does not prove that the peer never got the work. So the outcome has no token count, and
// the peer must be sent a CANCEL.
func (t *try) unsignedRefusal(err error) (outcome protocol.Outcome, ok bool) {
	// After a later try the status is FAILED, because an earlier DELEGATE may have started the work.
	outcome = protocol.Failed(signedhttp.TooLarge(err).Bounded())
	if t.first {
		outcome.Status = protocol.StatusRejected
		outcome.Error = cmp.Or(outcome.Error, signedhttp.Unauthenticated(err).Bounded())
	}
	return outcome, outcome.Error != nil
}

// asAllowed returns a copy of d that is past its ALLOW, which may not have been stored yet. The ALLOW that follows an
// approval is always stored, so a delegation that waits for one stays as it is.
func asAllowed(d *store.Delegation) *store.Delegation {
	if d.WaitingFor == agentapi.WaitingForApproval {
		return d
	}
	allowed := *d
	allowed.WaitingFor = agentapi.WaitingForPeer
	return &allowed
}

// postpone schedules another try after a message got no answer, and returns the error for the pump.
func (t *try) postpone(ctx context.Context, kind protocol.MessageType, from agentapi.WaitingFor, cause error) error {
	if ctx.Err() != nil {
		// It was withdrawn, or the sidecar is stopping, which makes all claimed messages due again.
		return outbox.ErrNotSent
	}
	t.opts.Metrics.Retried(kind)
	withDelegation(t.opts.Log.Debug(), t.d).Err(cause).Str("kind", string(kind)).Msg("no answer; will try again")
	at := t.store.Now().Add(outbox.RetryDelay(t.d.Tries+1, cause))
	reason := t.reasonFor(cause)
	// If this write fails, the message is due again when the store recovers.
	switch {
	case t.d.WaitingFor == agentapi.WaitingForApproval:
		from = agentapi.WaitingForApproval
		_ = t.postponeRepeat(at, reason)
	case from == agentapi.WaitingForGovernance && waitsForIssuer(cause):
		_ = t.store.PostponeForIssuer(t.d, at, reason)
	default:
		_ = t.store.Postpone(t.d.ID, from, at, reason)
	}
	if from != t.d.WaitingFor || reason != t.d.WaitingReason {
		t.notifyChanged(t.d.ID, nil)
	}
	return cause
}

// reasonFor tells a caller why a message got no answer. The stack of a panic goes only to the log.
func (s *Service) reasonFor(cause error) string {
	if async.IsPanic(cause) {
		const what = "a bug in imdp stopped a message from being sent"
		s.opts.Log.Error().Err(cause).Msg(what)
		return what
	}
	return protocol.Clip(cause.Error(), maxReasonLength)
}

// storeAcceptance makes the delegation RUNNING after stepDelay, unless it has ended by then. It waits in a goroutine
// of its own, so that the lane's slot and the context's memory are free meanwhile.
func (s *Service) storeAcceptance(id protocol.ID) {
	watch := s.watchers.open(id)
	s.justAccepted.Add(1)
	s.group.Go(func(ctx context.Context) {
		defer s.justAccepted.Add(-1)
		defer watch.close()
		if !watch.endsWithin(ctx, stepDelay) {
			s.storeStep(id, s.store.Accepted)
		}
	})
}

// storeStep stores a step that the delegation has passed. If that fails, the step is repeated later.
func (s *Service) storeStep(id protocol.ID, step func(protocol.ID) (bool, error)) {
	if stored, _ := step(id); stored {
		s.notifyChanged(id, nil)
	}
}

func (t *try) delegateMessage(capability *manifest.Capability, secondsLeft int) *protocol.Delegate {
	d := t.d
	sources := make([]protocol.Source, len(d.Terms.ContextTypes))
	for i, contextType := range d.Terms.ContextTypes {
		sources[i] = protocol.Source{
			Provider:      t.opts.AppID,
			ContextType:   contextType,
			SchemaVersion: capability.SchemaVersion(contextType),
		}
	}
	return &protocol.Delegate{
		Envelope:            protocol.NewEnvelope(protocol.DelegateType(d.Terms.Continues)),
		DelegationID:        d.ID,
		Originator:          d.Originator,
		Delegate:            d.Delegate,
		CapabilityID:        d.CapabilityID,
		DelegationDepth:     len(d.Chain()),
		Continues:           d.Terms.Continues,
		CallbackURL:         d.Terms.CallbackURL,
		TimeoutSeconds:      secondsLeft,
		MaxExecutionSeconds: new(min(secondsLeft, capability.MaxExecutionSeconds)),
		Context:             protocol.Context{AssembledBy: t.opts.AppID, Sources: sources, Payload: d.Context},
		TakesResult:         true,
		StoredResults:       t.confirmations.take(d.Delegate, t.opts.Limits.MaxBody-delegateSize(d)),
	}
}

// governanceRequest makes the REQUEST, which names the originator at every depth (RFC 8.3).
func governanceRequest(d *store.Delegation, capability *manifest.Capability, facts protocol.Facts) *protocol.Request {
	request := capability.Request(protocol.TypeRequest)
	request.DelegationID = d.ID
	request.AppID = d.Originator
	request.Delegate = d.Delegate
	request.ContextTypes = d.Terms.ContextTypes
	request.ContextSHA256 = d.Terms.ContextSHA256
	request.Facts = facts
	request.Continues = d.Terms.Continues
	request.ConversationID = d.Terms.ConversationID
	request.CanWait = true
	request.MaxWaitSeconds = maxWaitSeconds(d)
	request.TimeoutSeconds = d.Terms.TimeoutSeconds
	request.UserID = d.Terms.UserID
	request.Traceparent = d.Terms.Span.Self
	return request
}

// suggestsOldManifest reports whether a refusal with this code can be caused by an outdated copy of the manifest.
func suggestsOldManifest(code protocol.Code) bool {
	return code == protocol.CodeCapabilityNotFound || code == protocol.CodeContextNotAllowed ||
		code == protocol.CodeContextInvalid || code == protocol.CodeGovernanceDenied
}

// sendCancel reads the delegation only after a failure, because a suspension can make thousands of CANCELs due at once.
func (s *Service) sendCancel(ctx context.Context, peer string, id protocol.ID) error {
	err := s.opts.Peers.Cancel(ctx, peer, id)
	if err == nil || protocol.AsError(err) != nil {
		return s.store.PostponeCancel(id, time.Time{})
	}
	s.opts.Metrics.Retried(protocol.TypeCancel)
	// If this read or write fails, the message is due again when the store recovers.
	if d, _ := s.store.DelegationBrief(ctx, id); d != nil {
		_ = s.store.PostponeCancel(id, s.store.Now().Add(outbox.RetryDelay(d.Tries+1, err)))
	}
	return err
}
