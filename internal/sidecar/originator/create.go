package originator

import (
	"cmp"
	"context"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/outbox"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Submission is a request together with its headers.
type Submission struct {
	agentapi.Request
	// IdempotencyKey, if it is set, makes a repeat of the request return the first delegation.
	IdempotencyKey string
	Traceparent    string
	// Lenient asks for a language model's mistakes to be corrected if the context is not valid as it stands.
	Lenient bool
	// Session is the caller's own name for a new conversation. Its follow-ups inherit it; see TurnsOfSession.
	Session string
}

// Create makes a delegation, and returns once it is stored. A request that is refused also makes a delegation, which
// has ended as REJECTED. An error means that no delegation was made.
func (s *Service) Create(ctx context.Context, caller Caller, sub *Submission) (*agentapi.Delegation, error) {
	draft, malformed := s.newDraft(caller, sub)
	if malformed != nil {
		return nil, malformed
	}
	draft.Terms.Session = sub.Session
	admit := store.Admission{MaxChildren: s.opts.Limits.MaxChildren}
	parentSpan := sub.Traceparent
	if task := caller.Task; task != nil {
		admit.ParentAttempt = task.Attempt
		parentSpan = cmp.Or(parentSpan, task.Terms.Span.Self)
	}
	if sub.IdempotencyKey != "" {
		admit.IdempotencyKey = caller.scopedKey(sub.IdempotencyKey)
		draft.Terms.RequestSHA256 = requestDigest(sub.Request)
	}
	unlock, err := s.lockKey(ctx, admit.IdempotencyKey)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if earlier, err := s.findRepeated(ctx, caller, admit, draft); earlier != nil || err != nil {
		return earlier, err
	}
	if caller.Task == nil && s.draining.Load() {
		return nil, protocol.Errorf(protocol.CodeUnavailable, "this sidecar is shutting down").RetryAfter(1)
	}
	if draft.SealedUserToken != nil {
		if err := s.checkReplicasCanSend(ctx, "user_token"); err != nil {
			return nil, err
		}
	}
	draft.Terms.Span = store.Span(s.opts.Tracer.Open(parentSpan))
	p, err := s.makePlan(ctx, draft)
	if err == nil {
		err = s.admit(ctx, p, admit)
	}
	if err == nil {
		return s.view(p.Delegation), nil
	}
	// A simultaneous request with the same key may have been stored first.
	if earlier, err := s.findRepeated(ctx, caller, admit, draft); earlier != nil || err != nil {
		return earlier, err
	}
	return nil, err
}

// DryRun says whether a request would be allowed, and what would be withheld. It stores nothing and sends no context.
func (s *Service) DryRun(ctx context.Context, caller Caller, sub *Submission) (*agentapi.DryRun, error) {
	draft, malformed := s.newDraft(caller, sub)
	if malformed != nil {
		return nil, malformed
	}
	p, err := s.makePlan(ctx, draft)
	if err != nil {
		return nil, err
	}
	decision := &protocol.Decision{Decision: protocol.Deny}
	if p.refusal == nil {
		decision, p.refusal = s.askDryRun(ctx, p)
	}
	if p.refusal == nil && decision.Decision == protocol.Deny {
		p.refusal = decision.Denial()
	}
	return &agentapi.DryRun{
		DryRun:       true,
		Allowed:      decision.Decision == protocol.Allow,
		Decision:     decision.Decision,
		Delegate:     p.Delegate,
		CapabilityID: p.CapabilityID,
		RuleID:       decision.RuleID,
		Governance:   decision.Governance,
		Approval:     s.approvalOf(decision),
		Error:        p.refusal,
		Withheld:     p.Withheld,
	}, nil
}

// admit stores a plan, within the sidecar's limits.
func (s *Service) admit(ctx context.Context, p plan, admit store.Admission) error {
	defer s.creating.Add(-1)
	if s.creating.Add(1) > int64(s.opts.Limits.MaxRequests) {
		return s.overloaded("limits.max_requests", "this sidecar is storing as many new delegations at once as it may")
	}
	if p.refusal != nil {
		return s.storeRefused(p, admit)
	}
	lanes := []string{store.LaneGovernance, p.Delegate}
	if p.SealedUserToken != nil {
		lanes = append(lanes, store.LaneIssuer)
	}
	for _, lane := range lanes {
		quota, err := s.takePlace(ctx, lane)
		if err != nil {
			return err
		}
		defer quota.Done()
	}
	return s.storeAndSend(p, admit)
}

func (s *Service) storeRefused(p plan, admit store.Admission) error {
	d := p.Delegation
	d.Outcome = protocol.Rejected(p.refusal)
	d.EndedAt = s.store.Now()
	d.Context = nil
	d.SealedUserToken = nil
	if err := s.store.Create(d, admit); err != nil {
		return err
	}
	s.recorders[store.RecordUnallowed].wakeUp()
	s.observeEnd(d)
	return nil
}

// storeAndSend stores a delegation as PENDING. If its lane has a free slot, it starts the first try at once.
func (s *Service) storeAndSend(p plan, admit store.Admission) (err error) {
	d := p.Delegation
	if d.Terms.Contract, err = s.store.KeepContract(p.capability); err != nil {
		return err
	}
	var slot *outbox.Slot
	if s.pump.Tripped(store.LaneGovernance) || s.pump.Tripped(d.Delegate) {
		// It waits for the probe of whichever lane is tripped. If that is the peer's, a denial still comes at once.
		admit.Lane = store.LaneGovernance
	} else {
		slot = s.pump.Reserve(d.Delegate, len(d.Context))
	}
	d.Status = protocol.StatusPending
	d.WaitingFor = agentapi.WaitingForGovernance
	d.SendAt = s.pump.SendAt(slot)

	watch := s.watchers.openNew(*d)
	commit := &creation{done: make(chan struct{})}
	defer close(commit.done)
	first := &try{Service: s, d: d, watch: watch, first: true, facts: p.facts, creation: commit}
	start := func() {
		s.pump.Go(slot, func(ctx context.Context) error {
			defer watch.close()
			return first.requestAndDelegate(ctx)
		})
	}
	early := slot != nil && s.mayAskBeforeCommit(d, admit)
	if early {
		start()
	}
	if commit.err = s.store.Create(d, admit); commit.err == nil {
		s.ranking.add(d.Delegate, 1)
	}
	switch {
	case early:
	case commit.err != nil:
		watch.close()
		slot.Release()
	case slot == nil:
		watch.close()
		s.pump.Wake()
	default:
		start()
	}
	return commit.err
}

// takePlace enforces limits.max_pending for a lane. The caller must call Done on the quota that it returns.
func (s *Service) takePlace(ctx context.Context, lane string) (*outbox.Quota, error) {
	found, _ := s.quotas.LoadOrStore(lane, new(outbox.Quota))
	quota := found.(*outbox.Quota)
	taken, err := quota.Take(s.opts.Limits.MaxPending, func() (int, error) { return s.store.Requests.Count(ctx, lane) })
	if err == nil && !taken {
		err = s.overloaded("limits.max_pending", "as many delegations are waiting for "+lane+" as may")
	}
	return quota, err
}

func (s *Service) overloaded(limit, what string) error {
	s.opts.Metrics.Shed(limit)
	return protocol.Errorf(protocol.CodeOverloaded, "%s (%s)", what, limit).RetryAfter(1)
}

// checkReplicasCanSend returns an error while a replica of the first release is running. That replica could pick up the
// delegation, and would send a follow-up as new work, or work with a user_token for an unverified user.
func (s *Service) checkReplicasCanSend(ctx context.Context, what string) error {
	old, err := s.store.HasFirstReleaseReplica(ctx)
	if old {
		return protocol.Errorf(protocol.CodeUnavailable,
			"a replica of this sidecar is too old to send %s; upgrade them all", what).RetryAfter(1)
	}
	return err
}
