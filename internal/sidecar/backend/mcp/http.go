package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// sessionless is the first version of MCP in which a tool may want arguments repeated in headers.
const sessionless = "2026-07-28"

// mcpOverHTTP is run.mcp.url. Each call has a session to itself, because the SDK fails a whole session for one bad answer.
type mcpOverHTTP struct {
	run       manifest.Run
	opts      backend.Options
	transport *http.Transport
	closing   sync.WaitGroup

	mu   sync.Mutex
	idle []*mcpSession
}

func newMCPOverHTTP(run manifest.Run, opts backend.Options) *mcpOverHTTP {
	return &mcpOverHTTP{run: run, opts: opts, transport: httpx.NewTransport(opts.TLS, backend.IdleTime)}
}

func (m *mcpOverHTTP) session(ctx context.Context) (*mcpSession, error) {
	m.mu.Lock()
	if last := len(m.idle) - 1; last >= 0 {
		defer m.mu.Unlock()
		session := m.idle[last]
		m.idle = m.idle[:last]
		return session, nil
	}
	m.mu.Unlock()

	wire := &mcpWire{mcpOverHTTP: m}
	session, err := connectMCP(ctx, &mcp.StreamableClientTransport{
		Endpoint:             m.run.MCP.URL,
		DisableStandaloneSSE: true,
		MaxEventSize:         2 * int(m.opts.MaxAnswer),
		HTTPClient: &http.Client{
			Transport:     wire,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, "", m.opts)
	if status := int(wire.lastStatus.Load()); err != nil && status >= 300 && status < 500 {
		return nil, backend.BadStatus("the MCP server", "run.mcp.url", status)
	} else if err != nil {
		return nil, err
	}
	version := session.client.InitializeResult().ProtocolVersion
	wire.version.Store(&version)
	if version >= sessionless {
		// The SDK learns from the list which arguments go in headers. If it cannot be had, the call says what is wrong.
		for tool, err := range session.client.Tools(ctx, nil) {
			if err != nil {
				break
			}
			if tool.Name == m.run.MCP.Tool {
				session.readsArguments = bytes.Contains(protocol.Marshal(tool.InputSchema), []byte(`"x-mcp-header"`))
				break
			}
		}
	}
	return session, nil
}

func (m *mcpOverHTTP) release(session *mcpSession, call *mcpCall, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		m.idle = append(m.idle, session)
		return
	}
	m.closing.Go(func() {
		if call.aborted && call.sent.Load() {
			select {
			case <-call.cancelled:
			case <-time.After(backend.CancelTime):
			}
		}
		_ = session.client.Close()
	})
	if _, down := errors.AsType[*backend.NotStarted](err); down {
		// A server that has restarted knows none of the others either.
		m.closeIdle()
	}
}

// closeIdle must be called with mu held.
func (m *mcpOverHTTP) closeIdle() {
	for _, session := range m.idle {
		m.closing.Go(func() { _ = session.client.Close() })
	}
	m.idle = nil
}

func (m *mcpOverHTTP) close() {
	m.mu.Lock()
	m.closeIdle()
	m.mu.Unlock()
	m.closing.Wait()
	m.transport.CloseIdleConnections()
}

// mcpWire carries the requests of one session.
type mcpWire struct {
	*mcpOverHTTP
	// version is what the handshake settled on. The SDK cannot pass it through the tap to its own transport.
	version atomic.Pointer[string]
	// lastStatus is that of the last POST, or 0 if it got none.
	lastStatus atomic.Int64
	// served means that the session has had a call answered.
	served atomic.Bool
}

func (w *mcpWire) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	backend.Authorize(request.Header, w.run.Token)
	if version := w.version.Load(); version != nil {
		request.Header.Set("Mcp-Protocol-Version", *version)
	}
	call := callOf(request.Context())
	isCall := call != nil && request.Method == http.MethodPost && !call.posted.Swap(true)
	if isCall {
		// The SDK's body is in memory, so reading it cannot fail.
		encoded, _ := io.ReadAll(request.Body)
		body := call.complete(encoded)
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		call.sent.Store(true)
	}
	response, err := backend.StartWork(w.transport, request)
	if request.Method == http.MethodPost {
		if w.lastStatus.Store(0); err == nil {
			w.lastStatus.Store(int64(response.StatusCode))
		}
	}
	if err == nil {
		err = w.bound(response, call)
	}
	if isCall && err == nil && response.StatusCode != http.StatusOK {
		err = w.refusal(request, response)
		response.Body.Close()
	}
	if isCall {
		w.note(call, err)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

// note records how the server took a call.
func (w *mcpWire) note(call *mcpCall, err error) {
	if err == nil {
		w.served.Store(true)
		return
	}
	if _, unsent := errors.AsType[*backend.NotStarted](err); unsent {
		call.sent.Store(false)
	}
	call.abort(err)
}

// refusal explains an answer to a call that is not 200.
func (w *mcpWire) refusal(request *http.Request, response *http.Response) error {
	// MCP says 404 for a session that has lapsed, and many servers say 400. A fresh session is not forgiven either.
	status := response.StatusCode
	if (status == http.StatusNotFound || status == http.StatusBadRequest) &&
		request.Header.Get("Mcp-Session-Id") != "" &&
		w.served.Load() {
		return &backend.NotStarted{
			Cause: fmt.Errorf("the MCP server answered %d, as for a session that it has forgotten", status),
		}
	}
	if !backend.IsEventStream(response) {
		body, _ := io.ReadAll(response.Body)
		message, _ := jsonrpc.DecodeMessage(body)
		if answer, ok := message.(*jsonrpc.Response); ok {
			if refusal, ok := errors.AsType[*jsonrpc.Error](answer.Error); ok {
				return backend.RPCFault("the MCP server", refusal.Code, refusal.Message)
			}
		}
	}
	return backend.BadStatus("the MCP server", "run.mcp.url", status)
}

// bound holds a body, or each line of a stream, to MaxAnswer.
func (w *mcpWire) bound(response *http.Response, call *mcpCall) error {
	tooLarge := func() error {
		err := backend.Verdict{backend.TooLarge(w.opts.MaxAnswer)}
		if call != nil {
			call.abort(err)
		}
		return err
	}
	if backend.IsEventStream(response) {
		response.Body = &shortLines{ReadCloser: response.Body, limit: w.opts.MaxAnswer, tooLarge: tooLarge}
		return nil
	}
	body, err := httpx.ReadAnswer(response, w.opts.MaxAnswer)
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return tooLarge()
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// shortLines fails once a line is longer than limit.
type shortLines struct {
	io.ReadCloser
	limit, length int64
	tooLarge      func() error
}

func (s *shortLines) Read(p []byte) (int, error) {
	if s.length > s.limit {
		return 0, s.tooLarge()
	}
	n, err := s.ReadCloser.Read(p)
	s.length += int64(n)
	if end := bytes.LastIndexByte(p[:n], '\n'); end >= 0 {
		s.length = int64(n - end - 1)
	}
	return n, err
}
