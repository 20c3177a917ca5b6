// Package discovery fetches and caches the peers' capability manifests (RFC 5.1, steps 2 and 3).
//
// It sends capability queries to peers, and keeps the last manifest of each in the store. It does not choose among the
// offers that it finds.
package discovery

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const (
	fetchTimeout = 5 * time.Second
	// A peer whose fetch took slowFailure or longer to fail is taken to hang. Nobody waits for its next fetch.
	slowFailure = time.Second
	// The manifests of all peers may take maxMemory together. One of up to smallManifest is kept even beyond that, so
	// that a few large ones cannot crowd out the others.
	maxMemory     = 512 << 20
	smallManifest = 256 << 10
	// maxParsing is how many manifests are compiled at once.
	maxParsing = 4
)

// Catalog is what a sidecar knows of its peers' capabilities. It fetches a manifest only when a caller needs it.
type Catalog struct {
	client *peerclient.Client
	store  *store.Store
	log    zerolog.Logger
	group  *async.Group
	// fetching and parsing hold one value for each slot that is taken.
	fetching, parsing chan struct{}
	maxMemory         int

	mu      sync.RWMutex
	entries map[string]entry
}

// entry is what is known of one peer. Its zero value means that the peer has never been asked.
type entry struct {
	// url is where the peer was last asked.
	url string
	// manifest is the last one that could be read. A failed fetch does not remove it.
	manifest *manifest.Manifest
	document []byte
	// memory estimates the bytes that the manifest takes.
	memory int
	// fetched is when the last fetch ended. Invalidate sets it to zero.
	fetched time.Time
	// err and took describe the last fetch.
	err  error
	took time.Duration
	// inFlight is the fetch that is running, or nil.
	inFlight *fetch
}

func (e entry) hangs() bool { return e.err != nil && e.took >= slowFailure }

// outdated returns an entry that is due for a fetch, and that keeps the manifest in case the fetch fails.
func (e entry) outdated() entry {
	return entry{url: e.url, manifest: e.manifest, document: e.document, memory: e.memory}
}

// at returns the entry for a peer that is now at url. How it answered at another address says nothing any more.
func (e entry) at(url string) entry {
	if e.url != url {
		e = e.outdated()
		e.url = url
	}
	return e
}

// New makes an empty catalog.
func New(client *peerclient.Client, store *store.Store, log zerolog.Logger) *Catalog {
	c := &Catalog{
		client:    client,
		store:     store,
		log:       log,
		group:     async.NewGroup(),
		fetching:  make(chan struct{}, fetchSlots),
		parsing:   make(chan struct{}, maxParsing),
		maxMemory: maxMemory,
		entries:   map[string]entry{},
	}
	c.group.Go(func(ctx context.Context) {
		for async.Sleep(ctx, maxAge) {
			c.forgetFormerPeers(ctx)
		}
	})
	return c
}

// Close aborts the fetches in flight.
func (c *Catalog) Close() { c.group.Close() }

// Invalidate makes the next search fetch a peer's manifest first.
func (c *Catalog) Invalidate(peer string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[peer].outdated()
	e.inFlight = c.entries[peer].inFlight
	c.entries[peer] = e
}

func (c *Catalog) entry(peer *signedhttp.Party) entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[peer.AppID].at(peer.URL)
}

// forgetFormerPeers removes the manifests of apps that are not peers any more, from memory and from the store. No
// search finds them in the meantime, because each is given the peers to look at.
func (c *Catalog) forgetFormerPeers(ctx context.Context) {
	left := func(appID string) bool { return c.client.Peers.Find(appID) == nil }
	c.mu.Lock()
	for appID := range c.entries {
		if left(appID) {
			delete(c.entries, appID)
		}
	}
	c.mu.Unlock()
	// The store logs its own failures, and the next run tries again.
	_ = c.store.ForgetManifests(ctx, left)
}

// load asks the peer for its manifest and puts that in e. If that fails and e has none, it uses the one that was stored
// before a restart, so that work can be queued for a peer that is down.
func (c *Catalog) load(ctx context.Context, peer string, e *entry) error {
	query, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	document, err := c.client.Capabilities(query, peer, string(protocol.NewID(time.Now())))
	if err == nil && (e.manifest == nil || !bytes.Equal(document, e.document)) {
		if err = c.parse(document, peer, e); err == nil {
			c.store.KeepManifest(peer, document)
		}
	}
	if e.manifest == nil {
		if stored, _ := c.store.Manifest(ctx, peer); stored != nil {
			_ = c.parse(stored, peer, e) // The error of the fetch is the one to report.
		}
	}
	return err
}

// parse puts a manifest in e, if it can be read and there is room for it.
func (c *Catalog) parse(document []byte, peer string, e *entry) error {
	c.parsing <- struct{}{}
	defer func() { <-c.parsing }()
	parsed, err := manifest.Parse(document, peer)
	if err != nil {
		return err
	}
	memory := len(document)
	for _, capability := range parsed.Capabilities {
		memory += capability.Memory()
	}
	if memory > smallManifest && c.memoryInUse()-e.memory+memory > c.maxMemory {
		return fmt.Errorf("it takes %d KiB, and the manifests of all peers may take only %d MiB",
			memory>>10, c.maxMemory>>20)
	}
	e.manifest, e.document, e.memory = parsed, document, memory
	return nil
}

func (c *Catalog) memoryInUse() (total int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, e := range c.entries {
		total += e.memory
	}
	return total
}
