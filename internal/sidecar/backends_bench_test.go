package sidecar_test

import (
	"testing"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
)

// BenchmarkBackends times one task whose agent sends the context back. The agent's own work, SDK and all, is included.
func BenchmarkBackends(b *testing.B) {
	for _, backend := range []struct {
		name string
		run  manifest.Run
	}{
		{"http", manifest.Run{HTTP: backendtest.Serve(b, meshtest.Agent(meshtest.Echo))}},
		{"command", manifest.Run{Command: []string{"sh", "-c", backendtest.EchoScript}}},
		{"mcp-stdio", mcpagent.ToolServers["stdio"](b, "", "echo")},
		{"mcp-sessions", mcpagent.ToolServers["sessions"](b, "", "echo")},
		{"mcp-sessionless", mcpagent.ToolServers["sessionless"](b, "", "echo")},
		{"a2a", a2aagent.AgentAt(backendtest.Serve(b, (&a2aagent.Executor{}).Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...)))},
	} {
		opened := backendtest.OpenWith(b, backend.run, 16<<20)
		for name, given := range map[string]string{"1KiB": backendtest.Records(1 << 10), "5MiB": backendtest.Records(5 << 20)} {
			b.Run(backend.name+"/"+name, func(b *testing.B) {
				backendtest.Data(b, opened, `{}`)
				b.ReportAllocs()
				for b.Loop() {
					backendtest.Data(b, opened, given)
				}
			})
		}
	}
}

func TestMain(m *testing.M) { mcpagent.Main(m) }
