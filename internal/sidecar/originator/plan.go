package originator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// plan is a delegation that is ready to be stored, or the reason why it is refused.
type plan struct {
	*store.Delegation
	// capability is nil if no delegate was found.
	capability *manifest.Capability
	refusal    *protocol.Error
}

// draft gives a request its id and chain. For a child they come from the task, never from the agent.
func (s *Service) draft(caller Caller, request *agentapi.Request) plan {
	now := store.Now()
	d := &store.Delegation{
		ID: protocol.NewID(
			now,
		),
		Originator:   s.opts.AppID,
		Delegate:     request.Delegate,
		CapabilityID: request.CapabilityID,
		CreatedAt:    now,
		Deadline:     now,
		Terms:        store.Terms{UserID: request.UserID, CallbackURL: s.opts.CallbackURL},
	}
	if task := caller.Task; task != nil {
		d.ID = task.Ref.ID().Child(append(task.Chain(), s.opts.AppID))
		d.Originator, d.Parent, d.Terms.UserID = task.Originator, task.Ref, ""
	}
	return plan{Delegation: d}
}

// candidates finds the peers that could take the draft, best first.
func (s *Service) candidates(ctx context.Context, draft plan, given scope.Context) ([]agentapi.Offer, *protocol.Error) {
	chain := draft.Chain()
	// With no delegate named, this tests the depth alone.
	if refusal := chain.CheckHop(draft.Delegate); refusal != nil {
		return nil, refusal
	}
	peers := s.opts.Peers.Peers.All()
	if draft.Delegate != "" {
		peer := s.opts.Peers.Peers.Find(draft.Delegate)
		if peer == nil {
			return nil, protocol.Errorf(
				protocol.CodeCapabilityNotFound,
				"%s is not among the `peers` of %s",
				draft.Delegate,
				s.opts.AppID,
			)
		}
		peers = []*signedhttp.Party{peer}
	}
	circular := func(o agentapi.Offer) bool { return !protocol.ValidateNoCircular(chain, o.AppID) }
	usable := func(o agentapi.Offer) bool {
		return !circular(o) &&
			!slices.ContainsFunc(
				o.Inputs,
				func(in manifest.InputType) bool { return in.Required && !given.Has(in.ContextType) },
			)
	}
	offers, refusal := s.opts.Catalog.Find(ctx, peers, draft.CapabilityID, usable)
	if refusal != nil {
		return nil, refusal
	}
	if !slices.ContainsFunc(offers, usable) {
		offered := offers[0].AppID
		if offers = slices.DeleteFunc(offers, circular); len(offers) == 0 {
			return nil, chain.CheckHop(offered)
		}
		// One is kept so that scoping can say what is missing.
		return offers[:1], nil
	}
	if offers = slices.DeleteFunc(offers, func(o agentapi.Offer) bool { return !usable(o) }); len(offers) > 1 {
		s.rank(ctx, offers)
	}
	return offers, nil
}

// rank puts the healthy first, and of those the least busy (RFC 6.1).
func (s *Service) rank(ctx context.Context, offers []agentapi.Offer) {
	s.busy.mu.Lock()
	defer s.busy.mu.Unlock()
	if time.Since(s.busy.counted) > busynessAge {
		if open, err := s.store.OpenByDelegate(ctx); err == nil {
			s.busy.open, s.busy.counted = open, time.Now()
		}
	}
	down := map[string]int{}
	for _, offer := range offers {
		if peer := s.opts.Peers.Peers.Find(offer.AppID); peer == nil || peer.Down() {
			down[offer.AppID] = 1
		}
	}
	slices.SortStableFunc(offers, func(a, b agentapi.Offer) int {
		return cmp.Or(down[a.AppID]-down[b.AppID], s.busy.open[a.AppID]-s.busy.open[b.AppID])
	})
}

// busynessAge is how long a count of open delegations is kept up by this replica's own arithmetic.
const busynessAge = time.Second

// busyness is each peer's open delegations. It is counted only when there is a choice to make.
type busyness struct {
	mu      sync.Mutex
	open    map[string]int
	counted time.Time
}

func (b *busyness) add(peer string, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open != nil {
		b.open[peer] += n
	}
}

// choose takes the first offer that a dry run allows. If there is none, the best is
// kept, so that its refusal is a real one and joins the audit log.
func (s *Service) choose(
	ctx context.Context,
	draft plan,
	caller Caller,
	request *agentapi.Request,
	given scope.Context,
	offers []agentapi.Offer,
) plan {
	var best plan
	for i, offer := range offers {
		p := fit(draft, caller, request, given, offer)
		if p.refusal != nil {
			// The schema that refused it may be out of date.
			s.opts.Catalog.Invalidate(offer.AppID)
		}
		if i == 0 || best.refusal != nil && p.refusal == nil {
			best = p
		}
		if len(offers) == 1 || p.refusal != nil {
			continue
		}
		decision, refusal := s.tryOut(ctx, p)
		if p.refusal = refusal; refusal != nil || decision.Decision == protocol.Allow {
			return p
		}
	}
	return best
}

// fit scopes the context to one offer (RFC 8.4) and sets the deadline (8.5).
func fit(draft plan, caller Caller, request *agentapi.Request, given scope.Context, offer agentapi.Offer) plan {
	d := *draft.Delegation
	d.Delegate, d.Terms.TimeoutSeconds = offer.AppID, offer.MaxExecutionSeconds
	if request.TimeoutSeconds != nil {
		d.Terms.TimeoutSeconds = *request.TimeoutSeconds
	}
	d.Deadline = d.CreatedAt.Add(time.Duration(d.Terms.TimeoutSeconds) * time.Second)
	if task := caller.Task; task != nil && task.Deadline.Before(d.Deadline) {
		d.Deadline, d.Terms.TimeoutSeconds = task.Deadline, max(async.Seconds(task.Deadline.Sub(d.CreatedAt)), 1)
	}
	scoped, refusal := given.Scope(offer.ScopeInputs())
	if d.Withheld = scoped.Withheld; refusal == nil {
		d.Context, d.Terms.ContextTypes, d.Terms.ContextSHA256 = scoped.Payload, scoped.Types, scoped.Payload.SHA256()
	}
	return plan{&d, offer.Capability, refusal}
}

// tryOut asks governance what it would say. The error is why it did not say.
func (s *Service) tryOut(ctx context.Context, p plan) (*protocol.Decision, *protocol.Error) {
	request := governanceRequest(p.Delegation, p.capability)
	request.DryRun = true
	decision, err := s.opts.Governance.Decide(ctx, request)
	if err == nil {
		return decision, nil
	}
	return nil, cmp.Or(protocol.AsError(err), signedhttp.Unauthenticated(err),
		protocol.Errorf(protocol.CodeGovernanceUnavailable, "governance gave no decision: %s", err).RetryAfter(1))
}

// governanceRequest bears the originator's name at every depth (RFC 8.3).
func governanceRequest(d *store.Delegation, capability *manifest.Capability) *protocol.Request {
	request := capability.Request(protocol.TypeRequest)
	request.DelegationID, request.AppID, request.Delegate = d.ID, d.Originator, d.Delegate
	request.ContextTypes, request.ContextSHA256 = d.Terms.ContextTypes, d.Terms.ContextSHA256
	request.TimeoutSeconds, request.UserID, request.Traceparent = d.Terms.TimeoutSeconds, d.Terms.UserID, d.Terms.Span.Self
	return request
}
