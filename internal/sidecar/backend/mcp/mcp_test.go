package mcp_test

import (
	"context"
	stdjson "encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func TestMCPResults(t *testing.T) {
	for name, server := range mcpagent.ToolServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The server's SDK escapes HTML, and without sessions it refuses a number that is no float64.
			exact := `{"big":9007199254740993,"price":1.10,"half":"\ud800"}`
			assert.Equal(t, exact, backendtest.Data(t, backendtest.Open(t, server(t, "", "echo")), exact))
			assert.Equal(
				t,
				`{"on":"two\nlines"}`,
				backendtest.Data(t, backendtest.Open(t, server(t, "", "echo")), "{\r\n\"on\": \"two\\nlines\"\n}"),
			)
			backendtest.Fails(
				t,
				backendtest.Open(t, server(t, "", "absent")),
				`{}`,
				protocol.CodeAgentError,
				`unknown tool "absent"`,
			)

			runner := backendtest.Open(t, server(t, "", "do"))
			asText := `{"do":"echo as text","big":9007199254740993,"half":"\ud800","html":"<&>"}`
			assert.Equal(t, asText, backendtest.Text(t, runner, asText))
			assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))
			assert.JSONEq(
				t,
				`[{"type":"text","text":"one"},{"type":"text","text":"two"}]`,
				backendtest.Data(t, runner, `{"do":"two"}`),
			)
			meta := backendtest.Data(t, runner, `{"do":"meta"}`)
			assert.Contains(t, meta, `"token":"task-token"`)
			assert.NotContains(t, meta, `"context"`)
			backendtest.Fails(t, runner, `{"do":"fail"}`, protocol.CodeAgentError, "out of paper")
			backendtest.Fails(t, runner, `{"do":"break"}`, protocol.CodeAgentError, "out of ink")

			var calls sync.WaitGroup
			for range 8 {
				calls.Go(func() {
					own := fmt.Sprintf(`{"do":"echo as text","n":"%p"}`, new(int))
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
	for _, name := range []string{"stdio", "sessions", "sessionless"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := backendtest.Open(t, mcpagent.ToolServers[name](t, "", "do"))
			ctx, cancel := context.WithCancel(t.Context())
			waiting, ended := make(chan agentapi.Progress, 1), make(chan error)
			go func() {
				_, err := runner.Run(
					ctx,
					&backend.Attempt{
						Task:     backendtest.TaskOf(`{"do":"wait"}`),
						Progress: func(p agentapi.Progress) { waiting <- p },
					},
				)
				ended <- err
			}()
			<-waiting
			backendtest.Fails(t, runner, `{"do":"flood"}`, protocol.CodeResultInvalid, "limits.max_body")
			assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))
			cancel()
			require.ErrorIs(t, <-ended, context.Canceled)
		})
	}
	backendtest.Fails(
		t,
		backendtest.Open(t, mcpagent.ToolServers["json"](t, "", "do")),
		`{"do":"flood"}`,
		protocol.CodeResultInvalid,
		"limits.max_body",
	)
}

func TestMCPArgumentsFromOneContextType(t *testing.T) {
	run := mcpagent.ToolServers["sessions"](t, "", "echo")
	run.MCP.Arguments = "query"
	runner := backendtest.Open(t, run)
	assert.Equal(t, `{"n":1.10}`, backendtest.Data(t, runner, `{"other":1,"query":{"n":1.10}}`))
	assert.Equal(t, `{}`, backendtest.Data(t, runner, `{"other":1}`))
	backendtest.Fails(t, runner, `{"query":[]}`, protocol.CodeContextInvalid, "context/query must be an object")
}

func TestMCPArgumentsThatGoInHeaders(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	server.AddTool(
		&mcp.Tool{
			Name: "where",
			InputSchema: stdjson.RawMessage(
				`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`,
			),
		},
		func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{StructuredContent: call.Extra.Header.Get("Mcp-Param-Region")}, nil
		},
	)
	url := backendtest.Serve(
		t,
		mcp.NewStreamableHTTPHandler(
			func(*http.Request) *mcp.Server { return server },
			&mcp.StreamableHTTPOptions{Stateless: true},
		),
	)
	assert.Equal(
		t,
		`"north"`,
		backendtest.Data(t, backendtest.Open(t, mcpagent.ToolAt(url, "where")), `{"region":"north"}`),
	)
}

