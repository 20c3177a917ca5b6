package sidecar_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
)

// BenchmarkBackends times one task whose agent sends the context back. The agent's own work, with that of its SDK, is
// included. The exception is a2a-replayed, which shows what remains of a2a when the agent does no work.
func BenchmarkBackends(b *testing.B) {
	sdkAgent := (&a2aagent.Executor{}).Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...)
	for _, payload := range []struct{ name, given string }{
		{"1KiB", backendtest.Records(1 << 10)},
		{"1MiB-text", `{"input":{"text":"` + strings.Repeat("word ", 1<<20/5) + `"}}`},
		{"5MiB", backendtest.Records(5 << 20)},
	} {
		for _, backend := range []struct {
			name string
			run  manifest.Run
		}{
			{"http", manifest.Run{HTTP: backendtest.Serve(b, meshtest.Agent(meshtest.Echo))}},
			{"command", manifest.Run{Command: []string{"sh", "-c", backendtest.EchoScript}}},
			{"mcp-stdio", mcpagent.ToolServers["stdio"](b, "", "echo")},
			{"mcp-sessions", mcpagent.ToolServers["sessions"](b, "", "echo")},
			{"mcp-sessionless", mcpagent.ToolServers["sessionless"](b, "", "echo")},
			{"a2a", a2aagent.AgentAt(backendtest.Serve(b, sdkAgent))},
			{"a2a-replayed", a2aagent.AgentAt(backendtest.Serve(b, replayedEcho(payload.given)))},
		} {
			b.Run(backend.name+"/"+payload.name, func(b *testing.B) {
				opened := backendtest.OpenWith(b, backend.run, 16<<20)
				backendtest.Data(b, opened, payload.given)
				b.ReportAllocs()
				for b.Loop() {
					backendtest.Data(b, opened, payload.given)
				}
			})
		}
	}
}

// replayedEcho sends the events of the SDK's echo agent from memory. The first repeats the request in its history.
func replayedEcho(given string) http.Handler {
	events := fmt.Appendf(nil, `data: {"result":{"task":{"id":"t","history":[{"parts":[{"data":%[1]s}]}]}}}

data: {"result":{"artifactUpdate":{"taskId":"t","artifact":{"parts":[{"data":%[1]s}]}}}}

data: {"result":{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_COMPLETED"}}}}

`, given)
	mux := http.NewServeMux()
	mux.Handle("GET /", backendtest.Reply(http.StatusOK,
		`{"supportedInterfaces":[{}],"capabilities":{"streaming":true},"defaultInputModes":["application/json"]}`))
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = w.Write(events)
	})
	return mux
}
