package watch

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/sidecar/store"
)

// peers keeps the sidecar's list of parties in line with its config and the directory.
type peers struct {
	opts Options

	mu     sync.Mutex
	config *config.Sidecar
	// kept is the last directory, even if that is not in force. It is never changed, only replaced.
	kept *store.KeptDirectory
	// inForce means that the sidecar has an identity, and that kept came from the governance server of its config.
	inForce  bool
	problems []string
	// arrived is nil unless the sidecar needs a directory and has none. It is closed when that ends.
	arrived chan struct{}
}

func newPeers(opts Options, kept *store.KeptDirectory) *peers {
	if kept == nil {
		kept = &store.KeptDirectory{}
	}
	return &peers{opts: opts, kept: kept}
}

// issuer names the keys by which a config knows governance.
func issuer(c *config.Sidecar) (names []string) {
	for _, key := range c.Governance.PublicKeys {
		names = append(names, key.String())
	}
	for _, key := range c.Governance.Keys {
		names = append(names, signing.Key(key).Fingerprint())
	}
	return names
}

// configure applies a config, and reports whether the sidecar has gained an identity, and so needs a directory.
func (p *peers) configure(c *config.Sidecar) (gainedIdentity bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	hadIdentity := p.config != nil && len(p.config.Identity) > 0
	p.config = c
	p.update()
	return len(c.Identity) > 0 && !hadIdentity
}

// keepIssuer stores the directory again if governance's keys have been rotated, so that it outlives the old key.
func (p *peers) keepIssuer() {
	p.mu.Lock()
	renewed := &store.KeptDirectory{Directory: p.kept.Directory, Issuer: issuer(p.config)}
	due := p.inForce && !slices.Equal(renewed.Issuer, p.kept.Issuer)
	p.mu.Unlock()
	// The store logs its own failure, and the next round tries again.
	if due && p.opts.Store.KeepDirectory(renewed, 0) == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.kept = renewed
	}
}

// describe tells governance which directory the sidecar has.
func (p *peers) describe(w *protocol.Watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.WantsDirectory = len(p.config.Identity) > 0
	if p.inForce {
		w.DirectoryVersion = p.kept.Version
		w.DirectoryStoreID = p.kept.StoreID
	}
}

// take puts a directory in force, unless it is older than the one in force. From names the keys of the server that
// sent it.
func (p *peers) take(ctx context.Context, next *protocol.Directory, from []string) error {
	p.mu.Lock()
	old, inForce, c := p.kept, p.inForce, p.config
	p.mu.Unlock()
	var held protocol.Directory
	if inForce {
		held = old.Directory
	}
	if !next.Replaces(held.StoreID, held.Version) {
		return fmt.Errorf("governance sent version %d of the directory, which was not applied, "+
			"because this sidecar has version %d", next.Version, held.Version)
	}
	// The work ends before the directory is stored, so that after a crash the apps are seen to leave again.
	left := leavers(old.Apps, next.Apps, c.AppID)
	if err := p.opts.DropApps(ctx, left); err != nil {
		return fmt.Errorf("cannot end the work of apps that left the directory: %w", err)
	}
	kept := &store.KeptDirectory{Directory: *next, Issuer: from}
	if err := p.opts.Store.KeepDirectory(kept, old.Version); err != nil {
		return fmt.Errorf("cannot store the directory: %w", err)
	}

	p.mu.Lock()
	p.kept = kept
	p.update()
	p.mu.Unlock()
	p.opts.Log.Info().Int64("version", next.Version).Int("apps", len(next.Apps)).Msg("applied the directory")
	// This ends what began while the apps were still peers. If it fails, that work ends at its deadline.
	_ = p.opts.DropApps(ctx, left)
	return nil
}

// leavers returns the apps other than self that are in before and not in after.
func leavers(before, after []protocol.DirectoryApp, self string) (appIDs []string) {
	stays := map[string]bool{self: true}
	for _, app := range after {
		stays[app.AppID] = true
	}
	for _, app := range before {
		if !stays[app.AppID] && protocol.ValidName(app.AppID) {
			appIDs = append(appIDs, app.AppID)
		}
	}
	return appIDs
}

// update decides whether the kept directory is in force, and replaces the parties. The caller holds the mutex.
func (p *peers) update() {
	// In a rotation the old and the new config have a key in common. If they have none, the directory may come from
	// another mesh, or from someone who had stolen the old key.
	issuedKept := func(key string) bool { return slices.Contains(p.kept.Issuer, key) }
	trusted := slices.ContainsFunc(issuer(p.config), issuedKept)
	wanted := len(p.config.Identity) > 0
	p.inForce = trusted && wanted

	var listed map[string]config.Endpoint
	var problems []string
	if p.inForce {
		listed, problems = check(p.kept.Apps, p.config)
	}
	p.opts.Peers.Replace(merge(p.config, listed, p.opts.Peers)...)
	for _, problem := range problems {
		if !slices.Contains(p.problems, problem) {
			p.opts.Log.Warn().Str("problem", problem).Msg("part of the directory cannot be used")
		}
	}
	p.problems = problems

	if missing := wanted && !trusted; missing && p.arrived == nil {
		p.arrived = make(chan struct{})
	} else if !missing && p.arrived != nil {
		close(p.arrived)
		p.arrived = nil
	}
}

// merge returns the parties of `peers` and of the directory. An entry in `peers` gives the URL and the key that signs,
// and the keys that are derived from the directory are accepted too.
func merge(c *config.Sidecar, listed map[string]config.Endpoint, known *signedhttp.Directory) []*signedhttp.Party {
	self := signedhttp.Self{AppID: c.AppID, Identity: c.Identity}
	var parties []*signedhttp.Party
	configured := map[string]bool{}
	for _, peer := range c.Peers {
		configured[peer.AppID] = true
		peer.PublicKeys = listed[peer.AppID].PublicKeys
		if party := self.Party(peer.AppID, peer.Endpoint, known); party != nil {
			party.CallbackURLs = peer.CallbackURLs
			parties = append(parties, party)
		}
	}
	for appID, endpoint := range listed {
		if !configured[appID] {
			party := self.Party(appID, endpoint, known)
			party.FromDirectory = true
			parties = append(parties, party)
		}
	}
	return parties
}

func (p *peers) status() (version int64, problems []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inForce {
		version = p.kept.Version
	}
	return version, p.problems
}

// awaited returns nil if no directory is missing, and otherwise a channel that is closed when it arrives.
func (p *peers) awaited() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.arrived
}
