// Package discovery fetches and caches the peers' capability manifests (RFC 5.1, steps 2 and 3).
//
// It sends capability queries to peers, and keeps the last manifest of each in the store. It does not choose among the
// offers that it finds.
package discovery

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const (
	fetchTimeout = 5 * time.Second
	// A peer whose fetch took slowFailure or longer to fail is taken to hang. Nobody waits for its next fetch.
	slowFailure = time.Second
)

// Catalog is what a sidecar knows of its peers' capabilities. It fetches a manifest only when a caller needs it.
type Catalog struct {
	client *peerclient.Client
	store  *store.Store
	log    zerolog.Logger
	group  *async.Group

	mu      sync.RWMutex
	entries map[string]entry
}

// entry is what is known of one peer. Its zero value means that the peer has never been asked.
type entry struct {
	// manifest is the last one that could be read. A failed fetch does not remove it.
	manifest *manifest.Manifest
	document []byte
	// fetched is when the last fetch ended. Invalidate sets it to zero.
	fetched time.Time
	// err and hangs describe the last fetch, if it failed.
	err   error
	hangs bool
	// inFlight is the fetch that is running, or nil.
	inFlight *fetch
}

type fetch struct {
	started time.Time
	done    chan struct{}
}

// New makes an empty catalog.
func New(client *peerclient.Client, store *store.Store, log zerolog.Logger) *Catalog {
	return &Catalog{client: client, store: store, log: log, group: async.NewGroup(), entries: map[string]entry{}}
}

// Close aborts the fetches in flight.
func (c *Catalog) Close() { c.group.Close() }

// Invalidate makes the next search fetch a peer's manifest first.
func (c *Catalog) Invalidate(peer string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.entries[peer]
	c.entries[peer] = entry{manifest: old.manifest, document: old.document, inFlight: old.inFlight}
}

func (c *Catalog) entry(peer string) entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[peer]
}

// refresh starts to fetch a peer's manifest, unless a fetch is in flight already, and returns the fetch.
func (c *Catalog) refresh(peer string) *fetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[peer]
	if e.inFlight != nil {
		return e.inFlight
	}
	f := &fetch{started: time.Now(), done: make(chan struct{})}
	e.inFlight = f
	c.entries[peer] = e
	if !c.group.Go(func(ctx context.Context) { c.runFetch(ctx, peer, e) }) {
		close(f.done)
	}
	return f
}

// runFetch fetches a manifest, and replaces the peer's entry.
func (c *Catalog) runFetch(ctx context.Context, peer string, old entry) {
	defer close(old.inFlight.done)
	e := entry{manifest: old.manifest, document: old.document}
	e.err = async.Protect(func() error { return c.load(ctx, peer, &e) })
	e.fetched = time.Now()
	e.hangs = e.err != nil && time.Since(old.inFlight.started) >= slowFailure
	if e.err != nil && old.err == nil {
		c.log.Warn().Str("peer", peer).Err(e.err).Msg("cannot fetch a peer's manifest")
	}
	if async.IsPanic(e.err) {
		// Callers see this error, and must not see the stack.
		e.err = errors.New("a bug in imdp was triggered by the manifest; see the log")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[peer] = e
}

// load asks the peer for its manifest and puts that in e. If that fails and e has none, it uses the one that was stored
// before a restart, so that work can be queued for a peer that is down.
func (c *Catalog) load(ctx context.Context, peer string, e *entry) error {
	query, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	document, err := c.client.Capabilities(query, peer, string(protocol.NewID(time.Now())))
	if err == nil && (e.manifest == nil || !bytes.Equal(document, e.document)) {
		var parsed *manifest.Manifest
		if parsed, err = manifest.Parse(document, peer); err == nil {
			e.manifest = parsed
			e.document = document
			c.store.KeepManifest(peer, document)
		}
	}
	if e.manifest == nil {
		if stored, _ := c.store.Manifest(ctx, peer); stored != nil {
			e.manifest, _ = manifest.Parse(stored, peer)
		}
	}
	return err
}
