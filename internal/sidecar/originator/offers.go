package originator

import (
	"context"
	"slices"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
	"imdp/internal/sidecar/discovery"
)

// maxLeftOutTried is how many offers are put to governance when the sidecar's copy of the rules allows none. That copy
// may be a moment out of date, but it is seldom wrong.
const maxLeftOutTried = 8

// SetPolicy gives the service its part of the policy, or nil if that is not known. It only narrows lists and searches:
// governance still judges every delegation.
func (s *Service) SetPolicy(part *protocol.PolicyPart) { s.policy.Store(rules.NewPart(part)) }

// Chain returns the chain of the delegations that a caller makes. Callers with the same chain get the same offers.
func (s *Service) Chain(caller Caller) protocol.Chain {
	if caller.Task == nil {
		return protocol.Chain{s.opts.AppID}
	}
	return append(caller.Task.Chain(), s.opts.AppID)
}

// Capabilities lists the offers that a rule could allow for the caller. It asks no peer that the caller cannot reach.
// With all, it asks every peer, and lists the other offers too, each with the reason why it is left out.
func (s *Service) Capabilities(ctx context.Context, caller Caller, all bool) agentapi.Capabilities {
	noDirectory := s.awaitPeers(ctx, "")
	filter := s.policy.Load().Filter(s.Chain(caller))
	list := s.opts.Catalog.All(ctx, s.peersWhere(func(appID string) bool { return all || filter.Reaches(appID) }))
	if noDirectory != nil {
		problem := agentapi.PeerProblem{AppID: protocol.GovernanceID, Message: noDirectory.Message}
		list.Unavailable = append(list.Unavailable, problem)
	}
	for i, offer := range list.Capabilities {
		list.Capabilities[i].LeftOut = leftOut(filter, offer)
	}
	if !all {
		isLeftOut := func(o agentapi.Offer) bool { return o.LeftOut != nil }
		list.Capabilities = slices.DeleteFunc(list.Capabilities, isLeftOut)
	}
	return list
}

// Offer returns one item of the list that Capabilities gives, and asks only that peer. An offer that the list leaves
// out gets the same CAPABILITY_NOT_FOUND as one that does not exist.
func (s *Service) Offer(ctx context.Context, caller Caller, appID, id string, all bool) (agentapi.Offer, error) {
	if noDirectory := s.awaitPeers(ctx, appID); noDirectory != nil {
		return agentapi.Offer{}, noDirectory
	}
	filter := s.policy.Load().Filter(s.Chain(caller))
	if peer := s.opts.Peers.Peers.Find(appID); peer != nil && (all || filter.Reaches(appID)) {
		listed := func(o agentapi.Offer) bool { return all || leftOut(filter, o) == nil }
		wanted := discovery.Wanted{CapabilityID: id, Usable: listed, Listed: listed}
		offers, refusal := s.opts.Catalog.Find(ctx, []*signedhttp.Party{peer}, wanted)
		if slices.ContainsFunc(offers, listed) {
			return offers[0], nil
		}
		if refusal != nil && refusal.Code != protocol.CodeCapabilityNotFound {
			return agentapi.Offer{}, refusal
		}
	}
	return agentapi.Offer{}, protocol.Errorf(protocol.CodeCapabilityNotFound,
		"this caller is offered no such capability by that app; GET /v1/capabilities lists what it is offered")
}

// leftOut judges the least that a delegation of an offer must send. It returns nil if that could be allowed.
func leftOut(filter rules.Filter, offer agentapi.Offer) *agentapi.LeftOut {
	hop := rules.Hop{To: offer.AppID, Capability: offer.ID, ConsentTier: offer.ConsentTier, Models: offer.Models}
	for _, input := range offer.Inputs {
		if input.Required {
			hop.ContextTypes = append(hop.ContextTypes, input.ContextType)
		}
	}
	if code, reason := filter.Check(hop); code != "" {
		return &agentapi.LeftOut{ReasonCode: code, Reason: reason}
	}
	return nil
}

