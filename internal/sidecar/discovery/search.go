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
	// missInterval limits the queries that misses cause, to about one in this time over all peers. With a few peers,
	// every miss asks again. With hundreds, a caller that keeps missing cannot flood them.
	missInterval = 2 * time.Millisecond
)

// Find returns the offers of a capability among the given peers or, if there is none, the reason. It keeps looking
// until one offer is usable, but it also returns those that are not.
func (c *Catalog) Find(
	ctx context.Context, peers []*signedhttp.Party, capabilityID string, usable func(agentapi.Offer) bool,
) ([]agentapi.Offer, *protocol.Error) {
	began := time.Now()
	foundUsable := func() bool {
		var fetchedSince time.Time
		if time.Since(began) < staleWait {
			fetchedSince = began.Add(-maxAge)
		}
		return slices.ContainsFunc(c.offers(peers, capabilityID, fetchedSince), usable)
	}
	await(ctx, c.refreshOld(peers), foundUsable)
	offers := c.offers(peers, capabilityID, time.Time{})
	if slices.ContainsFunc(offers, usable) {
		return offers, nil
	}

	// A peer may have added or changed the capability since its manifest was fetched.
	var fetches []*fetch
	for _, peer := range peers {
		e := c.entry(peer.AppID)
		if began.Sub(e.fetched) <= time.Duration(len(peers)-1)*missInterval {
			continue
		}
		if f := c.refresh(peer.AppID); !e.hangs {
			fetches = append(fetches, f)
		}
	}
	await(ctx, fetches, foundUsable)
	if offers = c.offers(peers, capabilityID, time.Time{}); offers != nil {
		return offers, nil
	}
	return nil, c.explainMiss(peers, capabilityID)
}

// All lists every capability of the given peers, and the peers whose manifests are not known.
func (c *Catalog) All(ctx context.Context, peers []*signedhttp.Party) agentapi.Capabilities {
	began := time.Now()
	fetches := c.refreshOld(peers)
	for _, peer := range peers {
		// A peer whose last fetch failed at once may have come up since, and asking it costs little.
		if e := c.entry(peer.AppID); e.err != nil && !e.hangs {
			fetches = append(fetches, c.refresh(peer.AppID))
		}
	}
	await(ctx, fetches, func() bool { return time.Since(began) > staleWait })
	var all agentapi.Capabilities
	for _, peer := range peers {
		e := c.entry(peer.AppID)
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
		e := c.entry(peer.AppID)
		if capability := e.manifest.Find(capabilityID); capability != nil && !e.fetched.Before(fetchedSince) {
			found = append(found, agentapi.Offer{AppID: peer.AppID, Capability: capability})
		}
	}
	return found
}

// refreshOld starts the fetches that are due, and returns those that are worth waiting for.
func (c *Catalog) refreshOld(peers []*signedhttp.Party) (fetches []*fetch) {
	for _, peer := range peers {
		e := c.entry(peer.AppID)
		age := time.Since(e.fetched)
		if age > maxAge && !e.hangs {
			fetches = append(fetches, c.refresh(peer.AppID))
		} else if age > retryAge && e.err != nil {
			c.refresh(peer.AppID)
		}
	}
	return fetches
}

// await waits for the fetches. It stops waiting for one that has run for slowPeerWait, as soon as enough is true.
func await(ctx context.Context, fetches []*fetch, enough func() bool) {
	for _, f := range fetches {
		f.await(ctx, enough)
	}
}

func (f *fetch) await(ctx context.Context, enough func() bool) {
	for time.Since(f.started) < slowPeerWait || !enough() {
		select {
		case <-ctx.Done():
			return
		case <-f.done:
			return
		case <-time.After(slowPeerWait / 10):
		}
	}
}

// problem says why the entry has no manifest.
func (e entry) problem() string {
	if e.err == nil {
		return "it has not answered yet"
	}
	return e.err.Error()
}

// explainMiss returns the most useful reason why no peer offers a capability.
func (c *Catalog) explainMiss(peers []*signedhttp.Party, capabilityID string) *protocol.Error {
	var unavailable *protocol.Error
	var offered []string
	for _, peer := range peers {
		e := c.entry(peer.AppID)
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
			offered = append(offered, capability.ID)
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
