// Package discovery fetches and caches the peers' capability manifests (RFC 5.1, steps 2 and 3).
package discovery

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const (
	// maxAge is how long a manifest is used without asking again. One that is in use is
	// refreshed from refreshAge on, in the background, so a steady load never waits for it.
	maxAge     = 60 * time.Second
	refreshAge = 45 * time.Second
	// retryAge is how often a peer that gave no manifest is asked in the background.
	retryAge     = 5 * time.Second
	fetchTimeout = 5 * time.Second
	// A failure that took slowFailure or longer marks a peer that nobody should wait for.
	slowFailure = time.Second
)

// Catalog is what a sidecar knows of its peers' capabilities. It asks only when it is asked.
type Catalog struct {
	client  *peerclient.Client
	store   *store.Store
	log     zerolog.Logger
	group   *async.Group
	entries sync.Map
}

type entry struct {
	peer  string
	known atomic.Pointer[knowledge]

	mu    sync.Mutex
	fetch *fetch
}

// knowledge is the outcome of the last fetch. The manifest outlives failures.
type knowledge struct {
	manifest *manifest.Manifest
	document []byte
	// tried is zero before the first fetch, and after Invalidate.
	tried time.Time
	err   error
	hangs bool
}

type fetch struct {
	started time.Time
	done    chan struct{}
}

// New makes an empty catalog.
func New(client *peerclient.Client, store *store.Store, log zerolog.Logger) *Catalog {
	return &Catalog{client: client, store: store, log: log, group: async.NewGroup()}
}

// Close aborts the fetches under way.
func (c *Catalog) Close() { c.group.Close() }

// Invalidate makes the next use of a peer's manifest fetch it first.
func (c *Catalog) Invalidate(peer string) {
	e := c.entry(peer)
	stale := *e.known.Load()
	stale.tried, stale.err, stale.hangs = time.Time{}, nil, false
	e.known.Store(&stale)
}

func (c *Catalog) entry(peer string) *entry {
	if found, ok := c.entries.Load(peer); ok {
		return found.(*entry)
	}
	fresh := &entry{peer: peer}
	fresh.known.Store(&knowledge{})
	found, _ := c.entries.LoadOrStore(peer, fresh)
	return found.(*entry)
}

// refresh starts a fetch, or joins the one under way.
func (c *Catalog) refresh(e *entry) *fetch {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.fetch != nil {
		return e.fetch
	}
	f := &fetch{started: time.Now(), done: make(chan struct{})}
	if c.group.Go(func(ctx context.Context) {
		e.known.Store(c.ask(ctx, e.peer, *e.known.Load()))
		e.mu.Lock()
		defer e.mu.Unlock()
		e.fetch = nil
		close(f.done)
	}) {
		e.fetch = f
	} else {
		close(f.done)
	}
	return f
}

func (c *Catalog) ask(ctx context.Context, peer string, known knowledge) *knowledge {
	start := time.Now()
	query, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	document, err := c.client.Capabilities(query, peer, string(protocol.NewID(start)))
	if err == nil && !bytes.Equal(document, known.document) {
		var fetched *manifest.Manifest
		if fetched, err = manifest.Parse(document, peer); err == nil {
			known.manifest, known.document = fetched, document
			c.store.KeepManifest(peer, document)
		}
	}
	if err != nil && known.err == nil {
		c.log.Warn().Str("peer", peer).Err(err).Msg("cannot fetch a peer's manifest")
	}
	if known.manifest == nil {
		// The last one seen before a restart lets work be queued for a peer that is down.
		if kept, _ := c.store.Manifest(ctx, peer); kept != nil {
			known.manifest, _ = manifest.Parse(kept, peer)
		}
	}
	known.tried, known.err, known.hangs = time.Now(), err, err != nil && time.Since(start) >= slowFailure
	return &known
}
