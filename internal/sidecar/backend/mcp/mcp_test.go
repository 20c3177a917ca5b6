package mcp_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
)

func TestMain(m *testing.M) { mcpagent.Main(m) }

// exact has values that a JSON library is likely to change, and that the server's SDK leaves alone.
const exact = `{"big":9007199254740993,"price":1.10,"half":"\ud800"}`

// startWaiting starts a task whose tool reports progress and then waits. It returns that report, and a function
// that cancels the task and returns its error.
func startWaiting(t *testing.T, runner backend.Backend, given string) (agentapi.Progress, func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	reports := make(chan agentapi.Progress, 1)
	ended := make(chan error, 1)
	go func() {
		defer close(reports)
		attempt := &backend.Attempt{
			Task:     backendtest.TaskOf(given),
			Progress: func(p agentapi.Progress) { reports <- p },
		}
		_, err := runner.Run(ctx, attempt)
		ended <- err
	}()
	return <-reports, func() error {
		cancel()
		return <-ended
	}
}

// TestEveryRevisionAndTransport has a case for each cell of the table of what is supported.
func TestEveryRevisionAndTransport(t *testing.T) {
	t.Parallel()
	const newest = "2026-07-28"
	transports := map[string]func(t *testing.T, dir, tool, revision string) manifest.Run{
		"stdio": func(t *testing.T, dir, tool, revision string) manifest.Run {
			return mcpagent.ToolOverStdio(t, dir, tool, revision)
		},
		"Streamable HTTP": func(t *testing.T, dir, tool, revision string) manifest.Run {
			handler := mcpagent.ToolHandler(dir, mcp.StreamableHTTPOptions{Stateless: revision == newest}, revision)
			return mcpagent.ToolAt(backendtest.Serve(t, handler), tool)
		},
		"HTTP+SSE": func(t *testing.T, dir, tool, revision string) manifest.Run {
			return mcpagent.ToolAt(backendtest.Serve(t, mcpagent.SSEHandler(dir, revision)), tool)
		},
	}
	for _, revision := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", newest} {
		for transport, serve := range transports {
			if transport == "HTTP+SSE" && revision == newest {
				continue
			}
			t.Run(revision+" "+transport, func(t *testing.T) {
				dir := t.TempDir()
				runner := backendtest.Open(t, serve(t, dir, "echo", revision))
				assert.Equal(t, exact, backendtest.Data(t, runner, exact))
				offers, err := runner.(backend.Describer).Describe(t.Context())
				require.NoError(t, err)
				assert.Len(t, offers, 3)

				report, cancel := startWaiting(t, backendtest.Open(t, serve(t, dir, "slow", revision)), `{}`)
				assert.Equal(t, agentapi.Progress{Message: "halfway", Fraction: new(0.5)}, report)
				require.ErrorIs(t, cancel(), context.Canceled)
				backendtest.AwaitFile(t, filepath.Join(dir, "cancelled"))
			})
		}
	}
}

func TestMCPResults(t *testing.T) {
	for name, server := range mcpagent.ToolServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			echo := backendtest.Open(t, server(t, "", "echo"))
			assert.Equal(t, exact, backendtest.Data(t, echo, exact))
			assert.Equal(t, `{"on":"two\nlines"}`, backendtest.Data(t, echo, "{\r\n\"on\": \"two\\nlines\"\n}"))
			absent := backendtest.Open(t, server(t, "", "absent"))
			backendtest.Fails(t, absent, `{}`, protocol.CodeAgentError, `unknown tool "absent"`)

			runner := backendtest.Open(t, server(t, "", "do"))
			asText := `{"do":"echo as text","big":9007199254740993,"half":"\ud800","html":"<&>"}`
			assert.Equal(t, asText, backendtest.Text(t, runner, asText))
			assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))
			const blocks = `[{"type":"text","text":"one"},{"type":"text","text":"two"}]`
			assert.JSONEq(t, blocks, backendtest.Data(t, runner, `{"do":"two"}`))
			meta := backendtest.Data(t, runner, `{"do":"meta"}`)
			assert.Contains(t, meta, `"token":"task-token"`)
			assert.NotContains(t, meta, `"context"`)
			backendtest.Fails(t, runner, `{"do":"fail"}`, protocol.CodeAgentError, "out of paper")
			backendtest.Fails(t, runner, `{"do":"break"}`, protocol.CodeAgentError, "out of ink")
			backendtest.Fails(t, runner, `{"do":"flood"}`, protocol.CodeResultInvalid, "limits.max_body")

			var calls sync.WaitGroup
			for i := range 8 {
				calls.Go(func() {
					own := fmt.Sprintf(`{"do":"echo as text","n":%d}`, i)
					if answer, err := backendtest.Try(t, runner, own); assert.NoError(t, err) {
						assert.JSONEq(t, string(protocol.Marshal(own)), string(answer.Data))
					}
				})
			}
			calls.Wait()
		})
	}
}

