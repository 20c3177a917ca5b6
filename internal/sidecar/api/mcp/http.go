package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

const (
	headerSession = "Mcp-Session-Id"
	// maxEnvelope bounds all of a request but a tool's arguments, since the SDK decodes that part into trees several times over.
	maxEnvelope = 256 << 10
)

// Options are what /mcp needs of its sidecar.
type Options struct {
	Originator *originator.Service
	// Caller says who holds a token.
	Caller  func(ctx context.Context, token string) (originator.Caller, error)
	Bodies  *httpx.Bodies
	Version string
	Log     zerolog.Logger
}

// Handler is /mcp. It keeps no sessions: each request is judged by its own token, and any replica can answer it.
type Handler struct {
	opts Options
	stop context.CancelFunc
	sdk  func() http.Handler
	// calls holds a *context.CancelFunc for each callKey.
	calls sync.Map
}

// callKey names a call to the notifications/cancelled of MCP before 2026-07-28, which comes in a request of its own.
type callKey struct{ token, session, id string }

// NewHandler makes the handler. The server behind it is built by the first request.
func NewHandler(opts Options) *Handler {
	life, stop := context.WithCancel(context.Background())
	return &Handler{opts: opts, stop: stop, sdk: sync.OnceValue(func() http.Handler {
		s := newServer(life, opts.Version)
		return mcp.NewStreamableHTTPHandler(
			func(*http.Request) *mcp.Server { return s.Server },
			&mcp.StreamableHTTPOptions{
				Stateless: true, PropagateRequestCancellation: true,
				// The listener checks Host itself, and knows local.public_url.
				DisableLocalhostProtection: true,
			},
		)
	})}
}

// Close ends the requests that are waiting. It cancels no delegation.
func (h *Handler) Close() { h.stop() }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	httpx.Handle(&h.opts.Log, h.serve)(w, r)
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	token := httpx.Bearer(r)
	identify := func(ctx context.Context) (originator.Caller, error) { return h.opts.Caller(ctx, token) }
	caller, err := identify(r.Context())
	if err != nil {
		return err
	}
	v := &visit{
		oneShot: true,
		lifted:  true,
		sidecar: &inProcess{h.opts.Originator, caller, identify, r.Header.Get("Traceparent"), &h.opts.Log},
	}
	key := callKey{token: token, session: r.Header.Get(headerSession)}

	// The body counts against the listener's budget until the delegation is stored, and not through the wait that follows.
	var serving sync.WaitGroup
	defer serving.Wait()
	return h.opts.Bodies.Use(w, r, func(body []byte) error {
		message, err := open(body, v)
		if err != nil {
			return err
		}
		forget := h.track(w, message, key, v)
		letGo := make(chan struct{})
		v.letGo = sync.OnceFunc(func() { close(letGo) })
		inner := r.WithContext(withVisit(r.Context(), v))
		inner.Body, inner.ContentLength = io.NopCloser(bytes.NewReader(message.rest)), int64(len(message.rest))
		serving.Go(func() {
			defer v.letGo()
			defer forget()
			h.sdk().ServeHTTP(impatient{w}, inner)
		})
		<-letGo
		return nil
	})
}

// message is as much of a request as is read before the SDK reads it.
type message struct {
	method string
	// id and cancels are request ids as JSON.
	id, cancels string
	// rest is the request less a tool's arguments.
	rest []byte
}

// open moves a tool's arguments from the request to v, so that they reach scoping without being decoded or copied.
func open(body []byte, v *visit) (*message, error) {
	var wire struct {
		ID     protocol.Raw `json:"id"`
		Method string       `json:"method"`
		Params struct {
			Arguments protocol.Raw `json:"arguments"`
			RequestID protocol.Raw `json:"requestId"`
		} `json:"params"`
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	if err := protocol.Unmarshal(body, &wire); err != nil {
		return nil, err
	}
	v.arguments = wire.Params.Arguments
	if len(body)-len(v.arguments) > maxEnvelope {
		return nil, protocol.Errorf(
			protocol.CodeLimitExceeded,
			"the request, its arguments aside, is larger than %d KiB",
			maxEnvelope>>10,
		)
	}
	m := &message{method: wire.Method, id: string(wire.ID), cancels: string(wire.Params.RequestID), rest: body}
	if v.arguments != nil {
		at := offsetIn(body, v.arguments)
		m.rest = bytes.Join([][]byte{body[:at], body[at+len(v.arguments):]}, []byte("{}"))
	}
	return m, nil
}

// offsetIn is where in whole a slice of it starts.
func offsetIn(whole, part []byte) (at int) {
	for &whole[at] != &part[0] {
		at++
	}
	return at
}

// track lets a client of MCP before 2026-07-28 cancel a call. Request ids are unique only to one client,
// so each is given a session id. That stands for nothing else, and is stored nowhere.
func (h *Handler) track(w http.ResponseWriter, m *message, key callKey, v *visit) (forget func()) {
	switch {
	case m.method == "initialize":
		w.Header().Set(headerSession, rand.Text())
	case key.session == "":
	case m.method == "notifications/cancelled":
		key.id = m.cancels
		if cancel, ok := h.calls.Load(key); ok {
			(*cancel.(*context.CancelFunc))()
		}
	case m.method == "tools/call":
		var cancel context.CancelFunc
		v.cancelled, cancel = context.WithCancel(context.Background())
		key.id = m.id
		h.calls.Store(key, &cancel)
		return func() { h.calls.CompareAndDelete(key, &cancel) }
	}
	return func() {}
}

// impatient gives each write a deadline, so a client that stops reading cannot pin a result in memory.
type impatient struct{ http.ResponseWriter }

func (w impatient) Write(p []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(httpx.TransferTime(len(p))))
	return w.ResponseWriter.Write(p)
}

func (w impatient) Unwrap() http.ResponseWriter { return w.ResponseWriter }
