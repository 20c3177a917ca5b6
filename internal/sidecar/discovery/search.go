package discovery

import (
	"context"
	"slices"
	"strings"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

const (
	// stragglerGrace is how long after a fetch began it is still waited for, once another peer can do the work.
	stragglerGrace = 250 * time.Millisecond
	// missPace, for each peer searched, is how fresh a manifest must be to be believed about a miss. With a few peers
	// a miss always asks again; with hundreds, a caller that keeps missing cannot flood them.
	missPace = 2 * time.Millisecond
)

// Find returns the offers of a capability among the given peers or, if there is none, why. It goes on
// looking until one is usable; the offers that it returns may include others, or be only those.
func (c *Catalog) Find(
	ctx context.Context,
	peers []*signedhttp.Party,
	capabilityID string,
	usable func(agentapi.Offer) bool,
) ([]agentapi.Offer, *protocol.Error) {
	began := time.Now()
	entries := c.entriesOf(peers)
	offers := func(since time.Time) (found []agentapi.Offer) {
		for _, e := range entries {
			known := e.known.Load()
			if capability := known.manifest.Find(capabilityID); capability != nil && !known.tried.Before(since) {
				found = append(found, agentapi.Offer{AppID: e.peer, Capability: capability})
			}
		}
		return found
	}
	enough := func() bool {
		// A manifest that is too old counts only once its refetch has had time to answer.
		var since time.Time
		if time.Since(began) < 2*slowFailure {
			since = began.Add(-maxAge)
		}
		return slices.ContainsFunc(offers(since), usable)
	}
	await(ctx, c.freshen(entries, began), enough)
	if found := offers(time.Time{}); slices.ContainsFunc(found, usable) {
		return found, nil
	}
	var again []*fetch
	for _, e := range entries {
		if known := e.known.Load(); began.Sub(known.tried) > time.Duration(len(entries)-1)*missPace {
			if f := c.refresh(e); !known.hangs {
				again = append(again, f)
			}
		}
	}
	await(ctx, again, enough)
	if found := offers(time.Time{}); found != nil {
		return found, nil
	}
	return nil, whyNot(entries, capabilityID)
}

// All lists every capability of the given peers.
func (c *Catalog) All(ctx context.Context, peers []*signedhttp.Party) agentapi.Capabilities {
	began := time.Now()
	entries := c.entriesOf(peers)
	fetches := c.freshen(entries, began)
	for _, e := range entries {
		// One that failed at once may have come up since, and costs little to ask.
		if known := e.known.Load(); known.err != nil && !known.hangs {
			fetches = append(fetches, c.refresh(e))
		}
	}
	await(ctx, fetches, func() bool { return time.Since(began) > 2*slowFailure })
	var all agentapi.Capabilities
	for _, e := range entries {
		known := e.known.Load()
		if known.manifest == nil {
			all.Unavailable = append(all.Unavailable, agentapi.PeerProblem{AppID: e.peer, Message: known.problem()})
			continue
		}
		for _, capability := range known.manifest.Capabilities {
			all.Capabilities = append(all.Capabilities, agentapi.Offer{AppID: e.peer, Capability: capability})
		}
	}
	return all
}

func (c *Catalog) entriesOf(peers []*signedhttp.Party) []*entry {
	entries := make([]*entry, len(peers))
	for i, peer := range peers {
		entries[i] = c.entry(peer.AppID)
	}
	return entries
}

// freshen starts the fetches that are due, and returns those that are worth waiting for.
func (c *Catalog) freshen(entries []*entry, now time.Time) (needed []*fetch) {
	for _, e := range entries {
		known := e.known.Load()
		switch age := now.Sub(known.tried); {
		case age > maxAge && !known.hangs:
			needed = append(needed, c.refresh(e))
		case age > refreshAge, known.err != nil && age > retryAge:
			c.refresh(e)
		}
	}
	return needed
}

// await waits for the fetches, but gives up on a straggler once there is enough to go on.
func await(ctx context.Context, fetches []*fetch, enough func() bool) {
	for _, f := range fetches {
		for waiting := true; waiting; {
			pause := time.Until(f.started.Add(stragglerGrace))
			if pause <= 0 && enough() {
				break
			}
			select {
			case <-ctx.Done():
				return
			case <-f.done:
				waiting = false
			case <-time.After(max(pause, stragglerGrace/10)):
			}
		}
	}
}

func (k *knowledge) problem() string {
	if k.err == nil {
		return "it has not answered yet"
	}
	return k.err.Error()
}

// whyNot explains a miss by its most useful cause.
func whyNot(entries []*entry, capabilityID string) *protocol.Error {
	var unknown *protocol.Error
	var offered []string
	for _, e := range entries {
		known := e.known.Load()
		if refused := signedhttp.Unauthenticated(known.err); refused != nil {
			return refused
		}
		if known.manifest == nil {
			unknown = protocol.Errorf(protocol.CodeCapabilityUnavailable, "no peer is known to offer %s, and the manifest of %s cannot be had: %s",
				capabilityID, e.peer, known.problem()).
				RetryAfter(1)
			continue
		}
		if err := known.manifest.Unusable(capabilityID); err != nil {
			return protocol.Errorf(protocol.CodeCapabilityUnavailable, "%s offers %s in a form that cannot be used: %s", e.peer, capabilityID, err).
				Bounded()
		}
		offered = append(offered, ids(known.manifest)...)
	}
	if unknown != nil {
		return unknown
	}
	who := "no peer offers"
	if len(entries) == 1 {
		who = entries[0].peer + " does not offer"
	}
	slices.Sort(offered)
	if offered = slices.Compact(offered); len(offered) == 0 {
		offered = []string{"nothing"}
	}
	return protocol.Errorf(protocol.CodeCapabilityNotFound, "%s %s; on offer: %s", who, capabilityID, strings.Join(offered, ", ")).
		Brief()
}

func ids(m *manifest.Manifest) (all []string) {
	for _, capability := range m.Capabilities {
		all = append(all, capability.ID)
	}
	return all
}
