package originator

import (
	"cmp"
	"context"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Besides its payload, a DELEGATE needs at most envelopeBytes, plus sourceBytes for each context type.
const (
	envelopeBytes = 2048
	sourceBytes   = 512
)

// delegateSize returns a size that the DELEGATE of d does not exceed, apart from its StoredResults.
func delegateSize(d *store.Delegation) int64 {
	return int64(len(d.Context) + envelopeBytes + sourceBytes*len(d.Terms.ContextTypes))
}

// draft is a well-formed request that has its id and chain, but no delegate yet.
type draft struct {
	store.Delegation
	// parent is nil for a root.
	parent  *store.Task
	context scope.Context
	request *Submission
	// answer is set for the answer to a question. The context is then the one that was kept for it.
	answer *scope.Scoped
}

// plan is a delegation that is ready to be stored. If it has a refusal, it is stored as REJECTED.
type plan struct {
	*store.Delegation
	// capability is nil if no delegate was found.
	capability *manifest.Capability
	facts      protocol.Facts
	refusal    *protocol.Error
}

// newDraft checks the form of a request. The id and chain of a child come from its parent task, never from the agent.
func (s *Service) newDraft(caller Caller, sub *Submission) (*draft, *protocol.Error) {
	if err := s.checkForm(caller, sub); err != nil {
		return nil, err
	}
	given, err := scope.Split(sub.Context)
	if err := protocol.First(err, given.CheckNesting(s.opts.Limits.MaxNesting)); err != nil {
		return nil, err
	}
	now := s.store.Now()
	d := store.Delegation{
		ID:           protocol.NewID(now),
		Originator:   s.opts.AppID,
		Delegate:     sub.Delegate,
		CapabilityID: sub.CapabilityID,
		CreatedAt:    now,
		Deadline:     now,
		Terms:        store.Terms{UserID: sub.UserID, CallbackURL: s.opts.CallbackURL},
	}
	if task := caller.Task; task != nil {
		d.ID = task.Ref.ID().Child(s.Chain(caller))
		d.Originator = task.Originator
		d.Parent = task.Ref
		d.Terms.ParentDeadline = task.Deadline
		d.Terms.ParentTurn = task.Terms.Turn
		// Governance takes a child's user from the root.
		d.Terms.UserID = ""
	}
	s.keepUserToken(&d, sub.UserToken)
	return &draft{Delegation: d, parent: caller.Task, context: given, request: sub}, nil
}

func (s *Service) checkForm(caller Caller, sub *Submission) *protocol.Error {
	if err := sub.Validate(); err != nil {
		return err
	}
	if !protocol.ValidLabel(sub.IdempotencyKey) {
		return protocol.Errorf(protocol.CodeInvalidMessage, "Idempotency-Key must be %s", protocol.LabelRule)
	}
	if caller.Task != nil && sub.UserID != "" && sub.UserID != caller.Task.Terms.Governance.UserID {
		return protocol.Invalid("/user_id", "must be left out: a sub-delegation acts for its parent's user")
	}
	if caller.Task != nil && sub.UserToken != "" {
		return protocol.Invalid("/user_token", "must be left out: a sub-delegation acts for its parent's user")
	}
	return nil
}

// makePlan chooses the delegate and scopes the context for it. An error means that no delegation is to be stored.
func (s *Service) makePlan(ctx context.Context, draft *draft) (plan, error) {
	if draft.request.Continues != "" {
		return s.planFollowUp(ctx, draft)
	}
	return s.planDraft(ctx, draft)
}

func (s *Service) planDraft(ctx context.Context, draft *draft) (plan, error) {
	noDirectory := s.awaitPeers(ctx, draft.Delegate)
	offers, refusal := s.candidates(ctx, draft)
	if noDirectory != nil && refusal != nil && refusal.Code == protocol.CodeCapabilityNotFound {
		return plan{}, noDirectory
	}
	p := plan{Delegation: &draft.Delegation, refusal: refusal}
	if refusal == nil {
		p = s.choose(ctx, draft, offers)
	}
	if delegateSize(p.Delegation) > s.opts.Limits.MaxBody {
		return p, httpx.TooLarge("the DELEGATE for this context", s.opts.Limits.MaxBody)
	}
	if p.refusal != nil {
		// If the caller has gone, the search was cut short, and its refusal must not be stored.
		return p, ctx.Err()
	}
	return p, nil
}

// choose returns the plan for the first offer that a dry run does not deny. So an offer is never passed over because it
// needs approval. If all are denied, it returns the best plan anyway, so that the refusal reaches the audit log.
func (s *Service) choose(ctx context.Context, draft *draft, offers []agentapi.Offer) plan {
	var best plan
	for i, offer := range offers {
		p := draft.planFor(offer)
		if p.refusal != nil && draft.request.Lenient && draft.answer == nil {
			p = s.corrected(*draft, offer).planFor(offer)
		}
		if p.refusal != nil {
			// The schema that refused the context may be out of date.
			s.opts.Catalog.Invalidate(offer.AppID)
		}
		if i == 0 || best.refusal != nil && p.refusal == nil {
			best = p
		}
		if len(offers) == 1 || p.refusal != nil {
			continue
		}
		var decision *protocol.Decision
		decision, p.refusal = s.askDryRun(ctx, p)
		if p.refusal != nil || decision.Decision != protocol.Deny {
			return p
		}
	}
	return best
}

// corrected returns a copy of the draft whose context has a language model's mistakes corrected.
func (s *Service) corrected(d draft, offer agentapi.Offer) *draft {
	// Coerce returns a valid object, so it can be split.
	given, _ := scope.Split(scope.Coerce(d.request.Context, offer.ScopeInputs()))
	if given.CheckNesting(s.opts.Limits.MaxNesting) == nil {
		d.context = given
	}
	return &d
}

// planFor scopes the context for one offer (RFC 8.4) and sets the deadline (RFC 8.5).
func (draft *draft) planFor(offer agentapi.Offer) plan {
	d := draft.Delegation
	d.Delegate = offer.AppID
	d.Terms.TimeoutSeconds = offer.MaxExecutionSeconds
	if draft.request.TimeoutSeconds != nil {
		d.Terms.TimeoutSeconds = *draft.request.TimeoutSeconds
	}
	d.Terms.TimeStartsAtAllow = draft.request.TimeoutSeconds == nil
	d.Deadline = d.CreatedAt.Add(time.Duration(d.Terms.TimeoutSeconds) * time.Second)
	if draft.parent != nil && draft.parent.Deadline.Before(d.Deadline) {
		d.Deadline = draft.parent.Deadline
		d.Terms.TimeoutSeconds = max(async.Seconds(d.Deadline.Sub(d.CreatedAt)), 1)
	}
	scoped, refusal := draft.context.Scope(offer.ScopeInputs())
	if refusal == nil && draft.answer != nil {
		scoped = withAnswer(scoped, *draft.answer)
	}
	d.Withheld = scoped.Withheld
	var facts protocol.Facts
	if refusal == nil {
		facts, refusal = offer.ReadFacts(scoped.Payload)
	}
	if refusal == nil {
		d.Context = scoped.Payload
		d.Terms.ContextTypes = scoped.Types
		d.Terms.ContextSHA256 = scoped.Payload.SHA256()
	}
	return plan{Delegation: &d, capability: offer.Capability, facts: facts, refusal: refusal}
}

// askDryRun asks what governance would decide. If it gives no decision, the result is a DENY, with an error that
// says why.
func (s *Service) askDryRun(ctx context.Context, p plan) (*protocol.Decision, *protocol.Error) {
	request := governanceRequest(p.Delegation, p.capability, p.facts)
	request.DryRun = true
	decision, err := s.decide(ctx, p.Delegation, request)
	if err == nil {
		return decision, nil
	}
	unavailable := protocol.Errorf(protocol.CodeGovernanceUnavailable,
		"governance gave no decision: %s", s.reasonFor(err))
	cause := cmp.Or(protocol.AsError(err), signedhttp.Unauthenticated(err), unavailable.RetryAfter(1))
	return &protocol.Decision{Decision: protocol.Deny}, cause
}
