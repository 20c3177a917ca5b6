package governance

import (
	"context"
	"sync"

	"imdp/internal/governance/directory"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/watch"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/protocol/signing"
)

// apps decides who may call governance. The stored directory says which apps there are and gives their public keys.
// Secrets are never stored, so the shared keys come from this replica's own file.
type apps struct {
	parties   signedhttp.Directory
	hub       *watch.Hub
	directory *directory.Service

	mu     sync.Mutex
	listed []protocol.DirectoryApp
	self   signedhttp.Self
	shared map[string][]config.Secret
}

// openApps starts the directory and the watches. No app may call until setConfig has been called.
func openApps(ctx context.Context, d *daemon.Daemon, store *ledger.Store) (*apps, error) {
	a := &apps{}
	a.hub = watch.New(watch.Options{
		Ledger: store,
		Apps:   &a.parties,
		Ahead:  func(version int64) { a.directory.NoteHeld(version) },
		Log:    d.Log,
	})
	d.OnClose(a.hub.Close)
	var err error
	a.directory, err = directory.Open(ctx, directory.Options{
		Ledger: store,
		Shared: store.Shared(),
		Lease:  d.Config.Lease,
		Apply:  a.setDirectory,
		Report: d.Reporter("directory"),
		Log:    d.Log,
	})
	if err != nil {
		return nil, err
	}
	d.OnClose(a.directory.Close)
	d.Metrics.ReportHub(a.hub.Counts)
	return a, nil
}

// setConfig applies the keys of the file at once, and offers its apps for publication.
func (a *apps) setConfig(cfg *config.Governance) {
	a.mu.Lock()
	a.self = signedhttp.Self{AppID: protocol.GovernanceID, Identity: cfg.Identity}
	a.shared = map[string][]config.Secret{}
	for _, app := range cfg.Apps {
		a.shared[app.AppID] = app.Keys
	}
	a.replaceParties()
	a.mu.Unlock()
	a.hub.WakeAll()
	a.directory.SetFile(config.DirectoryApps(cfg.Apps))
}

func (a *apps) setDirectory(stored *protocol.Directory) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.listed = stored.Apps
	a.replaceParties()
	a.hub.SetDirectory(stored)
}

// keyOf returns the key with which governance would sign for an app, or nil if there is no such app.
func (a *apps) keyOf(appID string) signing.Key {
	if party := a.parties.Find(appID); party != nil {
		return party.SigningKey().Key
	}
	return nil
}

func (a *apps) replaceParties() {
	var parties []*signedhttp.Party
	for _, app := range a.listed {
		keys := config.Endpoint{Keys: a.shared[app.AppID]}
		for _, text := range app.PublicKeys {
			// The keys were checked before they were published. Only a newer imdp can have stored one that fails.
			if key, err := identity.ParsePublic(text); err == nil {
				keys.PublicKeys = append(keys.PublicKeys, key)
			}
		}
		if party := a.self.Party(app.AppID, keys, &a.parties); party != nil {
			parties = append(parties, party)
		}
	}
	a.parties.Replace(parties...)
}
