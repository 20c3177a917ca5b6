// Package sidecar connects the parts of a sidecar to one another, as its config file describes.
package sidecar

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	localapi "imdp/internal/sidecar/api/local"
	mcpapi "imdp/internal/sidecar/api/mcp"
	peerapi "imdp/internal/sidecar/api/peer"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/discovery"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/originator"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

const (
	// peerIdle is how long a connection to a peer or governance is kept warm.
	peerIdle = 50 * time.Second
	// flushTime is what a stop gives, after the drain, to messages that are on their way.
	flushTime = 2 * time.Second
)

type sidecarFiles struct {
	config   *config.Sidecar
	manifest *manifest.Manifest
}

func loadSidecar(path string, env daemon.Env) (files sidecarFiles, err error) {
	files.manifest = &manifest.Manifest{}
	if files.config, err = config.LoadSidecar(path, env.Flags); err == nil && files.config.Manifest != "" {
		files.manifest, err = manifest.Load(files.config.Manifest, files.config.AllowPlaintext)
	}
	return files, err
}

// sidecar is the parts of a daemon that is originator and delegate at once.
type sidecar struct {
	*daemon.Daemon
	store             *store.Store
	peers, governance signedhttp.Directory
	originator        *originator.Service
	delegate          *delegate.Service
}

// Start starts the sidecar of the config file at path. It is ready when this
// returns, whether or not its agent, its peers and governance are.
func Start(ctx context.Context, path string, env daemon.Env) (*daemon.Daemon, error) {
	readAt := time.Now()
	files, err := loadSidecar(path, env)
	if err != nil {
		return nil, err
	}
	return daemon.Start(
		ctx,
		files.config.AppID,
		&files.config.Common,
		env,
		func(d *daemon.Daemon) (peer, local http.Handler, err error) {
			s := &sidecar{Daemon: d}
			if err := s.build(ctx, files); err != nil {
				return nil, nil, err
			}
			d.BeginReloads(s.revise(files), readAt, func() (*daemon.Revision, error) {
				files, err := loadSidecar(path, env)
				if err != nil {
					return nil, err
				}
				if files.config.AppID != d.AppID {
					return nil, fmt.Errorf("%s: app_id: must stay %s", path, d.AppID)
				}
				return s.revise(files), nil
			})
			s.originator.Start()
			s.delegate.Start()
			s.startRetention()

			local, guarded := d.LocalRouter()
			api := &localapi.API{
				Originator: s.originator, Delegate: s.delegate, IsAppToken: d.IsToken, Refused: d.BadToken,
				Bodies: d.Bodies(), Log: d.Log,
			}
			api.Mount(guarded)
			tools := mcpapi.NewHandler(
				mcpapi.Options{
					Originator: s.originator,
					Caller:     api.Caller,
					Bodies:     api.Bodies,
					Version:    env.Version,
					Log:        d.Log,
				},
			)
			guarded.Method(http.MethodPost, "/mcp", tools)
			d.Drain = func(ctx context.Context) {
				s.finishWork(ctx)
				tools.Close()
			}
			return d.SignedRouter(&s.peers, peerapi.Routes(s.originator, s.delegate, d.Log)), local, nil
		},
	)
}

func (s *sidecar) build(ctx context.Context, files sidecarFiles) (err error) {
	c := files.config
	tlsConfig, err := c.TLS.Client()
	if err != nil {
		return err
	}
	if s.store, err = store.Open(ctx, s.StoreOptions()); err != nil {
		return err
	}
	s.OnClose(s.store.Close)
	s.Healthy = s.store.Healthy
	s.Metrics.WatchBacklog(s.store.Backlog)

	transport := httpx.NewOutbound(tlsConfig, peerIdle, s.Env.Version)
	s.OnClose(transport.CloseIdleConnections)
	signed := &signedhttp.Client{
		Self:      c.AppID,
		Transport: transport,
		MaxAnswer: c.Limits.MaxBody,
		Budget:    s.NewBudget(2 * time.Second),
	}
	peers := &peerclient.Client{Signed: signed, Peers: &s.peers}
	governance := govclient.New(signed, &s.governance)
	catalog := discovery.New(peers, s.store, s.Log)
	s.OnClose(catalog.Close)

	s.originator = originator.New(originator.Options{
		AppID:       c.AppID,
		CallbackURL: c.PublicURL + protocol.PathResult,
		Limits:      c.Limits,
		Store:       s.store,
		Catalog:     catalog,
		Peers:       peers,
		Governance:  governance,
		Metrics:     s.Metrics,
		Tracer:      s.Tracer,
		Log:         s.Log,
		Results:     s.NewBudget(time.Second),
	})
	s.OnClose(s.originator.Close)
	backends := backend.Options{
		MaxAnswer: c.Limits.MaxBody,
		TLS:       tlsConfig,
		CA:        c.TLS.CA,
		Version:   s.Env.Version,
		Log:       s.Log,
	}
	s.delegate = delegate.New(delegate.Options{
		AppID:             c.AppID,
		LocalURL:          c.Local.PublicURL,
		Limits:            c.Limits,
		Store:             s.store,
		Peers:             peers,
		Governance:        governance,
		Metrics:           s.Metrics,
		Tracer:            s.Tracer,
		Log:               s.Log,
		NewBackend:        func(capability *manifest.Capability) backend.Backend { return NewBackend(capability, backends) },
		ChildrenCancelled: s.originator.ChildrenCancelled,
	})
	s.OnClose(s.delegate.Close)
	return nil
}

func (s *sidecar) revise(files sidecarFiles) *daemon.Revision {
	c := files.config
	return &daemon.Revision{
		Common: &c.Common,
		Files:  append(c.Files(), files.manifest.Files()...),
		Fixed:  map[string]string{"public_url": c.PublicURL},
		Apply: func() {
			peers := make([]*signedhttp.Party, len(c.Peers))
			for i, peer := range c.Peers {
				peers[i] = signedhttp.NewParty(peer.AppID, peer.URL, peer.Keys)
				peers[i].CallbackURLs = peer.CallbackURLs
			}
			s.peers.Replace(peers...)
			s.governance.Replace(signedhttp.NewParty(protocol.GovernanceID, c.Governance.URL, c.Governance.Keys))
			s.delegate.SetManifest(files.manifest)
		},
	}
}

// finishWork lets the agent's calls end, with their sub-delegations, and then sends what it can of what is owed.
func (s *sidecar) finishWork(ctx context.Context) {
	s.originator.StopIntake()
	s.delegate.Drain(ctx)
	flush, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	s.delegate.Flush(flush)
	s.originator.Drain(flush)
}

func (s *sidecar) startRetention() {
	group := async.NewGroup()
	s.OnClose(group.Close)
	retention := s.Config.Retention
	group.Loop(nil, func(ctx context.Context) time.Duration {
		// The store logs its own failures, and the next turn tries again.
		_ = s.store.Purge(ctx, s.store.Now().Add(-retention), func(lost store.Abandoned) {
			s.Metrics.Abandoned(lost.Kind, 1)
			s.Log.Error().
				Str("delegation_id", string(lost.ID)).
				Str("kind", string(lost.Kind)).
				Msg("gave up a message that was owed for the whole of `retention`")
		})
		return min(max(retention/10, 100*time.Millisecond), 10*time.Second)
	})
}
