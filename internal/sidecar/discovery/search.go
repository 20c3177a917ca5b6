package discovery

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

const (
	// maxAge is how long a manifest is used before it is fetched again.
	maxAge = 60 * time.Second
	// retryAge is how long after a failed fetch a search starts another, without waiting for it.
	retryAge = 5 * time.Second
	// slowPeerWait is how long a search waits for a fetch if another peer can do the work.
	slowPeerWait = 250 * time.Millisecond
	// staleWait is how long a search waits for a fetch before it uses a manifest that is older than maxAge.
	staleWait = 2 * time.Second
	// longestWait is how long a search that has found nothing waits for a fetch, which may have had to queue.
	longestWait = 2 * fetchTimeout
	// missInterval limits the queries that misses cause, to about one in this time over all peers. With a few peers,
	// every miss asks again. With hundreds, a caller that keeps missing cannot flood them.
	missInterval = 2 * time.Millisecond
)

// Wanted is what a search looks for.
type Wanted struct {
	CapabilityID string
	// Usable says whether the search can end with an offer.
	Usable func(agentapi.Offer) bool
	// Listed says whether the error of a miss may suggest an offer of another capability.
	Listed func(agentapi.Offer) bool
}

// Find returns the offers of a capability among the given peers or, if there is none, the reason. It keeps looking
// until one offer is usable, but it also returns those that are not.
func (c *Catalog) Find(
	ctx context.Context, peers []*signedhttp.Party, wanted Wanted,
) ([]agentapi.Offer, *protocol.Error) {
	began := time.Now()
	found := false
	enough := func(f *fetch) bool {
		var fetchedSince time.Time
		if time.Since(began) < staleWait {
			fetchedSince = began.Add(-maxAge)
		}
		found = found || slices.ContainsFunc(c.offers(peers, wanted.CapabilityID, fetchedSince), wanted.Usable)
		return found || time.Since(f.created) > longestWait
	}
	wait := func(fetches []*fetch) []agentapi.Offer {
		if len(peers) == 1 && len(fetches) == 1 {
			// A delegation to one peer does not queue behind a list of the whole fleet.
			fetches[0].urgent.Raise()
		}
		found = false
		for _, f := range fetches {
			f.await(ctx, enough)
		}
		return c.offers(peers, wanted.CapabilityID, time.Time{})
	}
	if offers := wait(c.refreshOld(peers)); slices.ContainsFunc(offers, wanted.Usable) {
		return offers, nil
	}

	// A peer may have added or changed the capability since its manifest was fetched.
	var fetches []*fetch
	for _, peer := range peers {
		e := c.entry(peer)
		if began.Sub(e.fetched) <= time.Duration(len(peers)-1)*missInterval {
			continue
		}
		if f := c.refresh(peer); !e.hangs() {
			fetches = append(fetches, f)
		}
	}
	if offers := wait(fetches); offers != nil {
		return offers, nil
	}
	return nil, c.explainMiss(peers, wanted)
}

// Known returns the offers of a capability in the manifests that were fetched lately. It asks no peer.
func (c *Catalog) Known(peers []*signedhttp.Party, capabilityID string) []agentapi.Offer {
	return c.offers(peers, capabilityID, time.Now().Add(-maxAge))
}

// All lists every capability of the given peers, and the peers whose manifests are not known. The time that it waits
// counts from the start of each fetch, so a peer that begins to hang delays lists for staleWait in all.
func (c *Catalog) All(ctx context.Context, peers []*signedhttp.Party) agentapi.Capabilities {
	for _, f := range append(c.refreshOld(peers), c.retryDown(peers)...) {
		f.await(ctx, func(f *fetch) bool { return time.Since(f.created) >= staleWait })
	}
	var all agentapi.Capabilities
	for _, peer := range peers {
		e := c.entry(peer)
		if e.manifest == nil {
			all.Unavailable = append(all.Unavailable, agentapi.PeerProblem{AppID: peer.AppID, Message: e.problem()})
			continue
		}
		for _, capability := range e.manifest.Capabilities {
			all.Capabilities = append(all.Capabilities, agentapi.Offer{AppID: peer.AppID, Capability: capability})
		}
	}
	return all
}

// offers returns the cached offers of a capability, from the peers that were last asked at or after the given time.
func (c *Catalog) offers(peers []*signedhttp.Party, capabilityID string, fetchedSince time.Time) []agentapi.Offer {
	var found []agentapi.Offer
	for _, peer := range peers {
		e := c.entry(peer)
		if capability := e.manifest.Find(capabilityID); capability != nil && !e.fetched.Before(fetchedSince) {
			found = append(found, agentapi.Offer{AppID: peer.AppID, Capability: capability})
		}
	}
	return found
}

// refreshOld starts the fetches that are due, and returns those that are worth waiting for.
func (c *Catalog) refreshOld(peers []*signedhttp.Party) (fetches []*fetch) {
	now := time.Now()
	for _, peer := range peers {
		e := c.entry(peer)
		age := now.Sub(e.fetched)
		if age > maxAge && !e.hangs() {
			fetches = append(fetches, c.refresh(peer))
		} else if age > retryAge && e.err != nil {
			c.refresh(peer)
		}
	}
	return fetches
}

// retryDown asks again the peers whose last fetch failed at once. They may have come up since, and asking costs little.
// If there are many, it pauses as misses do.
func (c *Catalog) retryDown(peers []*signedhttp.Party) (fetches []*fetch) {
	var down []*signedhttp.Party
	for _, peer := range peers {
		if e := c.entry(peer); e.err != nil && e.took < slowPeerWait {
			down = append(down, peer)
		}
	}
	for _, peer := range down {
		if time.Since(c.entry(peer).fetched) >= time.Duration(len(down)-1)*missInterval {
			fetches = append(fetches, c.refresh(peer))
		}
	}
	return fetches
}

// problem says why the entry has no manifest.
func (e entry) problem() string {
	if e.err == nil {
		return "it has not answered yet"
	}
	return e.err.Error()
}

// explainMiss returns the most useful reason why no peer offers a capability.
func (c *Catalog) explainMiss(peers []*signedhttp.Party, wanted Wanted) *protocol.Error {
	capabilityID := wanted.CapabilityID
	var unavailable *protocol.Error
	var offered []string
	for _, peer := range peers {
		e := c.entry(peer)
		if refused := signedhttp.Unauthenticated(e.err); refused != nil {
			return refused
		}
		if e.manifest == nil {
			unavailable = protocol.Errorf(protocol.CodeCapabilityUnavailable,
				"no peer is known to offer %s, and the manifest of %s cannot be had: %s",
				capabilityID, peer.AppID, e.problem()).RetryAfter(1)
			continue
		}
		if err := e.manifest.Unusable(capabilityID); err != nil {
			return protocol.Errorf(protocol.CodeCapabilityUnavailable,
				"%s offers %s in a form that cannot be used: %s", peer.AppID, capabilityID, err).Bounded()
		}
		for _, capability := range e.manifest.Capabilities {
			if wanted.Listed(agentapi.Offer{AppID: peer.AppID, Capability: capability}) {
				offered = append(offered, capability.ID)
			}
		}
	}
	if unavailable != nil {
		return unavailable.Bounded()
	}
	who := "no peer offers"
	if len(peers) == 1 {
		who = peers[0].AppID + " does not offer"
	}
	slices.Sort(offered)
	list := cmp.Or(strings.Join(slices.Compact(offered), ", "), "nothing")
	return protocol.Errorf(protocol.CodeCapabilityNotFound, "%s %s; on offer: %s", who, capabilityID, list).Brief()
}
