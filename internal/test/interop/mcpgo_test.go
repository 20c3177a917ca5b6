package interop

import (
	"context"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/require"
)

// mcpGoArgument makes the test binary serve newMCPGoServer on standard input and output.
const mcpGoArgument = "mcp-go"

type addends struct {
	A int `json:"a" jsonschema:"The first number."`
	B int `json:"b" jsonschema:"The second number."`
}

type total struct {
	Sum int `json:"sum"`
}

// newMCPGoServer is an ordinary mcp-go server that knows nothing of IMDP. It lists one tool to a page:
//
//   - add takes {"a": 1, "b": 2}, has an output schema, and returns {"sum": 3};
//   - shout takes {"text": "hi"} and returns the text "HI".
func newMCPGoServer() *server.MCPServer {
	tools := server.NewMCPServer("tools", "1", server.WithPaginationLimit(1))
	add := mcp.NewTool("add",
		mcp.WithDescription("Adds two numbers."),
		mcp.WithIdempotentHintAnnotation(true),
		mcp.WithInputSchema[addends](),
		mcp.WithOutputSchema[total](),
	)
	tools.AddTool(add, mcp.NewStructuredToolHandler(
		func(_ context.Context, _ mcp.CallToolRequest, given addends) (total, error) {
			return total{Sum: given.A + given.B}, nil
		},
	))
	shout := mcp.NewTool("shout",
		mcp.WithDescription("Puts a text in capitals."),
		mcp.WithString("text", mcp.Required()),
	)
	tools.AddTool(shout, func(_ context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		text, err := call.RequireString("text")
		if err != nil {
			return mcp.NewToolResultError(err.Error()), nil
		}
		return mcp.NewToolResultText(strings.ToUpper(text)), nil
	})
	return tools
}

// mcpGoCommand is the command line that starts newMCPGoServer on standard input and output.
func mcpGoCommand(t testing.TB) []string {
	self, err := os.Executable()
	require.NoError(t, err)
	return []string{self, mcpGoArgument}
}

// serveMCPGo serves newMCPGoServer over Streamable HTTP until the test ends, and returns its URL.
func serveMCPGo(t testing.TB, options ...server.StreamableHTTPOption) string {
	listener := httptest.NewServer(server.NewStreamableHTTPServer(newMCPGoServer(), options...))
	t.Cleanup(listener.Close)
	return listener.URL + "/mcp"
}
