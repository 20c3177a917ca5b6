// Package a2a is the sidecar as an A2A server, in which each capability of a peer is an agent. It keeps nothing: a task
// is a delegation together with those that answer its questions, and a context is a conversation.
//
// The official SDK provides both bindings, JSON-RPC and HTTP+JSON, and this package is the handler behind them. The
// parts of messages and results do not pass through the SDK, which would round their numbers and copy them often.
package a2a

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"runtime/debug"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	sdklog "github.com/a2aproject/a2a-go/v2/log"
	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// keepAlive is the longest that a stream stays silent. It is less than the idle timeout of common proxies.
const keepAlive = 15 * time.Second

// Options are what the A2A server needs from its sidecar.
type Options struct {
	Originator *originator.Service
	// Caller says who holds a token.
	Caller func(ctx context.Context, token string) (originator.Caller, error)
	Bodies *httpx.Bodies
	// LocalURL is local.public_url, under which the cards place the agents.
	LocalURL string
	Log      zerolog.Logger
}

// server serves all agents. It is the SDK's a2asrv.RequestHandler, whose methods find their call in the context.
type server struct {
	Options
	unsupported
	jsonRPC, rest http.Handler
	// sdkLog discards the SDK's log, which only tells of clients that have gone.
	sdkLog *slog.Logger
}

// Mount adds the routes of the agents.
func Mount(router chi.Router, opts Options) {
	s := &server{Options: opts, sdkLog: slog.New(slog.DiscardHandler)}
	transport := []a2asrv.TransportOption{
		a2asrv.WithTransportKeepAlive(keepAlive),
		a2asrv.WithTransportPanicHandler(s.reportPanic),
	}
	s.jsonRPC = a2asrv.NewJSONRPCHandler(s, transport...)
	s.rest = a2asrv.NewRESTHandler(s, transport...)

	const agent = "/a2a/{app}/{capability}"
	// Some clients add a slash to an agent's URL.
	for _, path := range []string{agent, agent + "/"} {
		router.Get(path, s.guard(s.serveCard))
		router.Post(path, s.guard(s.serveJSONRPC))
	}
	router.Get(agent+a2asrv.WellKnownAgentCardPath, s.guard(s.serveCard))
	router.Handle(agent+"/*", s.guard(s.serveREST))
}

// guard checks the token, and gives the caller a hold for the memory of a large answer.
func (s *server) guard(serve func(*call, *http.Request) error) http.HandlerFunc {
	return httpx.Handle(&s.Log, func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.Caller(r.Context(), httpx.Bearer(r))
		if err != nil {
			return err
		}
		c := newCall(s, caller, w, r)
		if !protocol.ValidName(c.delegate) || !protocol.ValidName(c.capabilityID) {
			return protocol.Errorf(protocol.CodeNotFound, "an agent's path is /a2a/APP_ID/CAPABILITY_ID")
		}
		defer c.caller.Hold.Release()
		return serve(c, r)
	})
}

func (s *server) serveJSONRPC(c *call, r *http.Request) error {
	return s.serveBinding(c, r, s.jsonRPC, r.URL)
}

func (s *server) serveREST(c *call, r *http.Request) error {
	// The SDK answers a path that is not clean with a redirect, which would lead out of the agent.
	belowAgent := (&url.URL{Path: "/", RawQuery: r.URL.RawQuery}).JoinPath(chi.URLParam(r, "*"))
	c.isREST = true
	return s.serveBinding(c, r, s.rest, belowAgent)
}

// serveBinding reads the body within the listener's limits, and has the SDK serve the request without its parts.
func (s *server) serveBinding(c *call, r *http.Request, binding http.Handler, target *url.URL) error {
	return s.Bodies.UseUntil(c.response.ResponseWriter, r, func(body []byte, release func()) error {
		envelope, err := c.read(body)
		if err != nil {
			return err
		}
		c.releaseBody = release
		r := r.WithContext(sdklog.AttachLogger(withCall(r.Context(), c), s.sdkLog))
		r.URL = target
		r.Body = io.NopCloser(bytes.NewReader(envelope))
		binding.ServeHTTP(c.response, r)
		return nil
	})
}

func (s *server) reportPanic(cause any) error {
	s.Log.Error().Err(fmt.Errorf("panic: %v\n%s", cause, debug.Stack())).Msg("an A2A request failed")
	return sdk.NewError(sdk.ErrInternalError, "an internal error occurred; the log has the cause")
}
