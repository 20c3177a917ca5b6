// Package daemon wires a sidecar or the governance server together from its
// config file, and owns its life: start, reload and graceful stop.
package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
)

// closeTime bounds each step of a stop that follows the drain.
const closeTime = time.Second

// Env is what a daemon takes from the program that runs it.
type Env struct {
	Version string
	LogTo   io.Writer
	// Flags override the config file. It may be nil.
	Flags *pflag.FlagSet
	// Listen, unless nil, binds addresses in place of net.Listen, for a caller that holds its ports already.
	Listen func(address string) (net.Listener, error)
}

// Daemon is a running sidecar or governance server.
type Daemon struct {
	// AppID is "governance" for the governance server.
	AppID string
	// LocalURL is where its agent and its operator reach it.
	LocalURL string

	Env     Env
	Log     zerolog.Logger
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer
	// Config is the config that it started with; secrets is from the latest.
	Config   *config.Common
	secrets  atomic.Pointer[secrets]
	reloader reloader
	warnings *httpx.Warnings
	// listeners are the peers' and the local one, bound and not yet served.
	listeners []net.Listener

	Healthy  func() bool
	stopping atomic.Bool
	// Drain finishes the work under way, while the listeners still answer. It may be nil.
	Drain func(context.Context)
	// closers run in reverse order.
	closers []func()
	stop    sync.Once
}

// secrets are the parts of the common config that a reload changes.
type secrets struct {
	token, metricsToken config.Secret
	peerCert, localCert *tls.Certificate
}

func loadSecrets(c *config.Common) (*secrets, error) {
	peerCert, peerErr := loadCertificate(c.TLS)
	localCert, localErr := loadCertificate(c.Local.TLS)
	return &secrets{c.Local.Token, c.Local.MetricsToken, peerCert, localCert}, errors.Join(peerErr, localErr)
}

func loadCertificate(files config.TLS) (*tls.Certificate, error) {
	if files.Cert == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", files.Cert, err)
	}
	return &certificate, nil
}

// Start builds what both kinds share, then has build add the rest. The addresses are
// bound first, so a daemon that cannot listen never touches its store.
func Start(
	ctx context.Context,
	appID string,
	c *config.Common,
	env Env,
	build func(*Daemon) (peer, local http.Handler, err error),
) (_ *Daemon, err error) {
	d := &Daemon{AppID: appID, LocalURL: c.Local.PublicURL, Env: env, Config: c, Metrics: telemetry.NewMetrics()}
	d.Log = telemetry.NewLogger(env.LogTo, c.Log.Level, c.Log.Format).With().Str("app", appID).Logger()
	d.warnings = httpx.NewWarnings(d.Log)
	d.OnClose(d.warnings.Close)
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	loaded, err := loadSecrets(c)
	if err != nil {
		return nil, err
	}
	d.secrets.Store(loaded)
	if err := errors.Join(d.bind("listen", c.Listen), d.bind("local.listen", c.Local.Listen)); err != nil {
		return nil, err
	}
	d.Tracer = telemetry.StartTracer(ctx, appID, env.Version, d.Log)
	d.onCloseWithin(func(ctx context.Context) { _ = d.Tracer.Shutdown(ctx) })
	peer, local, err := build(d)
	if err != nil {
		return nil, err
	}
	d.Metrics.WatchStore(d.Healthy)
	d.serve(d.listeners[0], peer, func(s *secrets) *tls.Certificate { return s.peerCert })
	d.serve(d.listeners[1], local, func(s *secrets) *tls.Certificate { return s.localCert })
	d.watchFiles()
	d.Log.Info().
		Stringer("listen", d.listeners[0].Addr()).
		Stringer("local", d.listeners[1].Addr()).
		Str("version", env.Version).
		Msg("ready")
	return d, nil
}

