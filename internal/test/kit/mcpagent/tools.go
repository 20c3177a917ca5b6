package mcpagent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/test/kit/backendtest"
)

// NewToolServer makes a server that speaks the given revisions of MCP, or all of them. It has three tools:
//
//   - echo returns its arguments;
//   - slow reports progress, waits to be cancelled, and then writes the file "cancelled" in dir;
//   - do does what its argument "do" says.
func NewToolServer(dir string, revisions ...string) *mcp.Server {
	options := &mcp.ServerOptions{SupportedProtocolVersions: revisions, PageSize: 2}
	server := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, options)
	add := func(name string, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, handler)
	}
	add("echo", func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{StructuredContent: call.Params.Arguments}, nil
	})
	add("slow", func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		reportAndWait(ctx, call)
		return &mcp.CallToolResult{}, os.WriteFile(filepath.Join(dir, "cancelled"), []byte("yes"), 0o600)
	})
	add("do", do)
	return server
}

func reportAndWait(ctx context.Context, call *mcp.CallToolRequest) {
	_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
		ProgressToken: call.Params.GetProgressToken(),
		Message:       "halfway",
		Progress:      2,
		Total:         4,
	})
	<-ctx.Done()
}

func do(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var order struct{ Do string }
	_ = json.Unmarshal(call.Params.Arguments, &order)
	switch order.Do {
	case "echo as text":
		return texts(string(call.Params.Arguments)), nil
	case "ask":
		return ask(call), nil
	case "two":
		return texts("one", "two"), nil
	case "meta":
		return &mcp.CallToolResult{StructuredContent: call.Params.Meta["imdp/task"]}, nil
	case "fail":
		result := texts("out of paper")
		result.IsError = true
		return result, nil
	case "break":
		return nil, errors.New("out of ink")
	case "flood":
		return texts(strings.Repeat("x", 4*backendtest.MaxAnswer)), nil
	case "ping":
		return texts("pong"), call.Session.Ping(ctx, nil)
	case "nan":
		fmt.Println(`{"jsonrpc": "2.0", "id": 2, "result": {"structuredContent": {"mean": NaN}}}`)
		<-ctx.Done()
	case "print":
		fmt.Print("working...")
	case "log":
		fmt.Println(`{"id": 2, "result": "a private record"}`)
		fmt.Println(`got {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"result":1}}`)
	case "pid":
		return texts(fmt.Sprint(os.Getpid())), nil
	case "exit":
		fmt.Fprintln(os.Stderr, "out of memory")
		os.Exit(1)
	case "wait":
		reportAndWait(ctx, call)
	}
	return texts("42"), nil
}

func texts(all ...string) *mcp.CallToolResult {
	result := &mcp.CallToolResult{}
	for _, text := range all {
		result.Content = append(result.Content, &mcp.TextContent{Text: text})
	}
	return result
}
