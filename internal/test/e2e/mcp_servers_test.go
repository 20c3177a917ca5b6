package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
)

func TestMCPServersOfManyKinds(t *testing.T) {
	t.Parallel()
	// answering is the `run.mcp` of a server that answers each call with handle.
	answering := func(handle func(*mcpagent.Exchange)) string {
		server := mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{Stateless: true})
		return fmt.Sprintf("{url: %q, tool: echo}",
			backendtest.Serve(t, mcpagent.Intercept(server, "tools/call", handle)))
	}
	var timedOut atomic.Int32
	servers := map[string]string{
		"exits": `{command: [sh, -c, "echo No module named tools >&2; exit 3"], tool: echo}`,
		"sse":   fmt.Sprintf("{url: %q, tool: echo}", backendtest.Serve(t, mcpagent.SSEHandler(""))),
		"python": answering(func(e *mcpagent.Exchange) {
			e.Answer(http.StatusOK,
				e.Response(`{"content":[{"type":"text","text":"a"}],"structuredContent":{"result":["a"]}}`))
		}),
		"proxied": answering(func(e *mcpagent.Exchange) {
			timedOut.Add(1)
			e.Answer(http.StatusServiceUnavailable, "upstream timed out")
		}),
	}
	var manifest strings.Builder
	for id, server := range servers {
		schema := map[string]string{"python": ", schema: {type: array}"}[id]
		fmt.Fprintf(&manifest, `  - capability_id: %s
    max_execution_seconds: 20
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output%s}
    run: {mcp: %s}
`, id, schema, server)
	}
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: manifest.String()}}})
	a := m.Node("a")

	for id, want := range map[string]string{"sse": `{"input":1.10}`, "python": `["a"]`} {
		t.Run(id, func(t *testing.T) {
			d := a.AskAndAwait(id, "1.10")
			require.Nil(t, d.Error)
			assert.Equal(t, want, string(d.Result.Data))
		})
	}
	t.Run("a server that exits at start", func(t *testing.T) {
		d := a.AskAndAwait("exits", "1")
		require.Equal(t, protocol.CodeAgentError, d.Error.Code)
		assert.Contains(t, d.Error.Message, "status 3")
		assert.NotContains(t, d.Error.Message+a.Log()+m.Node("b").Log(), "No module")
		path := "/v1/tasks/" + string(d.DelegationID)
		task, err := localclient.Get[agentapi.TaskDetail](t.Context(), m.Node("b").Client, path)
		require.NoError(t, err)
		assert.Contains(t, task.Cause, "No module named tools")
	})
	t.Run("a bare 503 is not repeated", func(t *testing.T) {
		d := a.AskAndAwait("proxied", "1")
		assert.Equal(t, protocol.CodeExecutionInterrupted, d.Error.Code)
		assert.EqualValues(t, 1, timedOut.Load())
	})
}