func (s *Service) peersWhere(keep func(appID string) bool) (peers []*signedhttp.Party) {
	for _, peer := range s.opts.Peers.Peers.All() {
		if keep(peer.AppID) {
			peers = append(peers, peer)
		}
	}
	return peers
}

// search finds the offers for one draft.
type search struct {
	*Service
	draft  *draft
	chain  protocol.Chain
	filter rules.Filter
}

// candidates returns the offers that could take the draft, best first. If the rules allow none, it returns others, so
// that the denial comes from governance and reaches the audit log.
func (s *Service) candidates(ctx context.Context, draft *draft) ([]agentapi.Offer, *protocol.Error) {
	chain := draft.Chain()
	// If no delegate is named, this checks only the depth.
	if refusal := chain.CheckHop(draft.Delegate); refusal != nil {
		return nil, refusal
	}
	q := search{Service: s, draft: draft, chain: chain, filter: s.policy.Load().Filter(chain)}
	offers, refusal := q.find(ctx)
	if refusal != nil {
		return nil, refusal
	}
	if !slices.ContainsFunc(offers, q.fits) {
		if at := slices.IndexFunc(offers, q.isNewToChain); at >= 0 {
			// Scoping for this offer will say which input is missing.
			return offers[at : at+1], nil
		}
		return nil, chain.CheckHop(offers[0].AppID)
	}
	offers = slices.DeleteFunc(offers, func(o agentapi.Offer) bool { return !q.fits(o) })
	if len(offers) == 1 {
		return offers, nil
	}
	s.ranking.sort(ctx, offers)
	if !slices.ContainsFunc(offers, q.listed) {
		return offers[:min(len(offers), maxLeftOutTried)], nil
	}
	return slices.DeleteFunc(offers, func(o agentapi.Offer) bool { return !q.listed(o) }), nil
}

// find asks the delegate that the draft names or, if it names none, the peers that a rule could allow.
func (q search) find(ctx context.Context) ([]agentapi.Offer, *protocol.Error) {
	catalog, directory := q.opts.Catalog, q.opts.Peers.Peers
	wanted := discovery.Wanted{CapabilityID: q.draft.CapabilityID, Usable: q.fits, Listed: q.listed}
	if q.draft.Delegate != "" {
		peer := directory.Find(q.draft.Delegate)
		if peer == nil {
			return nil, protocol.Errorf(protocol.CodeCapabilityNotFound,
				"%s is not among the `peers` of %s, nor usable in its directory; `imdp peers` lists both",
				q.draft.Delegate, q.opts.AppID)
		}
		return catalog.Find(ctx, []*signedhttp.Party{peer}, wanted)
	}
	all := directory.All()
	likely := q.peersWhere(func(appID string) bool { return q.filter.MayAsk(appID, wanted.CapabilityID) })
	allowed := wanted
	allowed.Usable = func(o agentapi.Offer) bool { return q.fits(o) && q.listed(o) }
	offers, refusal := catalog.Find(ctx, likely, allowed)
	if refusal == nil || refusal.Code != protocol.CodeCapabilityNotFound || len(likely) == len(all) {
		return offers, refusal
	}

	// The other peers are needed only to tell a denial from a capability that nobody offers.
	if known := catalog.Known(all, wanted.CapabilityID); slices.ContainsFunc(known, q.fits) {
		return known, nil
	}
	offers, wider := catalog.Find(ctx, all, wanted)
	if wider == nil || wider.Code == protocol.CodeCapabilityNotFound || len(likely) == 0 {
		return offers, wider
	}
	// A peer is unavailable, but no rule would let the caller use it.
	return nil, refusal
}

func (q search) isNewToChain(o agentapi.Offer) bool {
	return protocol.ValidateNoCircular(q.chain, o.AppID)
}

// fits reports whether the draft can be sent to an offer, whatever the rules say.
func (q search) fits(o agentapi.Offer) bool {
	missing := func(in manifest.InputType) bool { return in.Required && !q.draft.context.Has(in.ContextType) }
	return q.isNewToChain(o) && !slices.ContainsFunc(o.Inputs, missing)
}

func (q search) listed(o agentapi.Offer) bool { return leftOut(q.filter, o) == nil }
