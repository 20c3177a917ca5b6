// Package sidecar connects the parts of a sidecar to one another, as its config file describes.
// It is the only package that knows all of them.
package sidecar

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/daemon"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/account"
	a2aapi "imdp/internal/sidecar/api/a2a"
	localapi "imdp/internal/sidecar/api/local"
	mcpapi "imdp/internal/sidecar/api/mcp"
	peerapi "imdp/internal/sidecar/api/peer"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/discovery"
	"imdp/internal/sidecar/govclient"
	"imdp/internal/sidecar/modelclient"
	"imdp/internal/sidecar/originator"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
	"imdp/internal/sidecar/watch"
)

const (
	// peerIdle is how long an unused connection to a peer or governance stays open.
	peerIdle = 50 * time.Second
	// flushTime is how long a stopping sidecar keeps sending messages after its tasks have ended.
	flushTime = 2 * time.Second
	// These are how long a transfer may stall while others wait for its memory: an answer that a peer is sending,
	// and a result that a local caller is reading.
	peerPatience   = 2 * time.Second
	readerPatience = time.Second
)

// sidecarFiles are a sidecar's config and the manifest that it names.
type sidecarFiles struct {
	config   *config.Sidecar
	manifest *manifest.Manifest
}

func loadFiles(path string, env daemon.Env) (sidecarFiles, error) {
	c, err := config.LoadSidecar(path, env.Flags)
	if err != nil {
		return sidecarFiles{}, err
	}
	files := sidecarFiles{config: c, manifest: &manifest.Manifest{}}
	if c.Manifest != "" {
		files.manifest, err = manifest.Load(c.Manifest, c.AllowPlaintext)
	}
	return files, err
}

// sidecar is a daemon that both sends delegations (originator) and receives them (delegate).
type sidecar struct {
	*daemon.Daemon
	store             *store.Store
	peers, governance signedhttp.Directory
	watch             *watch.Service
	originator        *originator.Service
	delegate          *delegate.Service
	accounts          *account.Service
	gateways          *modelclient.Client
	mcp               *mcpapi.Handler
}

// Start starts the sidecar of the config file at path. It is ready when this returns, even if its agent, its peers
// and governance are not.
func Start(ctx context.Context, path string, env daemon.Env) (*daemon.Daemon, error) {
	readAt := time.Now()
	files, err := loadFiles(path, env)
	if err != nil {
		return nil, err
	}
	build := func(d *daemon.Daemon) (daemon.Service, error) {
		s := &sidecar{Daemon: d}
		if err := s.buildServices(ctx, files); err != nil {
			return daemon.Service{}, err
		}
		d.BeginReloads(s.revision(files), readAt, func() (*daemon.Revision, error) { return s.loadRevision(path) })
		s.originator.Start()
		s.delegate.Start()
		s.accounts.Start()
		s.watch.Start()
		s.startRetention()
		return daemon.Service{
			Signed:  d.SignedRouter(&s.peers, peerapi.Routes(s.originator, s.delegate, d.Log)),
			Local:   s.localRouter(),
			Healthy: s.store.Healthy,
			Drain:   s.drain,
		}, nil
	}
	return daemon.Start(ctx, files.config.AppID, &files.config.Common, env, build)
}

// buildServices opens the store and creates the services, without starting them.
func (s *sidecar) buildServices(ctx context.Context, files sidecarFiles) error {
	c := files.config
	tlsConfig, err := c.TLS.Client()
	if err != nil {
		return err
	}
	s.store, err = store.Open(ctx, s.StoreOptions())
	if err != nil {
		return err
	}
	s.OnClose(s.store.Close)
	s.Metrics.WatchBacklog(s.store.Backlog)

	transport := httpx.NewOutbound(tlsConfig, peerIdle, s.Env.Version)
	s.OnClose(transport.CloseIdleConnections)
	s.SendNotifications(s.store.Notifications, transport)
	signed := &signedhttp.Client{
		Self:      c.AppID,
		Transport: transport,
		MaxAnswer: c.Limits.MaxBody,
		Budget:    s.NewBudget(peerPatience),
	}
	s.watch, err = watch.Open(ctx, watch.Options{
		Version:    s.Env.Version,
		Transport:  transport,
		Store:      s.store,
		Peers:      &s.peers,
		Governance: &s.governance,
		ApplyStops: s.applyStops,
		DropApps:   s.dropApps,
		SetPolicy:  func(part *protocol.PolicyPart) { s.originator.SetPolicy(part) },
		Log:        s.Log,
	})
	if err != nil {
		return err
	}
	s.Metrics.ReportWatch(func() (up bool, version int64, problems int) {
		status := s.watch.Status()
		return status.State == agentapi.WatchUp, status.DirectoryVersion, len(status.Problems)
	})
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
		Watch:       s.watch,
		Metrics:     s.Metrics,
		Tracer:      s.Tracer,
		Log:         s.Log,
		Results:     s.NewBudget(readerPatience),
	})
	s.OnClose(s.originator.Close)
	backends := backend.Options{
		MaxAnswer: c.Limits.MaxBody,
		TLS:       tlsConfig,
		CA:        c.TLS.CA,
		Version:   s.Env.Version,
		Log:       s.Log,
	}
	s.accounts = account.New(account.Options{Store: s.store, Governance: governance, Metrics: s.Metrics, Log: s.Log})
	s.OnClose(s.accounts.Close)
	s.gateways = s.newModelClient(tlsConfig)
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
		NewBackend:        func(offered *manifest.Capability) backend.Backend { return NewBackend(offered, backends) },
		ChildrenCancelled: s.originator.ChildrenCancelled,
		MeteredTaskEnded:  s.accounts.TaskEnded,
		WatchedFor:        s.watch.WatchedFor,
		GovernanceTime:    s.watch.GovernanceTime,
		Retention:         c.Retention,
	})
	s.OnClose(s.delegate.Close)
	// The watch calls both services, so it closes before them.
	s.OnClose(s.watch.Close)
	return nil
}

