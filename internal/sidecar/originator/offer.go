package originator

import (
	"context"
	"slices"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/discovery"
)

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
