package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

const (
	headerSession = "Mcp-Session-Id"
	eventStream   = "text/event-stream"
	// maxServers bounds the lists of tools that are kept. One that was dropped is built again when it is needed.
	maxServers = 32
)

// Options are what /mcp needs from its sidecar.
type Options struct {
	Originator *originator.Service
	// Caller says who holds a token.
	Caller  func(ctx context.Context, token string) (originator.Caller, error)
	Bodies  *httpx.Bodies
	Version string
	Log     zerolog.Logger
}

// Handler is /mcp. It keeps no sessions: each request is checked by its own token, and any replica can answer it.
type Handler struct {
	opts Options
	// life ends when stop is called.
	life context.Context
	stop context.CancelFunc
	// servers has a server for each chain of callers, since each gets other tools and other notices of change.
	servers *lru.Cache[string, *server]
	// streaming and plain are the SDK's handlers that answer with a stream of events and with one JSON body.
	streaming, plain http.Handler
	// calls maps the callKey of each running tools/call to its *exchange.
	calls sync.Map
}

// callKey identifies a call for the notifications/cancelled of MCP before 2026-07-28, which is a request of its own.
type callKey struct{ token, session, id string }

// serverKey is the key of the *mcp.Server in the context of a request that goes to the SDK.
type serverKey struct{}

// NewHandler makes the handler.
func NewHandler(opts Options) *Handler {
	h := &Handler{opts: opts}
	h.life, h.stop = context.WithCancel(context.Background())
	// New fails only for a size below one.
	h.servers, _ = lru.New[string, *server](maxServers)
	sdkHandler := func(plain bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(
			func(r *http.Request) *mcp.Server { return r.Context().Value(serverKey{}).(*mcp.Server) },
			&mcp.StreamableHTTPOptions{
				Stateless:                    true,
				JSONResponse:                 plain,
				PropagateRequestCancellation: true,
				// The listener checks Host itself, and knows local.public_url.
				DisableLocalhostProtection: true,
			},
		)
	}
	h.streaming, h.plain = sdkHandler(false), sdkHandler(true)
	return h
}

func (h *Handler) serverFor(c originator.Caller) *server {
	chain := h.opts.Originator.Chain(c).String()
	if known, ok := h.servers.Get(chain); ok {
		return known
	}
	made := newServer(h.life, h.opts.Version, h.opts.Log)
	if earlier, ok, _ := h.servers.PeekOrAdd(chain, made); ok {
		return earlier
	}
	return made
}

// Close ends the requests that are waiting. It cancels no delegation.
func (h *Handler) Close() { h.stop() }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	httpx.Handle(&h.opts.Log, h.serve)(w, r)
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	token := httpx.Bearer(r)
	via := &inProcess{
		originator:  h.opts.Originator,
		identify:    func(ctx context.Context) (originator.Caller, error) { return h.opts.Caller(ctx, token) },
		traceparent: r.Header.Get("Traceparent"),
		userToken:   protocol.UserToken(r.Header.Get(agentapi.HeaderUserToken)),
		log:         &h.opts.Log,
	}
	var err error
	via.caller, err = via.identify(r.Context())
	if err != nil {
		return err
	}
	via.caller.Hold = h.opts.Originator.NewHold()
	defer via.caller.Hold.Release()
	return h.opts.Bodies.UseUntil(w, r, func(body []byte, release func()) error {
		e := newExchange(w, via.caller.Hold, release)
		if err := e.read(body); err != nil {
			return err
		}
		h.serveSDK(r, token, h.serverFor(via.caller), &caller{sidecar: via, exchange: e})
		return nil
	})
}

func (h *Handler) serveSDK(r *http.Request, token string, s *server, c *caller) {
	e := c.exchange
	defer h.trackCall(e, token, r.Header.Get(headerSession))()

	sdk := h.plain
	if acceptsEvents(r.Header) {
		sdk = h.streaming
	}
	r = r.Clone(context.WithValue(withCaller(r.Context(), c), serverKey{}, s.Server))
	r.Body = io.NopCloser(bytes.NewReader(e.envelope))
	r.ContentLength = int64(len(e.envelope))
	// The SDK insists on these values. The body has been read as JSON already, and the type of the answer is chosen.
	r.Header.Set("Accept", httpx.JSON+", "+eventStream)
	r.Header.Set("Content-Type", httpx.JSON)
	sdk.ServeHTTP(e, r)
}

// acceptsEvents reports whether the client takes a stream of events, which is the only way to send it progress.
func acceptsEvents(header http.Header) bool {
	accept := strings.ToLower(strings.Join(header.Values("Accept"), ","))
	if strings.Contains(accept, eventStream) || strings.Contains(accept, "text/*") {
		return true
	}
	return strings.Contains(accept, "*/*") && !strings.Contains(accept, httpx.JSON)
}

// trackCall lets a client of MCP before 2026-07-28 cancel a call. Request ids are unique only within one client, so
// each client is given a session id. It means nothing else, and is stored nowhere.
func (h *Handler) trackCall(e *exchange, token, session string) (untrack func()) {
	switch {
	case e.method == "initialize":
		e.Header().Set(headerSession, rand.Text())
	case session == "":
	case e.method == "notifications/cancelled":
		if call, ok := h.calls.Load(callKey{token, session, e.cancelledID}); ok {
			call.(*exchange).cancel()
		}
	case e.method == "tools/call":
		key := callKey{token, session, e.id}
		h.calls.Store(key, e)
		return func() { h.calls.CompareAndDelete(key, e) }
	}
	return func() {}
}
