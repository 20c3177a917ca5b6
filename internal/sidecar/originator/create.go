package originator

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/store"
)

// envelopeRoom is what a DELEGATE may need besides its payload: a part for itself, and one for each context type.
const envelopeRoom, sourceRoom = 2048, 512

// Submission is a request, with what travels beside it.
type Submission struct {
	agentapi.Request
	// IdempotencyKey, if set, makes a repeat of the request return the first delegation.
	IdempotencyKey string
	Traceparent    string
}

// Create makes a delegation, and returns once it is stored. One that is refused
// is a delegation too, which has ended REJECTED; an error means that none was made.
func (s *Service) Create(ctx context.Context, caller Caller, sub *Submission) (*agentapi.Delegation, error) {
	given, refusal := s.check(caller, sub)
	if refusal != nil {
		return nil, refusal
	}
	admit := store.Admission{MaxChildren: s.opts.Limits.MaxChildren}
	draft := s.draft(caller, &sub.Request)
	parentSpan := sub.Traceparent
	if task := caller.Task; task != nil {
		if admit.ParentAttempt = task.Attempt; parentSpan == "" {
			parentSpan = task.Terms.Span.Self
		}
	}
	if sub.IdempotencyKey != "" {
		admit.IdempotencyKey, draft.Terms.RequestSHA256 = string(
			draft.Parent,
		)+"\n"+sub.IdempotencyKey, digest(
			sub.Request,
		)
		if first, err := s.repeat(ctx, admit.IdempotencyKey, draft.Terms.RequestSHA256); first != nil || err != nil {
			return first, err
		}
	}
	if caller.Task == nil && s.draining.Load() {
		return nil, protocol.Errorf(protocol.CodeUnavailable, "this sidecar is shutting down").RetryAfter(1)
	}
	draft.Terms.Span = store.Span(s.opts.Tracer.Open(parentSpan))
	p, err := s.plan(ctx, draft, caller, &sub.Request, given)
	if err != nil {
		return nil, err
	}
	switch err := s.admit(ctx, p, admit); {
	case err == nil:
		return view(p.Delegation), nil
	case !errors.Is(err, store.ErrKeyTaken) && !errors.Is(err, store.ErrChildLimit) && !errors.Is(err, store.ErrParentEnded):
		return nil, err
	default:
		return s.notAdmitted(ctx, err, admit, draft.Terms.RequestSHA256)
	}
}

// notAdmitted explains why the store took no new delegation. A twin under the same key may have got there first.
func (s *Service) notAdmitted(
	ctx context.Context,
	why error,
	admit store.Admission,
	requestSHA256 string,
) (*agentapi.Delegation, error) {
	if errors.Is(why, store.ErrParentEnded) {
		return nil, store.ErrAttemptOver()
	}
	if admit.IdempotencyKey != "" {
		if first, err := s.repeat(ctx, admit.IdempotencyKey, requestSHA256); first != nil || err != nil {
			return first, err
		}
	}
	if errors.Is(why, store.ErrChildLimit) {
		return nil, protocol.Errorf(
			protocol.CodeChildLimit,
			"this task has made its %d sub-delegations (limits.max_children); finish it with what it has",
			admit.MaxChildren,
		)
	}
	return nil, protocol.Errorf(protocol.CodeUnavailable, "a request with this Idempotency-Key was refused a moment ago; try again").
		RetryAfter(1)
}

// DryRun says whether a request would be allowed and what would be withheld. It stores and sends nothing of it.
func (s *Service) DryRun(ctx context.Context, caller Caller, sub *Submission) (*agentapi.DryRun, error) {
	given, refusal := s.check(caller, sub)
	if refusal != nil {
		return nil, refusal
	}
	p, err := s.plan(ctx, s.draft(caller, &sub.Request), caller, &sub.Request, given)
	if err != nil {
		return nil, err
	}
	answer := &agentapi.DryRun{
		DryRun:       true,
		Decision:     protocol.Deny,
		Delegate:     p.Delegate,
		CapabilityID: p.CapabilityID,
		Withheld:     p.Withheld,
		Error:        p.refusal,
	}
	if answer.Error == nil {
		var decision *protocol.Decision
		if decision, answer.Error = s.tryOut(ctx, p); decision != nil {
			answer.Decision, answer.RuleID, answer.Governance, answer.Error = decision.Decision, decision.RuleID, decision.Governance, decision.Denial()
		}
	}
	answer.Allowed = answer.Error == nil
	return answer, nil
}

