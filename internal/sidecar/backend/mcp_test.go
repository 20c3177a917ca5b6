package backend_test

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// newToolServer is a server that knows nothing of IMDP. Its tool `slow` leaves a file in dir when it is cancelled.
func newToolServer(dir string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "tools", Version: "1"}, nil)
	add := func(name string, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: stdjson.RawMessage(`{"type":"object"}`)}, handler)
	}
	add("echo", func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{StructuredContent: call.Params.Arguments}, nil
	})
	add("slow", func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Message: "halfway", Progress: 2, Total: 4})
		<-ctx.Done()
		return &mcp.CallToolResult{}, os.WriteFile(filepath.Join(dir, "cancelled"), []byte("yes"), 0o600)
	})
	add("do", func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var order struct{ Do string }
		_ = stdjson.Unmarshal(call.Params.Arguments, &order)
		say := func(texts ...string) *mcp.CallToolResult {
			result := &mcp.CallToolResult{}
			for _, text := range texts {
				result.Content = append(result.Content, &mcp.TextContent{Text: text})
			}
			return result
		}
		switch order.Do {
		case "echo as text":
			return say(string(call.Params.Arguments)), nil
		case "two":
			return say("one", "two"), nil
		case "meta":
			return &mcp.CallToolResult{StructuredContent: call.Params.Meta["imdp/task"]}, nil
		case "fail":
			result := say("out of paper")
			result.IsError = true
			return result, nil
		case "break":
			return nil, errors.New("out of ink")
		case "flood":
			return say(strings.Repeat("x", 4*maxAnswer)), nil
		case "nan":
			fmt.Println(`{"jsonrpc": "2.0", "id": 2, "result": {"structuredContent": {"mean": NaN}}}`)
			<-ctx.Done()
		case "print":
			fmt.Print("working...")
		case "log":
			fmt.Println(`{"id": 2, "result": "a private record"}` + "\n" + `got {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"result":1}}`)
		case "pid":
			return say(fmt.Sprint(os.Getpid())), nil
		case "exit":
			os.Exit(1)
		case "wait":
			_ = call.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Message: "waiting"})
			<-ctx.Done()
		}
		return say("42"), nil
	})
	return server
}

func toolHandler(dir string, opts mcp.StreamableHTTPOptions) http.Handler {
	server := newToolServer(dir)
	opts.MaxRequestBodyBytes, opts.PropagateRequestCancellation = -1, true
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &opts)
}

func serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// toolServers are the ways to reach a server, each of which makes one for a tool.
var toolServers = map[string]func(t testing.TB, dir, tool string) manifest.Run{
	"stdio": func(t testing.TB, dir, tool string) manifest.Run {
		return manifest.Run{Dir: dir, Env: []string{"GORACE=atexit_sleep_ms=0"}, MCP: &manifest.MCPRun{Command: []string{self(t), "mcp"}, Tool: tool}}
	},
	"sessions":    overHTTP(mcp.StreamableHTTPOptions{}),
	"json":        overHTTP(mcp.StreamableHTTPOptions{JSONResponse: true}),
	"sessionless": overHTTP(mcp.StreamableHTTPOptions{Stateless: true}),
}

func overHTTP(opts mcp.StreamableHTTPOptions) func(testing.TB, string, string) manifest.Run {
	return func(t testing.TB, dir, tool string) manifest.Run {
		return toolAt(serve(t, toolHandler(dir, opts)), tool)
	}
}

func toolAt(url, tool string) manifest.Run {
	return manifest.Run{MCP: &manifest.MCPRun{URL: url, Tool: tool}}
}

func TestMCPResults(t *testing.T) {
	for name, server := range toolServers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The server's SDK escapes HTML, and without sessions it refuses a number that is no float64.
			exact := `{"big":9007199254740993,"price":1.10,"half":"\ud800"}`
			assert.Equal(t, exact, data(t, open(t, server(t, "", "echo")), exact))
			assert.Equal(t, `{"on":"two\nlines"}`, data(t, open(t, server(t, "", "echo")), "{\r\n\"on\": \"two\\nlines\"\n}"))
			fails(t, open(t, server(t, "", "absent")), `{}`, protocol.CodeAgentError, `unknown tool "absent"`)

			runner := open(t, server(t, "", "do"))
			asText := `{"do":"echo as text","big":9007199254740993,"half":"\ud800","html":"<&>"}`
			assert.Equal(t, asText, text(t, runner, asText))
			assert.Equal(t, `"42"`, data(t, runner, `{}`))
			assert.JSONEq(t, `[{"type":"text","text":"one"},{"type":"text","text":"two"}]`, data(t, runner, `{"do":"two"}`))
			meta := data(t, runner, `{"do":"meta"}`)
			assert.Contains(t, meta, `"token":"task-token"`)
			assert.NotContains(t, meta, `"context"`)
			fails(t, runner, `{"do":"fail"}`, protocol.CodeAgentError, "out of paper")
			fails(t, runner, `{"do":"break"}`, protocol.CodeAgentError, "out of ink")

			var calls sync.WaitGroup
			for range 8 {
				calls.Go(func() {
					own := fmt.Sprintf(`{"do":"echo as text","n":"%p"}`, new(int))
					if answer, err := try(t, runner, own); assert.NoError(t, err) {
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
			runner := open(t, toolServers[name](t, "", "do"))
			ctx, cancel := context.WithCancel(t.Context())
			waiting, ended := make(chan agentapi.Progress, 1), make(chan error)
			go func() {
				_, err := runner.Run(ctx, taskOf(`{"do":"wait"}`), func(p agentapi.Progress) { waiting <- p })
				ended <- err
			}()
			<-waiting
			fails(t, runner, `{"do":"flood"}`, protocol.CodeResultInvalid, "limits.max_body")
			assert.Equal(t, `"42"`, data(t, runner, `{}`))
			cancel()
			require.ErrorIs(t, <-ended, context.Canceled)
		})
	}
	fails(t, open(t, toolServers["json"](t, "", "do")), `{"do":"flood"}`, protocol.CodeResultInvalid, "limits.max_body")
}

func TestMCPArgumentsFromOneContextType(t *testing.T) {
	run := toolServers["sessions"](t, "", "echo")
	run.MCP.Arguments = "query"
	runner := open(t, run)
	assert.Equal(t, `{"n":1.10}`, data(t, runner, `{"other":1,"query":{"n":1.10}}`))
	assert.Equal(t, `{}`, data(t, runner, `{"other":1}`))
	fails(t, runner, `{"query":[]}`, protocol.CodeContextInvalid, "context/query must be an object")
}

func TestMCPArgumentsThatGoInHeaders(t *testing.T) {
	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	server.AddTool(&mcp.Tool{Name: "where", InputSchema: stdjson.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)},
		func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{StructuredContent: call.Extra.Header.Get("Mcp-Param-Region")}, nil
		})
	url := serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true}))
	assert.Equal(t, `"north"`, data(t, open(t, toolAt(url, "where")), `{"region":"north"}`))
}

