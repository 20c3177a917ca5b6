package daemon

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
)

// bind listens on the address that the config gives under key.
func (d *Daemon) bind(key, address string) (net.Listener, error) {
	listen := d.Env.Listen
	if listen == nil {
		listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	listener, err := listen(address)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w; free that address or choose another", d.Config.File, key, err)
	}
	d.OnClose(func() { listener.Close() })
	return listener, nil
}

// serve asks for the certificate at each handshake, so that a reload can replace it.
func (d *Daemon) serve(listener net.Listener, handler http.Handler, certificate func() *tls.Certificate) {
	opts := httpx.ServerOptions{
		ReadTimeout:    d.Config.Limits.ReadTimeout,
		MaxConnections: d.Config.Limits.MaxConnections,
		Descriptors:    descriptors(),
		Shed:           d.Metrics.Shed,
		Log:            d.Log,
		Warnings:       d.warnings,
	}
	if certificate() != nil {
		opts.TLS = &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate(), nil },
		}
	}
	d.onCloseWithTimeout(httpx.StartServer(listener, handler, opts).Close)
}

func (d *Daemon) ready() bool { return !d.stopping.Load() && d.service.Healthy() }

// NewBodies returns a reader of request bodies with a separate budget, for one listener.
func (d *Daemon) NewBodies() *httpx.Bodies {
	limits := d.Config.Limits
	return httpx.NewBodies(limits.MaxBody, limits.BytesInFlight, limits.ReadTimeout, d.Metrics.Shed)
}

// NewBudget returns a separate budget of limits.bytes_in_flight. Its transfers may stall for patience.
func (d *Daemon) NewBudget(patience time.Duration) *httpx.Budget {
	return httpx.NewBudget(d.Config.Limits.BytesInFlight, patience, d.Metrics.Shed)
}

// SignedRouter returns a router that serves the routes to the given parties.
func (d *Daemon) SignedRouter(parties *signedhttp.Directory, routes []signedhttp.Route) http.Handler {
	router := httpx.NewRouter(d.ready)
	verifier := &signedhttp.Verifier{
		Self:     d.AppID,
		Parties:  parties,
		Bodies:   d.NewBodies(),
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

// LocalRouter returns the router of the local listener. Add routes to guarded, which checks Host and Origin.
// /metrics checks only its token, because a scraper may use any host name.
func (d *Daemon) LocalRouter() (router http.Handler, guarded chi.Router) {
	mux := httpx.NewRouter(d.ready)
	mux.With(httpx.RequireBearer(d.mayScrape, d.ReportBadToken)).Method(http.MethodGet, "/metrics", d.Metrics.Handler())
	return mux, mux.With(httpx.SameSite(d.LocalURL))
}
