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

	env     Env
	log     zerolog.Logger
	metrics *telemetry.Metrics
	tracer  *telemetry.Tracer
	// started is the config that it started with; secrets is from the latest.
	started  *config.Common
	secrets  atomic.Pointer[secrets]
	reloader reloader
	// listeners are the peers' and the local one, bound and not yet served.
	listeners []net.Listener

	healthy  func() bool
	stopping atomic.Bool
	// drain finishes the work under way, while the listeners still answer. It may be nil.
	drain func(context.Context)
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

// start builds what both kinds share, then has build add the rest. The addresses are
// bound first, so a daemon that cannot listen never touches its store.
func start(ctx context.Context, appID string, c *config.Common, env Env, build func(*Daemon) (peer, local http.Handler, err error)) (_ *Daemon, err error) {
	d := &Daemon{AppID: appID, LocalURL: c.Local.PublicURL, env: env, started: c, metrics: telemetry.NewMetrics()}
	d.log = telemetry.NewLogger(env.LogTo, c.Log.Level, c.Log.Format).With().Str("app", appID).Logger()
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
	if d.tracer, err = telemetry.NewTracer(ctx, appID, env.Version, d.log); err != nil {
		return nil, err
	}
	d.onCloseWithin(func(ctx context.Context) { _ = d.tracer.Shutdown(ctx) })
	peer, local, err := build(d)
	if err != nil {
		return nil, err
	}
	d.metrics.WatchStore(d.healthy)
	d.serve(d.listeners[0], peer, func(s *secrets) *tls.Certificate { return s.peerCert })
	d.serve(d.listeners[1], local, func(s *secrets) *tls.Certificate { return s.localCert })
	d.watchFiles()
	d.log.Info().Stringer("listen", d.listeners[0].Addr()).Stringer("local", d.listeners[1].Addr()).Str("version", env.Version).Msg("ready")
	return d, nil
}

func (d *Daemon) bind(key, address string) error {
	listen := d.env.Listen
	if listen == nil {
		listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	listener, err := listen(address)
	if err != nil {
		return fmt.Errorf("%s: %s: %w; free that address or choose another", d.started.File, key, err)
	}
	d.listeners = append(d.listeners, listener)
	d.onClose(func() { listener.Close() })
	return nil
}

func (d *Daemon) serve(listener net.Listener, handler http.Handler, certificate func(*secrets) *tls.Certificate) {
	var tlsConfig *tls.Config
	if certificate(d.secrets.Load()) != nil {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificate(d.secrets.Load()), nil
		}}
	}
	d.onCloseWithin(httpx.Serve(listener, handler, tlsConfig, d.started.Limits.ReadTimeout, d.log).Close)
}

func (d *Daemon) storeOptions() sqldb.Options {
	return sqldb.Options{Source: d.started.Store, Owner: d.AppID, Lease: d.started.Lease, Log: d.log}
}

func (d *Daemon) ready() bool { return !d.stopping.Load() && d.healthy() }

// bodies gives a listener a budget of its own.
func (d *Daemon) bodies() *httpx.Bodies {
	limits := d.started.Limits
	return httpx.NewBodies(limits.MaxBody, limits.BytesInFlight, limits.ReadTimeout, d.metrics.Shed)
}

// signedRouter is the router of the listener for other parties.
func (d *Daemon) signedRouter(parties *signedhttp.Directory, routes []signedhttp.Route) http.Handler {
	router := httpx.NewRouter(d.ready)
	verifier := &signedhttp.Verifier{
		Self: d.AppID, Parties: parties, Bodies: d.bodies(), Log: d.log, Refused: func(cause string) { d.metrics.AuthFailed("peer", cause) },
	}
	var signed chi.Router = router
	if d.started.Limits.MaxBody >= signedhttp.BatchBody {
		signed = router.With(signedhttp.OfferBatch)
	}
	verifier.Mount(signed, routes...)
	return router
}

// localRouter is the router of the local listener. Routes go on guarded, which checks Host and Origin.
// A scraper may use any name, so /metrics is behind its token alone.
func (d *Daemon) localRouter() (router http.Handler, guarded chi.Router) {
	mux := httpx.NewRouter(d.ready)
	mayScrape := func(token string) bool {
		return d.isToken(token) || httpx.TokenMatches(token, string(d.secrets.Load().metricsToken))
	}
	mux.With(httpx.RequireBearer(mayScrape, d.badToken)).Method(http.MethodGet, "/metrics", d.metrics.Handler())
	return mux, mux.With(httpx.SameSite(d.LocalURL))
}

func (d *Daemon) isToken(token string) bool {
	return httpx.TokenMatches(token, string(d.secrets.Load().token))
}

func (d *Daemon) badToken() { d.metrics.AuthFailed("local", "wrong_token") }

func (d *Daemon) onClose(closer func()) { d.closers = append(d.closers, closer) }

func (d *Daemon) onCloseWithin(closer func(context.Context)) {
	d.onClose(func() {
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
		d.log.Info().Msg("stopping")
		if d.drain != nil {
			ctx, cancel := context.WithTimeout(ctx, d.started.ShutdownGrace)
			defer cancel()
			d.drain(ctx)
		}
		d.close()
	})
}
