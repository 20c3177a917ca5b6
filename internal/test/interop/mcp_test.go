package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

func TestMCPGoAsServer(t *testing.T) {
	t.Parallel()
	older := server.WithStreamableHTTPProtocolVersions("2025-06-18")
	sse := httptest.NewServer(server.NewSSEServer(newMCPGoServer()))
	t.Cleanup(sse.Close)
	for name, at := range map[string]manifest.MCPRun{
		"stdio":                   {Command: mcpGoCommand(t)},
		"2026-07-28":              {URL: serveMCPGo(t)},
		"an older revision":       {URL: serveMCPGo(t, older, server.WithStateful(true))},
		"the same and no session": {URL: serveMCPGo(t, older, server.WithStateLess(true))},
		"HTTP+SSE":                {URL: sse.URL + "/sse"},
	} {
		t.Run(name, func(t *testing.T) {
			open := func(tool string) backend.Backend {
				run := at
				run.Tool = tool
				return backendtest.Open(t, manifest.Run{MCP: &run})
			}
			assert.Equal(t, `{"sum":3}`, backendtest.Data(t, open("add"), `{"a":1,"b":2}`))
			shout := open("shout")
			assert.Equal(t, `"HI"`, backendtest.Data(t, shout, `{"text":"hi"}`))
			backendtest.Fails(t, shout, `{}`, protocol.CodeAgentError, `"text" not found`)
			backendtest.Fails(t, open("absent"), `{}`, protocol.CodeAgentError, "not found")

			offers, err := shout.(backend.Describer).Describe(t.Context())
			require.NoError(t, err)
			require.Len(t, offers, 2)
			assert.Contains(t, string(offers[0].OutputSchema), `"sum"`)
			assert.Equal(t, "shout", offers[1].Name)
		})
	}
}

func TestMCPGoAsClient(t *testing.T) {
	t.Parallel()
	const order = `  - capability_id: order
    input_context_types:
      - context_type: item
        schema:
          $defs: {count: {type: integer}}
          type: object
          properties: {count: {$ref: "#/$defs/count"}, note: {type: string}}
    output_context_type: {context_type: output}
    run: {http: "{{agent}}"}
`
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Agent: meshtest.Agent(meshtest.Echo), Capabilities: order},
	}})
	a := m.Node("a")
	transports := map[string]func() (transport.Interface, error){
		"stdio": func() (transport.Interface, error) {
			return transport.NewStdio(meshtest.Binary(t), nil, "mcp", "--config", a.Config), nil
		},
		"http": func() (transport.Interface, error) {
			return transport.NewStreamableHTTP(a.Client.URL+"/mcp",
				transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer " + a.Token}),
				transport.WithHTTPBasicClient(&http.Client{Transport: m.Transport}))
		},
	}
	for name, newTransport := range transports {
		for _, revision := range []string{"2024-11-05", "2025-06-18", "2026-07-28"} {
			t.Run(fmt.Sprint(name, " ", revision), func(t *testing.T) {
				over, err := newTransport()
				require.NoError(t, err)
				c := client.NewClient(over, client.WithProtocolVersion(revision))
				require.NoError(t, c.Start(t.Context()))
				defer c.Close()
				hello, err := c.Initialize(t.Context(), mcp.InitializeRequest{})
				require.NoError(t, err)
				assert.Equal(t, revision, hello.ProtocolVersion)

				listed, err := c.ListTools(t.Context(), mcp.ListToolsRequest{})
				require.NoError(t, err)
				require.Len(t, listed.Tools, 4)
				assert.Equal(t, "order", listed.Tools[3].Name)

				const arguments = `{"item":"{\"count\":2,\"note\":null,\"card\":\"4111\"}"}`
				call := mcp.CallToolRequest{
					Params: mcp.CallToolParams{Name: "order", Arguments: json.RawMessage(arguments)},
				}
				result, err := c.CallTool(t.Context(), call)
				require.NoError(t, err)
				assert.False(t, result.IsError)
				assert.Contains(t, mcp.GetTextFromContent(result.Content[0]), `"data":{"item":{"count":2}}`)
			})
		}
	}
}