func (d *Daemon) bind(key, address string) error {
	listen := d.Env.Listen
	if listen == nil {
		listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	listener, err := listen(address)
	if err != nil {
		return fmt.Errorf("%s: %s: %w; free that address or choose another", d.Config.File, key, err)
	}
	d.listeners = append(d.listeners, listener)
	d.OnClose(func() { listener.Close() })
	return nil
}

func (d *Daemon) serve(listener net.Listener, handler http.Handler, certificate func(*secrets) *tls.Certificate) {
	var tlsConfig *tls.Config
	if certificate(d.secrets.Load()) != nil {
		tlsConfig = &tls.Config{
			MinVersion: tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return certificate(d.secrets.Load()), nil
			},
		}
	}
	server := httpx.StartServer(listener, handler, httpx.ServerOptions{
		TLS:            tlsConfig,
		ReadTimeout:    d.Config.Limits.ReadTimeout,
		MaxConnections: d.Config.Limits.MaxConnections,
		Descriptors:    descriptors(),
		Shed:           d.Metrics.Shed,
		Log:            d.Log,
		Warnings:       d.warnings,
	})
	d.onCloseWithin(server.Close)
}

func (d *Daemon) StoreOptions() sqldb.Options {
	return sqldb.Options{Source: d.Config.Store, Owner: d.AppID, Lease: d.Config.Lease, Log: d.Log}
}

func (d *Daemon) ready() bool { return !d.stopping.Load() && d.Healthy() }

// Bodies gives a listener a budget of its own.
func (d *Daemon) Bodies() *httpx.Bodies {
	limits := d.Config.Limits
	return httpx.NewBodies(limits.MaxBody, limits.BytesInFlight, limits.ReadTimeout, d.Metrics.Shed)
}

// NewBudget returns a separate budget of limits.bytes_in_flight. Its transfers may stall for patience.
func (d *Daemon) NewBudget(patience time.Duration) *httpx.Budget {
	return httpx.NewBudget(d.Config.Limits.BytesInFlight, patience, d.Metrics.Shed)
}

// SignedRouter is the router of the listener for other parties.
func (d *Daemon) SignedRouter(parties *signedhttp.Directory, routes []signedhttp.Route) http.Handler {
	router := httpx.NewRouter(d.ready)
	verifier := &signedhttp.Verifier{
		Self:     d.AppID,
		Parties:  parties,
		Bodies:   d.Bodies(),
		Log:      d.Log,
		Warnings: d.warnings,
		Refused:  func(cause string) { d.Metrics.AuthFailed("peer", cause) },
	}
	var signed chi.Router = router
	if d.Config.Limits.MaxBody >= signedhttp.BatchBody {
		signed = router.With(signedhttp.OfferBatch)
	}
	verifier.Mount(signed, routes...)
	return router
}

// LocalRouter is the router of the local listener. Routes go on guarded, which checks Host and Origin.
// A scraper may use any name, so /metrics is behind its token alone.
func (d *Daemon) LocalRouter() (router http.Handler, guarded chi.Router) {
	mux := httpx.NewRouter(d.ready)
	mayScrape := func(token string) bool {
		return d.IsToken(token) || httpx.TokenMatches(token, string(d.secrets.Load().metricsToken))
	}
	mux.With(httpx.RequireBearer(mayScrape, d.BadToken)).Method(http.MethodGet, "/metrics", d.Metrics.Handler())
	return mux, mux.With(httpx.SameSite(d.LocalURL))
}

func (d *Daemon) IsToken(token string) bool {
	return httpx.TokenMatches(token, string(d.secrets.Load().token))
}

// Token is the local.token in force.
func (d *Daemon) Token() string { return string(d.secrets.Load().token) }

// BadToken counts and logs a call to the local listener that had no valid token.
func (d *Daemon) BadToken() {
	d.Metrics.AuthFailed("local", "wrong_token")
	d.warnings.Warn("wrong_token").Msg("a call to the local listener had no valid token")
}

func (d *Daemon) OnClose(closer func()) { d.closers = append(d.closers, closer) }

func (d *Daemon) onCloseWithin(closer func(context.Context)) {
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

// Stop drains for shutdown_grace, or until ctx ends, and then closes everything. Later calls do nothing.
func (d *Daemon) Stop(ctx context.Context) {
	d.stop.Do(func() {
		d.stopping.Store(true)
		d.Log.Info().Msg("stopping")
		if d.Drain != nil {
			ctx, cancel := context.WithTimeout(ctx, d.Config.ShutdownGrace)
			defer cancel()
			d.Drain(ctx)
		}
		d.close()
	})
}