func TestMCPProcessIsStartedAgain(t *testing.T) {
	runner := open(t, toolServers["stdio"](t, "", "do"))
	first := data(t, runner, `{"do":"pid"}`)
	assert.Equal(t, first, data(t, runner, `{"do":"pid"}`))
	interrupted(t, runner, `{"do":"exit"}`)
	var second string
	meshtest.Eventually(t, "the server is back", func() bool {
		answer, err := try(t, runner, `{"do":"pid"}`)
		if err == nil {
			second = string(answer.Data)
		}
		return err == nil
	})
	assert.NotEqual(t, first, second)
	runner.Close()
	awaitExit(t, strings.Trim(second, `"`))
}

func TestMCPLinesThatCannotBeRead(t *testing.T) {
	run := toolServers["stdio"](t, "", "do")
	fails(t, open(t, run), `{"do":"nan"}`, protocol.CodeResultInvalid, "NaN")
	runner := open(t, run)
	fails(t, runner, `{"do":"print"}`, protocol.CodeResultInvalid, "other output before it")
	assert.Equal(t, `"42"`, data(t, runner, `{}`))

	var log strings.Builder
	runner = backend.New(&manifest.Capability{Run: run}, backend.Options{MaxAnswer: maxAnswer, Log: zerolog.New(zerolog.SyncWriter(&log))})
	assert.Equal(t, `"42"`, data(t, runner, `{"do":"log"}`))
	runner.Close()
	assert.Equal(t, 1, strings.Count(log.String(), "not JSON-RPC"))
	assert.NotContains(t, log.String(), "private")
}

func TestMCPProcessThatDoesNotStart(t *testing.T) {
	command := func(argv ...string) manifest.Run {
		return manifest.Run{MCP: &manifest.MCPRun{Command: argv, Tool: "echo"}}
	}
	fails(t, open(t, command("no-such-program")), `{}`, protocol.CodeAgentError, "PATH")
	notStarted(t, open(t, command("false")))
}

// switched is a server whose handler a test replaces.
type switched struct{ handler atomic.Pointer[http.Handler] }

func (s *switched) set(handler http.Handler) { s.handler.Store(&handler) }

func (s *switched) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*s.handler.Load()).ServeHTTP(w, r)
}

func status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(code)
	})
}

func TestMCPOverHTTPStartsAtMostOnce(t *testing.T) {
	notStarted(t, open(t, toolAt("http://"+ports.Address(ports.Reserve(t, 1)), "echo")))

	var front switched
	run := toolAt(serve(t, &front), "echo")
	run.Token = "server-token"
	runner := open(t, run)
	// Each step starts from a session that has served a call, and ends it so that the server's side is freed.
	then := func(next http.Handler) {
		tools := newToolServer("")
		t.Cleanup(func() {
			for session := range tools.Sessions() {
				session.Close()
			}
		})
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil)
		front.set(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "Bearer server-token", r.Header.Get("Authorization"))
			if r.Header.Get("Mcp-Session-Id") != "" && r.ContentLength > 200 {
				assert.Equal(t, "2025-11-25", r.Header.Get("Mcp-Protocol-Version"))
			}
			handler.ServeHTTP(w, r)
		}))
		assert.Equal(t, `{}`, data(t, runner, `{}`))
		front.set(next)
	}
	then(toolHandler("", mcp.StreamableHTTPOptions{}))
	notStarted(t, runner)

	then(status(http.StatusServiceUnavailable))
	assert.EqualValues(t, 7, notStarted(t, runner).Seconds())

	then(status(http.StatusInternalServerError))
	fails(t, runner, `{}`, protocol.CodeAgentError, "answered 500")

	var calls atomic.Int32
	then(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 200 {
			calls.Add(1)
		}
		panic(http.ErrAbortHandler)
	}))
	interrupted(t, runner, `{}`)
	assert.EqualValues(t, 1, calls.Load())

	front.set(status(http.StatusUnauthorized))
	fails(t, runner, `{}`, protocol.CodeAgentError, "check run.token")
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	url := serve(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
	fails(t, open(t, toolAt(url, "echo")), `{}`, protocol.CodeAgentError, "redirects are not followed")
	fails(t, open(t, agentAt(url)), `{}`, protocol.CodeAgentError, "redirects are not followed")
}