// check refuses a malformed call.
func (s *Service) check(caller Caller, sub *Submission) (scope.Context, *protocol.Error) {
	if err := sub.Validate(); err != nil {
		return scope.Context{}, err
	}
	if !protocol.ValidLabel(sub.IdempotencyKey) {
		return scope.Context{}, protocol.Errorf(
			protocol.CodeInvalidMessage,
			"Idempotency-Key must be %s",
			protocol.LabelRule,
		)
	}
	if caller.Task != nil && sub.UserID != "" && sub.UserID != caller.Task.Terms.Governance.UserID {
		return scope.Context{}, protocol.Invalid(
			"/user_id",
			"must be left out: a sub-delegation acts for its parent's user",
		)
	}
	if err := sub.Context.CheckNesting("a context value", s.opts.Limits.MaxNesting, 1); err != nil {
		return scope.Context{}, err
	}
	return scope.Split(sub.Context)
}

func (s *Service) plan(
	ctx context.Context,
	draft plan,
	caller Caller,
	request *agentapi.Request,
	given scope.Context,
) (plan, error) {
	offers, refusal := s.candidates(ctx, draft, given)
	p := draft
	if p.refusal = refusal; refusal == nil {
		p = s.choose(ctx, draft, caller, request, given, offers)
	}
	if int64(len(p.Context)+envelopeRoom+sourceRoom*len(p.Terms.ContextTypes)) > s.opts.Limits.MaxBody {
		return p, httpx.TooLarge("the DELEGATE for this context", s.opts.Limits.MaxBody)
	}
	// A search that the caller cut short has found nothing, which is no reason to refuse.
	if p.refusal != nil {
		return p, ctx.Err()
	}
	return p, nil
}

// admit stores the plan and sets it going.
func (s *Service) admit(ctx context.Context, p plan, admit store.Admission) (err error) {
	defer s.intake.Add(-1)
	if s.intake.Add(1) > int64(s.opts.Limits.MaxRequests) {
		return s.overloaded("limits.max_requests", "this sidecar is storing as many new delegations at once as it may")
	}
	d := p.Delegation
	if p.refusal != nil {
		d.Outcome, d.EndedAt, d.Context = protocol.Rejected(p.refusal), store.Now(), nil
		if err = s.store.Create(d, admit); err == nil {
			s.account(d)
		}
		return err
	}
	for _, lane := range []string{store.LaneGovernance, d.Delegate} {
		done, err := s.makeRoom(ctx, lane)
		if err != nil {
			return err
		}
		defer done()
	}
	if d.Terms.Contract, err = s.store.KeepContract(p.capability); err != nil {
		return err
	}
	slot := s.pump.Reserve(d.Delegate, len(d.Context))
	d.Status, d.WaitingFor, d.SendAt = protocol.StatusPending, agentapi.WaitingForGovernance, slot.SendAt()
	watch := s.watchers.watchNew(d)
	if err := s.store.Create(d, admit); err != nil {
		watch.close()
		slot.Release()
		return err
	}
	s.busy.add(d.Delegate, 1)
	if slot == nil {
		watch.close()
	}
	s.pump.Go(slot, func(ctx context.Context) error { return s.advance(ctx, d, watch, true) })
	return nil
}

// makeRoom holds a lane to limits.max_pending.
func (s *Service) makeRoom(ctx context.Context, lane string) (done func(), err error) {
	found, ok := s.pending.Load(lane)
	if !ok {
		found, _ = s.pending.LoadOrStore(lane, new(outbox.Quota))
	}
	quota := found.(*outbox.Quota)
	room, err := quota.Take(s.opts.Limits.MaxPending, func() (int, error) { return s.store.Requests.Count(ctx, lane) })
	if err == nil && !room {
		err = s.overloaded("limits.max_pending", "as many delegations are waiting for "+lane+" as may")
	}
	return quota.Done, err
}

func (s *Service) overloaded(limit, what string) error {
	s.opts.Metrics.Shed(limit)
	return protocol.Errorf(protocol.CodeOverloaded, "%s (%s)", what, limit).RetryAfter(1)
}

// repeat returns the delegation that holds the key, if there is one and it was for the same request.
func (s *Service) repeat(ctx context.Context, key, requestSHA256 string) (*agentapi.Delegation, error) {
	first, err := s.store.DelegationByKey(ctx, key)
	if first == nil {
		return nil, err
	}
	if first.Terms.RequestSHA256 != requestSHA256 {
		return nil, protocol.Errorf(
			protocol.CodeDelegationConflict,
			"this Idempotency-Key was used for another request, which made %s",
			first.ID,
		)
	}
	return view(first), nil
}

func digest(request agentapi.Request) string {
	hash, given := sha256.New(), request.Context
	request.Context = nil
	hash.Write(protocol.Marshal(&request))
	hash.Write(given)
	return hex.EncodeToString(hash.Sum(nil))
}
