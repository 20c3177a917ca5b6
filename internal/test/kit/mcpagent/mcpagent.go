// Package mcpagent is an MCP server, written with the official SDK, for tests to call.
package mcpagent

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

func Self(t testing.TB) string {
	path, err := os.Executable()
	require.NoError(t, err)
	return path
}

// Main makes the test binary an MCP server on standard input and output when its argument is "mcp".
func Main(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "mcp" {
		fmt.Println("a banner, where only JSON-RPC should be")
		if NewToolServer(".").Run(context.Background(), &mcp.StdioTransport{}) != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	meshtest.Main(m)
}

// NewToolServer is a server that knows nothing of IMDP. Its tool `slow` leaves a file in dir when it is cancelled.
func NewToolServer(dir string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, nil)
	add := func(name string, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: stdjson.RawMessage(`{"type":"object"}`)}, handler)
	}
	add("echo", func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{StructuredContent: call.Params.Arguments}, nil
	})
	add("slow", func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_ = call.Session.NotifyProgress(
			ctx,
			&mcp.ProgressNotificationParams{
				ProgressToken: call.Params.GetProgressToken(),
				Message:       "halfway",
				Progress:      2,
				Total:         4,
			},
		)
		<-ctx.Done()
		return &mcp.CallToolResult{}, os.WriteFile(filepath.Join(dir, "cancelled"), []byte("yes"), 0o600)
	})
	add("do", func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var order struct{ Do string }
		_ = stdjson.Unmarshal(call.Params.Arguments, &order)
		say := func(texts ...string) *mcp.CallToolResult {
			result := &mcp.CallToolResult{}
			for _, text := range texts {
				result.Content = append(result.Content, &mcp.TextContent{Text: text})
			}
			return result
		}
		switch order.Do {
		case "echo as text":
			return say(string(call.Params.Arguments)), nil
		case "two":
			return say("one", "two"), nil
		case "meta":
			return &mcp.CallToolResult{StructuredContent: call.Params.Meta["imdp/task"]}, nil
		case "fail":
			result := say("out of paper")
			result.IsError = true
			return result, nil
		case "break":
			return nil, errors.New("out of ink")
		case "flood":
			return say(strings.Repeat("x", 4*backendtest.MaxAnswer)), nil
		case "nan":
			fmt.Println(`{"jsonrpc": "2.0", "id": 2, "result": {"structuredContent": {"mean": NaN}}}`)
			<-ctx.Done()
		case "print":
			fmt.Print("working...")
		case "log":
			fmt.Println(
				`{"id": 2, "result": "a private record"}` + "\n" + `got {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"result":1}}`,
			)
		case "pid":
			return say(fmt.Sprint(os.Getpid())), nil
		case "exit":
			os.Exit(1)
		case "wait":
			_ = call.Session.NotifyProgress(
				ctx,
				&mcp.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Message: "waiting"},
			)
			<-ctx.Done()
		}
		return say("42"), nil
	})
	return server
}

func ToolHandler(dir string, opts mcp.StreamableHTTPOptions) http.Handler {
	server := NewToolServer(dir)
	opts.MaxRequestBodyBytes, opts.PropagateRequestCancellation = -1, true
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &opts)
}

// ToolServers are the ways to reach a server, each of which makes one for a tool.
var ToolServers = map[string]func(t testing.TB, dir, tool string) manifest.Run{
	"stdio": func(t testing.TB, dir, tool string) manifest.Run {
		return manifest.Run{
			Dir: dir,
			Env: []string{"GORACE=atexit_sleep_ms=0"},
			MCP: &manifest.MCPRun{Command: []string{Self(t), "mcp"}, Tool: tool},
		}
	},
	"sessions":    overHTTP(mcp.StreamableHTTPOptions{}),
	"json":        overHTTP(mcp.StreamableHTTPOptions{JSONResponse: true}),
	"sessionless": overHTTP(mcp.StreamableHTTPOptions{Stateless: true}),
}

func ToolAt(url, tool string) manifest.Run {
	return manifest.Run{MCP: &manifest.MCPRun{URL: url, Tool: tool}}
}

func overHTTP(opts mcp.StreamableHTTPOptions) func(testing.TB, string, string) manifest.Run {
	return func(t testing.TB, dir, tool string) manifest.Run {
		return ToolAt(backendtest.Serve(t, ToolHandler(dir, opts)), tool)
	}
}
