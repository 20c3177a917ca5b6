package backend_test

import (
	"testing"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/meshtest"
)

// BenchmarkBackends times one task whose agent sends the context back. The agent's own work, SDK and all, is included.
func BenchmarkBackends(b *testing.B) {
	for _, backend := range []struct {
		name string
		run  manifest.Run
	}{
		{"http", manifest.Run{HTTP: serve(b, meshtest.Agent(meshtest.Echo))}},
		{"command", manifest.Run{Command: []string{"sh", "-c", echoScript}}},
		{"mcp-stdio", toolServers["stdio"](b, "", "echo")},
		{"mcp-sessions", toolServers["sessions"](b, "", "echo")},
		{"mcp-sessionless", toolServers["sessionless"](b, "", "echo")},
		{"a2a", agentAt(serve(b, (&executor{}).handler(agentKinds["jsonrpc"], dataAndText...)))},
	} {
		opened := openWith(b, backend.run, 16<<20)
		for name, given := range map[string]string{"1KiB": records(1 << 10), "5MiB": records(5 << 20)} {
			b.Run(backend.name+"/"+name, func(b *testing.B) {
				data(b, opened, `{}`)
				b.ReportAllocs()
				for b.Loop() {
					data(b, opened, given)
				}
			})
		}
	}
}
