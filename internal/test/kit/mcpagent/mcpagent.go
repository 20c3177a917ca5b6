// Package mcpagent has MCP servers for tests to call. They are written with the official SDK and know nothing of
// IMDP. They listen only on loopback, or run as children of the test.
package mcpagent

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

// Self is the path of the test binary.
func Self(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// Main runs the tests. With the argument "mcp" it runs NewToolServer on standard input and output instead, and any
// further arguments are the revisions of MCP that the server speaks.
func Main(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "mcp" {
		meshtest.Main(m)
		return
	}
	fmt.Println("a banner, where only JSON-RPC should be")
	if NewToolServer(".", os.Args[2:]...).Run(context.Background(), &mcp.StdioTransport{}) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// ToolHandler serves NewToolServer over Streamable HTTP.
func ToolHandler(dir string, opts mcp.StreamableHTTPOptions, revisions ...string) http.Handler {
	server := NewToolServer(dir, revisions...)
	opts.MaxRequestBodyBytes = -1
	opts.PropagateRequestCancellation = true
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &opts)
}

// SSEHandler serves NewToolServer over HTTP+SSE.
func SSEHandler(dir string, revisions ...string) http.Handler {
	server := NewToolServer(dir, revisions...)
	return mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

// ToolServers are the ways to reach a server. Each starts one, and returns the `run` for one of its tools.
var ToolServers = map[string]func(t testing.TB, dir, tool string) manifest.Run{
	"stdio":       func(t testing.TB, dir, tool string) manifest.Run { return ToolOverStdio(t, dir, tool) },
	"sessions":    overStreamable(mcp.StreamableHTTPOptions{}),
	"json":        overStreamable(mcp.StreamableHTTPOptions{JSONResponse: true}),
	"sessionless": overStreamable(mcp.StreamableHTTPOptions{Stateless: true}),
	"sse": func(t testing.TB, dir, tool string) manifest.Run {
		return ToolAt(backendtest.Serve(t, SSEHandler(dir)), tool)
	},
}

// ToolOverStdio is the `run` that starts the test binary as a server. The package's TestMain must call Main.
func ToolOverStdio(t testing.TB, dir, tool string, revisions ...string) manifest.Run {
	return manifest.Run{
		Dir: dir,
		Env: []string{"GORACE=atexit_sleep_ms=0"},
		MCP: &manifest.MCPRun{Command: append([]string{Self(t), "mcp"}, revisions...), Tool: tool},
	}
}

// ToolAt is the `run` for a tool of the server at url.
func ToolAt(url, tool string) manifest.Run {
	return manifest.Run{MCP: &manifest.MCPRun{URL: url, Tool: tool}}
}

func overStreamable(opts mcp.StreamableHTTPOptions) func(testing.TB, string, string) manifest.Run {
	return func(t testing.TB, dir, tool string) manifest.Run {
		return ToolAt(backendtest.Serve(t, ToolHandler(dir, opts)), tool)
	}
}

// Exchange is one HTTP request that Intercept has taken, with its JSON-RPC message.
type Exchange struct {
	http.ResponseWriter `json:"-"`
	Request             *http.Request `json:"-"`
	Body                []byte        `json:"-"`

	ID     json.RawMessage
	Method string
	Params struct{ RequestState, Cursor string }
	next   http.Handler
}

// Intercept gives handle each request with the JSON-RPC method, and passes all others to next. The method "*" is
// every request. Tests use it to make a server misbehave in one way.
func Intercept(next http.Handler, method string, handle func(*Exchange)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		exchange := &Exchange{ResponseWriter: w, Request: r, Body: body, next: next}
		_ = json.Unmarshal(body, exchange) // A GET has no message.
		if method == "*" || exchange.Method == method {
			handle(exchange)
		} else {
			exchange.Pass()
		}
	})
}

// Pass lets the real server answer.
func (e *Exchange) Pass() { e.next.ServeHTTP(e.ResponseWriter, e.Request) }

// Response is the JSON-RPC response with the given result.
func (e *Exchange) Response(result string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, e.ID, result)
}

// Answer writes a status and a body. The body is JSON or a stream of events if it begins like one.
func (e *Exchange) Answer(status int, body string) {
	for _, start := range []string{"data:", "event:", "id:"} {
		if strings.HasPrefix(body, start) {
			e.Header().Set("Content-Type", "text/event-stream")
		}
	}
	if json.Valid([]byte(body)) {
		e.Header().Set("Content-Type", "application/json")
	}
	e.WriteHeader(status)
	_, _ = io.WriteString(e, body)
	_ = http.NewResponseController(e.ResponseWriter).Flush()
}