func TestMCPFloodHarmsNoOtherCall(t *testing.T) {
	for _, name := range []string{"stdio", "sessions", "sessionless", "sse"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := backendtest.Open(t, mcpagent.ToolServers[name](t, "", "do"))
			_, cancel := startWaiting(t, runner, `{"do":"wait"}`)
			backendtest.Fails(t, runner, `{"do":"flood"}`, protocol.CodeResultInvalid, "limits.max_body")
			assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))
			require.ErrorIs(t, cancel(), context.Canceled)
		})
	}
}

func TestPingFromTheServerIsAnswered(t *testing.T) {
	for name, run := range map[string]manifest.Run{
		"stdio":    mcpagent.ToolOverStdio(t, "", "do", "2025-11-25"),
		"sessions": mcpagent.ToolServers["sessions"](t, "", "do"),
		"sse":      mcpagent.ToolServers["sse"](t, "", "do"),
	} {
		assert.Equal(t, `"pong"`, backendtest.Data(t, backendtest.Open(t, run), `{"do":"ping"}`), name)
	}
}

func TestMCPArgumentsFromOneContextType(t *testing.T) {
	run := mcpagent.ToolServers["sessions"](t, "", "echo")
	run.MCP.Arguments = "query"
	runner := backendtest.Open(t, run)
	assert.Equal(t, `{"n":1.10}`, backendtest.Data(t, runner, `{"other":1,"query":{"n":1.10}}`))
	assert.Equal(t, `{}`, backendtest.Data(t, runner, `{"other":1}`))
	backendtest.Fails(t, runner, `{"query":[]}`, protocol.CodeContextInvalid, "context/query must be an object")
}

func TestAnswersTakeRoomFromTheBudget(t *testing.T) {
	const size = 512 << 10
	given := backendtest.Records(size)
	for name, server := range mcpagent.ToolServers {
		t.Run(name, func(t *testing.T) {
			runner := backendtest.OpenWith(t, server(t, "", "echo"), 2*size)
			budget := httpx.NewBudget(3*size/2, time.Minute, func(string) {})
			attempt := &backend.Attempt{Task: backendtest.TaskOf(given), Memory: budget.Hold()}
			answer, err := runner.Run(t.Context(), attempt)
			require.NoError(t, err)
			require.Len(t, answer.Data, len(given))

			ended, cancel := context.WithCancel(t.Context())
			cancel()
			require.Error(t, budget.Hold().Take(ended, 3*size/2), "the answer holds no room")
			attempt.Memory.Release()
			require.NoError(t, budget.Hold().Take(ended, 3*size/2))
		})
	}
}

func TestAnswersThatTogetherExceedTheBudgetAllArrive(t *testing.T) {
	const size = 256 << 10
	given := `{"text":"` + strings.Repeat("x", size) + `"}`
	for _, name := range []string{"stdio", "sessions", "sse"} {
		runner := backendtest.OpenWith(t, mcpagent.ToolServers[name](t, "", "echo"), 2*size)
		budget := httpx.NewBudget(2*size, time.Minute, func(string) {})
		var calls sync.WaitGroup
		for range 8 {
			calls.Go(func() {
				attempt := &backend.Attempt{Task: backendtest.TaskOf(given), Memory: budget.Hold()}
				defer attempt.Memory.Release()
				if answer, err := runner.Run(t.Context(), attempt); assert.NoError(t, err, name) {
					assert.Len(t, answer.Data, len(given), name)
				}
			})
		}
		calls.Wait()
	}
}
