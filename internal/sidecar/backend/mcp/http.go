package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
)

const (
	// handshakeTime is how long a server that accepts connections may take to open a session.
	handshakeTime = 30 * time.Second
	// probeTime is how long a server may take to answer something that it may not know, and may ignore.
	probeTime = 2 * time.Second
)

// httpServer is run.mcp.url. Each running task has a session to itself, because servers keep state in a session.
// Later tasks reuse a session.
type httpServer struct {
	*endpoint
	// idempotent means that the tool may be called again from its start, which lets an older server ask questions.
	idempotent bool
	// lastOpener is the way in which the last session was opened, or nil if it is not known what the server speaks.
	lastOpener atomic.Pointer[opener]
	closing    sync.WaitGroup

	mu   sync.Mutex
	idle []*session
}

// opener opens a session with one transport and one handshake.
type opener func(context.Context, *httpx.Hold) (*session, error)

func newHTTPServer(run manifest.Run, idempotent bool, opts backend.Options) *httpServer {
	transport := httpx.NewOutbound(opts.TLS, backend.IdleTime, opts.Version)
	return &httpServer{endpoint: &endpoint{run: run, opts: opts, transport: transport}, idempotent: idempotent}
}

func (h *httpServer) acquire(ctx context.Context, memory *httpx.Hold) (*session, error) {
	s := h.takeIdle()
	if s != nil {
		return s, nil
	}
	err := backend.Handshake(ctx, func(ctx context.Context) (err error) {
		s, err = h.open(ctx, memory)
		return err
	})
	return s, err
}

// open opens a session in the way that worked last, or else finds out what the server speaks.
func (h *httpServer) open(ctx context.Context, memory *httpx.Hold) (*session, error) {
	try := func(ctx context.Context, open opener) (*session, error) {
		s, err := open(ctx, memory)
		if err == nil {
			h.lastOpener.Store(&open)
		} else {
			h.lastOpener.Store(nil)
		}
		return s, err
	}
	if last := h.lastOpener.Load(); last != nil {
		return try(ctx, *last)
	}

	// The newest revision comes first. Older servers refuse server/discover in many ways, and some never answer it.
	probe, stop := context.WithTimeout(ctx, probeTime)
	defer stop()
	s, discoverErr := try(probe, h.openSessionless)
	ignored := probe.Err() != nil
	if discoverErr == nil || backend.IsNotStarted(discoverErr) && !ignored {
		return s, discoverErr
	}

	s, err := try(ctx, h.openStreamable)
	refused, isRefusal := errors.AsType[*refusal](err)
	if !isRefusal {
		return s, err
	}
	if ignored && refused.rpc != nil {
		// The server may know only the newest revision, and be slow.
		s, discoverErr = try(ctx, h.openSessionless)
		return s, handshakeError(err, discoverErr)
	}
	if refused.rejectsMethod() {
		s, sseErr := try(ctx, h.openSSE)
		if !errors.Is(sseErr, errNoEventStream) {
			return s, sseErr
		}
	}
	return nil, handshakeError(err, discoverErr)
}

func (h *httpServer) newStreamable() *streamable {
	return &streamable{endpoint: h.endpoint, url: h.run.MCP.URL}
}

func (h *httpServer) openSessionless(ctx context.Context, memory *httpx.Hold) (*session, error) {
	s, err := openSession(ctx, h.newStreamable(), (*session).discover, memory, h.opts)
	if err != nil {
		return nil, err
	}
	// The tool's schema says which arguments go in headers. If it cannot be had, the call will say what is wrong.
	tools, err := s.listTools(ctx, memory)
	// The list is not kept, so its room is given back before the wait for the tool.
	defer memory.Return(maxListSize + h.opts.MaxAnswer)
	if err != nil && ctx.Err() != nil {
		s.close()
		return nil, err
	}
	s.headerSchema = headerSchemaOf(tools, h.run.MCP.Tool)
	return s, nil
}

func (h *httpServer) initialize(s *session, ctx context.Context, memory *httpx.Hold) error {
	s.replays = h.idempotent
	return s.initialize(ctx, memory)
}

func (h *httpServer) openStreamable(ctx context.Context, memory *httpx.Hold) (*session, error) {
	return openSession(ctx, h.newStreamable(), h.initialize, memory, h.opts)
}

func (h *httpServer) openSSE(ctx context.Context, memory *httpx.Hold) (*session, error) {
	c, err := dialSSE(ctx, h.endpoint, memory)
	if err != nil {
		return nil, err
	}
	return openSession(ctx, c, h.initialize, memory, h.opts)
}

func (h *httpServer) takeIdle() *session {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.idle) == 0 {
		return nil
	}
	last := len(h.idle) - 1
	s := h.idle[last]
	h.idle = h.idle[:last]
	return s
}

func (h *httpServer) release(s *session, err error) {
	if err == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.idle = append(h.idle, s)
		return
	}
	h.closing.Go(s.close)
	if errors.Is(err, errSessionLost) {
		// The server has probably restarted, and then it has lost the other sessions too.
		h.closeIdle()
	}
}

func (h *httpServer) stderr() string { return "" }

func (h *httpServer) closeIdle() {
	for s := h.takeIdle(); s != nil; s = h.takeIdle() {
		h.closing.Go(s.close)
	}
}

func (h *httpServer) close() {
	h.closeIdle()
	h.closing.Wait()
	h.transport.CloseIdleConnections()
}
