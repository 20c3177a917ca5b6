package interop

import (
	"fmt"
	"os"
	"testing"

	"github.com/mark3labs/mcp-go/server"

	"imdp/internal/test/kit/meshtest"
)

// TestMain runs the tests or, when the test binary is started by mcpGoCommand, an MCP server.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != mcpGoArgument {
		meshtest.Main(m)
		return
	}
	if err := server.ServeStdio(newMCPGoServer()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
