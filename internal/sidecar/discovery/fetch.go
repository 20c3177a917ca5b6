package discovery

import (
	"context"
	"errors"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
)

// A fetch takes one of fetchSlots, and gives it back after slotTime even if it has no answer yet, so that peers that
// hang do not hold up the others. With fetchTimeout, that allows about 320 fetches at once.
const (
	fetchSlots = 32
	slotTime   = 500 * time.Millisecond
)

// lagTries is how often a fetch is sent to a peer that has not heard of this app yet, which takes about 2.5 s in all.
// A new app may get the directory a moment before its peers do.
const lagTries = 7

// fetch is one query for a manifest, which may still be waiting for a slot.
type fetch struct {
	created time.Time
	done    chan struct{}
	// urgent, once it is raised, lets the fetch start without a slot.
	urgent async.Signal
}

// refresh starts to fetch a peer's manifest, unless a fetch is in flight already, and returns the fetch.
func (c *Catalog) refresh(peer *signedhttp.Party) *fetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[peer.AppID].at(peer.URL)
	if e.inFlight != nil {
		return e.inFlight
	}
	f := &fetch{created: time.Now(), done: make(chan struct{}), urgent: async.NewSignal()}
	e.inFlight = f
	c.entries[peer.AppID] = e
	if !c.group.Go(func(ctx context.Context) { c.runFetch(ctx, peer.AppID, e) }) {
		close(f.done)
	}
	return f
}

// runFetch fetches a manifest, and replaces the peer's entry.
func (c *Catalog) runFetch(ctx context.Context, peer string, old entry) {
	f := old.inFlight
	defer close(f.done)
	select {
	case c.fetching <- struct{}{}:
		release := sync.OnceFunc(func() { <-c.fetching })
		defer release()
		defer time.AfterFunc(slotTime, release).Stop()
	case <-f.urgent:
	case <-ctx.Done():
		return
	}
	started := time.Now()
	e := old.outdated()
	load := func() error { return async.Protect(func() error { return c.load(ctx, peer, &e) }) }
	e.err = load()
	for tries := 1; signedhttp.MayLag(e.err) && !signedhttp.MayLag(old.err) && tries < lagTries; tries++ {
		if !async.Sleep(ctx, async.Backoff(tries)) {
			return
		}
		started = time.Now()
		e.err = load()
	}
	e.fetched = time.Now()
	e.took = e.fetched.Sub(started)
	if e.err != nil && old.err == nil {
		c.log.Warn().Str("peer", peer).Err(e.err).Msg("cannot fetch a peer's manifest")
	}
	if async.IsPanic(e.err) {
		// Callers see this error, and must not see the stack.
		e.err = errors.New("a bug in imdp was triggered by the manifest; see the log")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// The peer may have moved or left in the meantime.
	if c.entries[peer].inFlight == f {
		c.entries[peer] = e
	}
}

// await waits for the fetch to end. Once the fetch is older than slowPeerWait, it also returns when enough is true.
func (f *fetch) await(ctx context.Context, enough func(*fetch) bool) {
	for !f.ended() && (time.Since(f.created) < slowPeerWait || !enough(f)) {
		select {
		case <-ctx.Done():
			return
		case <-f.done:
		case <-time.After(slowPeerWait / 10):
		}
	}
}

func (f *fetch) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
