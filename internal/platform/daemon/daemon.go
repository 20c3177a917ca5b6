// Package daemon starts, reloads and stops a sidecar or the governance server. It owns what the two have in common:
// listeners, secrets, log, metrics and tracer. It does not import either of them.
package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/notify/webhook"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
)

// closeTime bounds how long a listener or the tracer may take to close.
const closeTime = time.Second

// Env is what a daemon takes from the program that runs it.
type Env struct {
	Version string
	LogTo   io.Writer
	// Flags, which may be nil, override the config file.
	Flags *pflag.FlagSet
	// Listen, if it is set, replaces net.Listen. It is for a caller that has already bound the ports.
	Listen func(address string) (net.Listener, error)
}

// Service is the part of a daemon that differs between a sidecar and the governance server.
type Service struct {
	// Signed serves other parties, and Local serves the agent and the operator.
	Signed, Local http.Handler
	// Healthy reports whether the store is usable.
	Healthy func() bool
	// Drain, which may be nil, finishes the work in progress before the listeners close.
	Drain func(context.Context)
}

// Daemon is a running sidecar or governance server. Its exported fields are read-only.
type Daemon struct {
	// AppID is "governance" for the governance server.
	AppID string
	// LocalURL is where the agent and the operator reach the daemon.
	LocalURL string
	Env      Env
	// Config is the config that the daemon started with. A reload does not change it.
	Config  *config.Common
	Log     zerolog.Logger
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer

	service  Service
	secrets  atomic.Pointer[secrets]
	warnings *httpx.Warnings
	// webhooks is nil until SendNotifications is called.
	webhooks *webhook.Sender
	closers  []func()
	stopping atomic.Bool
	stop     sync.Once

	// parts does not change after the daemon has started.
	parts []*part
	// reloading allows one reload at a time, and guards the parts' stamps.
	reloading sync.Mutex
}

// Start sets up the common parts, calls build for the service, and starts to serve it. The addresses are bound
// before build is called, so a daemon that cannot listen never touches its store.
func Start(
	ctx context.Context, appID string, c *config.Common, env Env, build func(*Daemon) (Service, error),
) (*Daemon, error) {
	d := &Daemon{AppID: appID, LocalURL: c.Local.PublicURL, Env: env, Config: c, Metrics: telemetry.NewMetrics()}
	d.Log = telemetry.NewLogger(env.LogTo, c.Log.Level, c.Log.Format).With().Str("app", appID).Logger()
	d.warnings = httpx.NewWarnings(d.Log)
	d.OnClose(d.warnings.Close)
	if err := d.start(ctx, build); err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *Daemon) start(ctx context.Context, build func(*Daemon) (Service, error)) error {
	loaded, err := loadSecrets(d.Config)
	if err != nil {
		return err
	}
	d.secrets.Store(loaded)
	signed, signedErr := d.bind("listen", d.Config.Listen)
	local, localErr := d.bind("local.listen", d.Config.Local.Listen)
	if err := errors.Join(signedErr, localErr); err != nil {
		return err
	}
	d.Tracer = telemetry.StartTracer(ctx, d.AppID, d.Env.Version, d.Log)
	d.onCloseWithTimeout(func(ctx context.Context) { _ = d.Tracer.Shutdown(ctx) })
	d.service, err = build(d)
	if err != nil {
		return err
	}
	d.Metrics.WatchStore(d.service.Healthy)
	d.serve(signed, d.service.Signed, func() *tls.Certificate { return d.secrets.Load().peerCert })
	d.serve(local, d.service.Local, func() *tls.Certificate { return d.secrets.Load().localCert })
	watcher := async.NewGroup()
	d.OnClose(watcher.Close)
	watcher.Loop(nil, d.reloadChanged)
	d.Log.Info().
		Stringer("listen", signed.Addr()).
		Stringer("local", local.Addr()).
		Str("version", d.Env.Version).
		Msg("ready")
	return nil
}

// StoreOptions returns the options with which to open the daemon's store.
func (d *Daemon) StoreOptions() sqldb.Options {
	return sqldb.Options{Source: d.Config.Store, Owner: d.AppID, Lease: d.Config.Lease, Log: d.Log}
}

// OnClose adds a function to call when the daemon stops or fails to start. The last one added is called first.
func (d *Daemon) OnClose(closer func()) { d.closers = append(d.closers, closer) }

func (d *Daemon) onCloseWithTimeout(closer func(context.Context)) {
	d.OnClose(func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTime)
		defer cancel()
		closer(ctx)
	})
}

func (d *Daemon) close() {
	for _, closer := range slices.Backward(d.closers) {
		closer()
	}
}

// Stop drains for at most shutdown_grace, or until ctx ends, and then closes everything. Later calls do nothing.
func (d *Daemon) Stop(ctx context.Context) {
	d.stop.Do(func() {
		d.stopping.Store(true)
		d.Log.Info().Msg("stopping")
		if d.service.Drain != nil {
			ctx, cancel := context.WithTimeout(ctx, d.Config.ShutdownGrace)
			defer cancel()
			d.service.Drain(ctx)
		}
		d.close()
	})
}
