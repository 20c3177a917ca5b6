package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// mcpSession is a session of the SDK's client, with a tap on its connection. The SDK negotiates and frames;
// the tap takes each tool's result before the SDK can decode it, which would round numbers.
type mcpSession struct {
	client *mcp.ClientSession
	tap    *mcpTap
	// readsArguments means that the SDK must see a call's arguments, to copy some into headers.
	readsArguments bool
}

// mcpCall is one tools/call. The layers under the SDK find it in the request's context.
type mcpCall struct {
	token     string
	arguments protocol.Raw
	progress  func(agentapi.Progress)
	// abort ends the call with a cause that the SDK would not pass up whole.
	abort context.CancelCauseFunc
	// posted is set by the call's first HTTP request, and sent by either transport while the server may have the call.
	posted, sent atomic.Bool
	// aborted means that the call ended before its response, so the SDK is telling the server.
	aborted bool
	// cancelled is closed once the server has been told of a cancel, or that has failed.
	cancelled chan struct{}

	// These belong to the tap's lock.
	id       jsonrpc.ID
	response *jsonrpc.Response
}

type mcpCallKey struct{}

func newMCPCall(arguments protocol.Raw, progress func(agentapi.Progress)) *mcpCall {
	return &mcpCall{token: rand.Text(), arguments: arguments, progress: progress, cancelled: make(chan struct{})}
}

// standIn is what the SDK is given for arguments, which it would otherwise encode twice and decode twice.
func (c *mcpCall) standIn() jsontext.Value { return jsontext.Value(`{"` + c.token + `":0}`) }

// complete puts the arguments in the place of their stand-in, on one line. A line break in JSON can only be white space.
func (c *mcpCall) complete(message []byte) []byte {
	arguments := c.arguments
	for _, lineBreak := range []string{"\n", "\r"} {
		if bytes.Contains(arguments, []byte(lineBreak)) {
			arguments = bytes.ReplaceAll(arguments, []byte(lineBreak), nil)
		}
	}
	return bytes.Replace(message, c.standIn(), arguments, 1)
}

func callOf(ctx context.Context) *mcpCall {
	call, _ := ctx.Value(mcpCallKey{}).(*mcpCall)
	return call
}

// connectMCP shakes hands. An empty protocolVersion is the newest that both sides know.
func connectMCP(
	ctx context.Context,
	transport mcp.Transport,
	protocolVersion string,
	opts backend.Options,
) (*mcpSession, error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "imdp", Version: opts.Version}, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{},
		// Left on, it calls a tool again when the tool asks it to.
		MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true},
	})
	tap := &mcpTap{transport: transport, byID: map[jsonrpc.ID]*mcpCall{}, byToken: map[string]*mcpCall{}}
	session, err := client.Connect(ctx, tap, &mcp.ClientSessionOptions{ProtocolVersion: protocolVersion})
	if err != nil {
		return nil, err
	}
	return &mcpSession{client: session, tap: tap}, nil
}

// callTool returns a tool's result as the server wrote it. When ctx ends, the SDK tells the server.
func (s *mcpSession) callTool(ctx context.Context, call *mcpCall, params *mcp.CallToolParams) ([]byte, error) {
	ctx, call.abort = context.WithCancelCause(context.WithValue(ctx, mcpCallKey{}, call))
	defer call.abort(nil)
	params.Meta["progressToken"], params.Arguments = call.token, call.standIn()
	if s.readsArguments {
		params.Arguments = jsontext.Value(call.arguments)
	}
	_, err := s.client.CallTool(ctx, params)
	response := s.tap.forget(call)
	if response != nil && response.Error == nil {
		return response.Result, nil
	}
	if call.aborted = ctx.Err() != nil; call.aborted {
		if err = context.Cause(ctx); !call.sent.Load() {
			return nil, backend.NotBegun(err)
		}
		return nil, err
	}
	if response != nil {
		if refusal, ok := errors.AsType[*jsonrpc.Error](response.Error); ok {
			return nil, backend.RPCFault("the MCP server", refusal.Code, refusal.Message)
		}
		if v, ok := errors.AsType[backend.Verdict](response.Error); ok {
			return nil, v
		}
	}
	if !call.sent.Load() {
		return nil, backend.NotBegun(err)
	}
	// The SDK's error is not wrapped: it may hold the NotStarted of a later request, such as one to resume the stream.
	return nil, errors.New(err.Error())
}

// mcpTap stands between the SDK's client and its connection.
type mcpTap struct {
	mcp.Connection
	transport mcp.Transport

	mu      sync.Mutex
	byID    map[jsonrpc.ID]*mcpCall
	byToken map[string]*mcpCall
}

func (t *mcpTap) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	t.Connection, err = t.transport.Connect(ctx)
	return t, err
}

func (t *mcpTap) Write(ctx context.Context, message jsonrpc.Message) error {
	call := callOf(ctx)
	if request, ok := message.(*jsonrpc.Request); ok && call != nil {
		if request.IsCall() {
			t.mu.Lock()
			call.id, t.byID[request.ID], t.byToken[call.token] = request.ID, call, call
			t.mu.Unlock()
		} else if request.Method == "notifications/cancelled" {
			defer close(call.cancelled)
			if !call.sent.Load() {
				return nil
			}
		}
	}
	return t.Connection.Write(ctx, message)
}

func (t *mcpTap) Read(ctx context.Context) (jsonrpc.Message, error) {
	for {
		message, err := t.Connection.Read(ctx)
		switch message := message.(type) {
		case *jsonrpc.Response:
			return t.take(message), nil
		case *jsonrpc.Request:
			if message.Method == "notifications/progress" {
				t.report(message.Params)
				continue
			}
		}
		return message, err
	}
}

// take keeps the response to a call, and gives the SDK an empty one in its place.
func (t *mcpTap) take(response *jsonrpc.Response) *jsonrpc.Response {
	t.mu.Lock()
	defer t.mu.Unlock()
	call := t.byID[response.ID]
	if call == nil || call.response != nil {
		return response
	}
	call.response = response
	return &jsonrpc.Response{ID: response.ID, Result: []byte(`{"content":[]}`), Error: response.Error}
}

func (t *mcpTap) report(params []byte) {
	var report struct {
		Token    string  `json:"progressToken"`
		Message  string  `json:"message"`
		Progress float64 `json:"progress"`
		Total    float64 `json:"total"`
	}
	if protocol.Unmarshal(params, &report) != nil {
		return
	}
	progress := agentapi.Progress{Message: report.Message}
	if report.Total > 0 {
		progress.Fraction = new(report.Progress / report.Total)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if call := t.byToken[report.Token]; call != nil {
		call.progress(progress)
	}
}

// forget ends the tap's interest in a call, and returns its response if one came.
func (t *mcpTap) forget(call *mcpCall) *jsonrpc.Response {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, call.id)
	delete(t.byToken, call.token)
	return call.response
}