func TestMCPProcessIsStartedAgain(t *testing.T) {
	runner := backendtest.Open(t, mcpagent.ToolServers["stdio"](t, "", "do"))
	first := backendtest.Data(t, runner, `{"do":"pid"}`)
	assert.Equal(t, first, backendtest.Data(t, runner, `{"do":"pid"}`))
	backendtest.Interrupted(t, runner, `{"do":"exit"}`)
	var second string
	meshtest.Eventually(t, "the server is back", func() bool {
		answer, err := backendtest.Try(t, runner, `{"do":"pid"}`)
		if err == nil {
			second = string(answer.Data)
		}
		return err == nil
	})
	assert.NotEqual(t, first, second)
	runner.Close()
	backendtest.AwaitExit(t, strings.Trim(second, `"`))
}

func TestMCPLinesThatCannotBeRead(t *testing.T) {
	run := mcpagent.ToolServers["stdio"](t, "", "do")
	backendtest.Fails(t, backendtest.Open(t, run), `{"do":"nan"}`, protocol.CodeResultInvalid, "NaN")
	runner := backendtest.Open(t, run)
	backendtest.Fails(t, runner, `{"do":"print"}`, protocol.CodeResultInvalid, "other output before it")
	assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))

	var log strings.Builder
	runner = sidecar.NewBackend(
		&manifest.Capability{Run: run},
		backend.Options{MaxAnswer: backendtest.MaxAnswer, Log: zerolog.New(zerolog.SyncWriter(&log))},
	)
	assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{"do":"log"}`))
	runner.Close()
	assert.Equal(t, 1, strings.Count(log.String(), "not JSON-RPC"))
	assert.NotContains(t, log.String(), "private")
}

func TestMCPProcessThatDoesNotStart(t *testing.T) {
	command := func(argv ...string) manifest.Run {
		return manifest.Run{MCP: &manifest.MCPRun{Command: argv, Tool: "echo"}}
	}
	backendtest.Fails(t, backendtest.Open(t, command("no-such-program")), `{}`, protocol.CodeAgentError, "PATH")
	backendtest.Fails(t, backendtest.Open(t, command("false")), `{}`, protocol.CodeAgentError, "exited with status 1")
}

func TestMCPOverHTTPStartsAtMostOnce(t *testing.T) {
	backendtest.NotStarted(
		t,
		backendtest.Open(t, mcpagent.ToolAt("http://"+ports.Address(ports.Reserve(t, 1)), "echo")),
	)

	var front backendtest.Switched
	run := mcpagent.ToolAt(backendtest.Serve(t, &front), "echo")
	run.Token = "server-token"
	runner := backendtest.Open(t, run)
	// Each step starts from a session that has served a call, and ends it so that the server's side is freed.
	then := func(next http.Handler) {
		tools := mcpagent.NewToolServer("")
		t.Cleanup(func() {
			for session := range tools.Sessions() {
				session.Close()
			}
		})
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)
		front.Set(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "Bearer server-token", r.Header.Get("Authorization"))
			if r.Header.Get("Mcp-Session-Id") != "" && r.ContentLength > 200 {
				assert.Equal(t, "2025-11-25", r.Header.Get("Mcp-Protocol-Version"))
			}
			handler.ServeHTTP(w, r)
		}))
		assert.Equal(t, `{}`, backendtest.Data(t, runner, `{}`))
		front.Set(next)
	}
	then(mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{}))
	assert.Equal(t, `{}`, backendtest.Data(t, runner, `{}`))

	then(backendtest.Status(http.StatusServiceUnavailable))
	assert.EqualValues(t, 7, backendtest.NotStarted(t, runner).Seconds())

	then(backendtest.Status(http.StatusInternalServerError))
	backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "answered 500")

	var calls atomic.Int32
	then(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 200 {
			calls.Add(1)
		}
		panic(http.ErrAbortHandler)
	}))
	backendtest.Interrupted(t, runner, `{}`)
	assert.EqualValues(t, 1, calls.Load())

	front.Set(backendtest.Status(http.StatusUnauthorized))
	backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "check run.token")
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := backendtest.Serve(
		t,
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }),
	)
	url := backendtest.Serve(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
	backendtest.Fails(
		t,
		backendtest.Open(t, mcpagent.ToolAt(url, "echo")),
		`{}`,
		protocol.CodeAgentError,
		"redirects are not followed",
	)
}

func TestMain(m *testing.M) { mcpagent.Main(m) }