// localRouter serves the local API, the metered model APIs, the MCP server and the A2A agents.
func (s *sidecar) localRouter() http.Handler {
	router, guarded := s.LocalRouter()
	api := &localapi.API{
		Originator:     s.originator,
		Delegate:       s.delegate,
		NotifyProblems: s.NotifyProblems,
		IsAppToken:     s.IsToken,
		Refused:        s.ReportBadToken,
		Bodies:         s.NewBodies(),
		Log:            s.Log,
	}
	api.Mount(guarded)
	s.mountModels(guarded, api)
	s.mcp = mcpapi.NewHandler(mcpapi.Options{
		Originator: s.originator,
		Caller:     api.Caller,
		Bodies:     api.Bodies,
		Version:    s.Env.Version,
		Log:        s.Log,
	})
	guarded.Method(http.MethodPost, "/mcp", s.mcp)
	a2aapi.Mount(guarded, a2aapi.Options{
		Originator: s.originator,
		Caller:     api.Caller,
		Bodies:     api.Bodies,
		LocalURL:   s.LocalURL,
		Log:        s.Log,
	})
	return router
}

func (s *sidecar) loadRevision(path string) (*daemon.Revision, error) {
	files, err := loadFiles(path, s.Env)
	if err != nil {
		return nil, err
	}
	if files.config.AppID != s.AppID {
		return nil, fmt.Errorf("%s: app_id: must stay %s", path, s.AppID)
	}
	return s.revision(files), nil
}

func (s *sidecar) revision(files sidecarFiles) *daemon.Revision {
	c := files.config
	return &daemon.Revision{
		Common: &c.Common,
		Files:  append(c.Files(), files.manifest.Files()...),
		Fixed:  map[string]string{"public_url": c.PublicURL},
		Apply: func() {
			s.watch.Configure(c)
			s.gateways.Configure(c.ModelGateways)
			s.delegate.SetModelGateways(c.ModelGateways)
			s.delegate.SetManifest(files.manifest)
		},
	}
}

// drain lets running tasks and their sub-delegations end, and then sends pending messages for up to flushTime.
func (s *sidecar) drain(ctx context.Context) {
	s.originator.StopIntake()
	s.delegate.Drain(ctx)
	flush, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	s.delegate.Flush(flush)
	s.originator.Drain(flush)
	s.accounts.Flush(flush)
	s.mcp.Close()
	s.originator.AwaitUnconfirmed(ctx)
}

// startRetention periodically deletes what is older than `retention`.
func (s *sidecar) startRetention() {
	group := async.NewGroup()
	s.OnClose(group.Close)
	retention := s.Config.Retention
	group.Loop(nil, func(ctx context.Context) time.Duration {
		// The store logs its own failures, and the next run tries again.
		_ = s.store.Purge(ctx, s.store.Now().Add(-retention), s.reportAbandoned)
		return min(max(retention/10, 100*time.Millisecond), 10*time.Second)
	})
}

func (s *sidecar) reportAbandoned(lost store.Abandoned) {
	s.Metrics.Abandoned(lost.Kind, 1)
	s.Log.Error().
		Str("delegation_id", string(lost.ID)).
		Str("kind", string(lost.Kind)).
		Msg("gave up a message that was owed for the whole of `retention`")
}
