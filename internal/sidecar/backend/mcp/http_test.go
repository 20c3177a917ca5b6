package mcp_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/ports"
)

const done = `{"structuredContent":{"n":1}}`

type exchange = mcpagent.Exchange

// withSessions is a server that keeps sessions. They are closed when the test ends, even if the client could not.
func withSessions(t *testing.T) http.Handler {
	server := mcpagent.NewToolServer("")
	t.Cleanup(func() {
		for session := range server.Sessions() {
			session.Close()
		}
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

func withoutSessions() http.Handler {
	return mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{Stateless: true})
}

func open(t *testing.T, handler http.Handler) backend.Backend {
	return backendtest.Open(t, mcpagent.ToolAt(backendtest.Serve(t, handler), "echo"))
}

func TestServersThatBendTheRules(t *testing.T) {
	t.Parallel()
	zipped := func(contentType, format string) func(*exchange) {
		return func(e *exchange) {
			e.Header().Set("Content-Type", contentType)
			e.Header().Set("Content-Encoding", "gzip")
			zipper := gzip.NewWriter(e)
			fmt.Fprintf(zipper, format, e.Response(done))
			zipper.Close()
		}
	}
	for name, c := range map[string]struct {
		method string
		handle func(*exchange)
	}{
		"never answers server/discover": {"server/discover", func(e *exchange) { <-e.Request.Context().Done() }},
		"accepts server/discover":       {"server/discover", func(e *exchange) { e.Answer(202, "") }},
		"fails on server/discover":      {"server/discover", func(e *exchange) { e.Answer(500, "oops") }},
		"crashes on server/discover":    {"server/discover", func(*exchange) { panic(http.ErrAbortHandler) }},
		"gzips JSON":                    {"tools/call", zipped("application/json", "%s")},
		"gzips a stream":                {"tools/call", zipped("text/event-stream", "data: %s\n\n")},
		"answers with 202":              {"tools/call", func(e *exchange) { e.Answer(202, e.Response(done)) }},
		"streams with 202": {"tools/call", func(e *exchange) {
			e.Answer(202, "event: message\r\ndata: "+e.Response(done)+"\r\n\r\n")
		}},
		"keeps the stream open": {"tools/call", func(e *exchange) {
			e.Answer(200, "data: "+e.Response(done)+"\n\n")
			<-e.Request.Context().Done()
		}},
		"sends other events first": {"tools/call", func(e *exchange) {
			const damaged = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progress":NaN}}`
			e.Answer(200, "event: ping\ndata: ping\n\ndata: keep-alive\n\n: note\n\ndata: {}\n\n")
			fmt.Fprintf(e, "data: %s\n\ndata: %s", damaged, e.Response(done))
		}},
		"insists on the revision": {"notifications/initialized", func(e *exchange) {
			if e.Request.Header.Get("MCP-Protocol-Version") != "2025-11-25" {
				e.Answer(400, "the version is missing")
				return
			}
			e.Pass()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := open(t, mcpagent.Intercept(withSessions(t), c.method, c.handle))
			assert.Equal(t, `{"n":1}`, backendtest.Data(t, runner, `{"n":1}`))
		})
	}
}

func TestHandshakeFaultsOverHTTP(t *testing.T) {
	t.Parallel()
	const rpcError = `{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"the database is locked"}}`
	for name, c := range map[string]struct {
		method      string
		status      int
		body, words string
	}{
		"a JSON-RPC error":      {"*", 200, rpcError, "the database is locked"},
		"the same with a 500":   {"*", 500, rpcError, "the database is locked"},
		"a plain 500":           {"*", 500, "Task group is not initialized", "Task group is not initialized"},
		"a wrong key":           {"*", 401, `{"error":"invalid_token"}`, "invalid_token"},
		"a wrong host":          {"*", 421, "Invalid Host header", "Invalid Host header"},
		"a wrong path":          {"*", 404, "", "check run.mcp.url"},
		"a web page":            {"*", 200, "<title>Sign in</title>", "Sign in"},
		"JSON of another kind":  {"*", 200, `{"status":"healthy"}`, "healthy"},
		"no response":           {"*", 202, "", "without a response"},
		"a refused initialized": {"notifications/initialized", 400, "not now", "not now"},
		"an unknown revision": {
			"initialize", 200, `{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2099-01-01"}}`, "2099-01-01",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refuse := func(e *exchange) { e.Answer(c.status, c.body) }
			runner := open(t, mcpagent.Intercept(withSessions(t), c.method, refuse))
			answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, c.words)
			assert.Equal(t, &protocol.Tokens{}, answer.Tokens)
		})
	}
	t.Run("an unknown certificate", func(t *testing.T) {
		server := httptest.NewTLSServer(withoutSessions())
		defer server.Close()
		runner := backendtest.Open(t, mcpagent.ToolAt(server.URL, "echo"))
		backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "certificate")
	})
	t.Run("a redirect", func(t *testing.T) {
		elsewhere := backendtest.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			t.Error("the redirect was followed")
		}))
		runner := open(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
		backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "redirects are not followed")
	})
}

func TestServerThatIsNotUpIsWaitedFor(t *testing.T) {
	closedPort := "http://" + ports.Address(ports.Reserve(t, 1))
	backendtest.NotStarted(t, backendtest.Open(t, mcpagent.ToolAt(closedPort, "echo")))
	// A container's port forwarder accepts connections and closes them until its server listens.
	backendtest.NotStarted(t, open(t, mcpagent.Intercept(nil, "*", func(*exchange) { panic(http.ErrAbortHandler) })))
	for _, status := range []int{429, 502, 503, 504} {
		backendtest.NotStarted(t, open(t, mcpagent.Intercept(nil, "*", func(e *exchange) { e.Answer(status, "") })))
	}
}

func TestMCPOverHTTPStartsAtMostOnce(t *testing.T) {
	t.Parallel()
	status := func(code int, body string) func(*exchange) { return func(e *exchange) { e.Answer(code, body) } }
	interrupted := func(t *testing.T, runner backend.Backend) { backendtest.Interrupted(t, runner, `{}`) }
	repeated := func(t *testing.T, runner backend.Backend) { assert.Equal(t, `{}`, backendtest.Data(t, runner, `{}`)) }
	fails := func(words string) func(*testing.T, backend.Backend) {
		return func(t *testing.T, runner backend.Backend) {
			answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, words)
			assert.NotContains(t, answer.Error.Message, "private")
		}
	}
	invalid := func(t *testing.T, runner backend.Backend) {
		backendtest.Fails(t, runner, `{}`, protocol.CodeResultInvalid, "NaN")
	}
	busy := func(t *testing.T, runner backend.Backend) {
		assert.EqualValues(t, 7, backendtest.NotStarted(t, runner).Seconds())
	}
	const noSession = `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No valid session ID"}}`
	const toolFault = `{"jsonrpc":"2.0","id":3,"error":{"code":-32000,"message":"the shop's session expired"}}`
	for name, c := range map[string]struct {
		second func(*exchange)
		check  func(*testing.T, backend.Backend)
		calls  int32
	}{
		"bare 503":             {status(503, ""), interrupted, 2},
		"502":                  {status(502, ""), interrupted, 2},
		"504":                  {status(504, ""), interrupted, 2},
		"202 and nothing else": {status(202, ""), interrupted, 2},
		"an empty stream":      {status(200, "data:\n\n"), interrupted, 2},
		"a broken connection":  {func(*exchange) { panic(http.ErrAbortHandler) }, interrupted, 2},
		"NaN in a stream":      {func(e *exchange) { e.Answer(200, "data: "+e.Response(`{"n":NaN}`)) }, invalid, 2},
		"500":                  {status(500, "private"), fails("answered 500"), 2},
		"400":                  {status(400, "private"), fails("answered 400"), 2},
		"a tool's own 400":     {status(400, toolFault), fails("the shop's session"), 2},
		"an expired session":   {status(404, ""), repeated, 3},
		"the same with 400":    {status(400, noSession), repeated, 3},
		"503 with Retry-After": {func(e *exchange) { backendtest.Status(503).ServeHTTP(e, e.Request) }, busy, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			runner := open(t, mcpagent.Intercept(withSessions(t), "tools/call", func(e *exchange) {
				if calls.Add(1) == 2 {
					c.second(e)
				} else {
					e.Pass()
				}
			}))
			backendtest.Data(t, runner, `{}`)
			c.check(t, runner)
			assert.Equal(t, c.calls, calls.Load())
		})
	}
	t.Run("a server that keeps no session", func(t *testing.T) {
		runner := open(t, mcpagent.Intercept(withSessions(t), "tools/call", status(400, noSession)))
		backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, "No valid session ID")
	})
}

func TestStreamIsResumedAndTheCallIsNotRepeated(t *testing.T) {
	t.Parallel()
	var response atomic.Value
	var resumes atomic.Int32
	runner := open(t, mcpagent.Intercept(withSessions(t), "*", func(e *exchange) {
		switch {
		case e.Method == "tools/call":
			assert.Nil(t, response.Swap(e.Response(done)), "the call was repeated")
			e.Answer(200, "id: first\nretry: 10\ndata:\n\n")
		case e.Request.Header.Get("Last-Event-ID") != "first":
			e.Pass()
		case resumes.Add(1) == 1:
			e.Answer(429, "")
		default:
			e.Answer(200, fmt.Sprintf("id: second\ndata: %s\n\n", response.Load()))
		}
	}))
	assert.Equal(t, `{"n":1}`, backendtest.Data(t, runner, `{}`))
}

func TestSSESessionServesLaterTasks(t *testing.T) {
	t.Parallel()
	var streams atomic.Int32
	var server atomic.Value
	server.Store(mcpagent.SSEHandler(""))
	runner := open(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			streams.Add(1)
		}
		server.Load().(http.Handler).ServeHTTP(w, r)
	}))
	for range 3 {
		assert.Equal(t, exact, backendtest.Data(t, runner, exact))
	}
	assert.EqualValues(t, 1, streams.Load())

	// A server that has restarted does not know the session.
	server.Store(mcpagent.SSEHandler(""))
	assert.Equal(t, exact, backendtest.Data(t, runner, exact))
	assert.EqualValues(t, 2, streams.Load())
}

// This server answers every message in the stream, notifications too, and ends a POST only once its answer is sent.
func TestHandWrittenSSEServer(t *testing.T) {
	t.Parallel()
	events := make(chan string)
	runner := open(t, mcpagent.Intercept(nil, "*", func(e *exchange) {
		switch {
		case e.Request.Method == http.MethodGet:
			e.Answer(200, "event: endpoint\ndata: /messages\n\n")
			defer context.AfterFunc(e.Request.Context(), func() { close(events) })()
			for event := range events {
				fmt.Fprintf(e, "data: %s\n\n", event)
				_ = http.NewResponseController(e.ResponseWriter).Flush()
			}
		case e.Request.URL.Path != "/messages":
			e.Answer(404, "")
		case e.Method == "initialize":
			events <- e.Response(`{"protocolVersion":"2024-11-05"}`)
		case e.Method == "tools/call":
			events <- e.Response(done)
			events <- `{"jsonrpc":"2.0","method":"notifications/message"}`
		default:
			events <- `{"jsonrpc":"2.0","id":null,"error":{"code":-32601,"message":"unknown method"}}`
			events <- `{"jsonrpc":"2.0","id":null,"result":{}}`
		}
	}))
	for range 3 {
		assert.Equal(t, `{"n":1}`, backendtest.Data(t, runner, `{}`))
	}
}

func TestInputRequired(t *testing.T) {
	t.Parallel()
	states := make(chan string, 10)
	runner := open(t, mcpagent.Intercept(withoutSessions(), "tools/call", func(e *exchange) {
		states <- e.Params.RequestState
		switch len(states) {
		case 1:
			e.Answer(200, e.Response(`{"resultType":"input_required","requestState":"one"}`))
		case 2:
			e.Answer(429, "")
		case 3:
			e.Answer(200, e.Response(`{"resultType":"input_required","inputRequests":{},"requestState":"two"}`))
		case 4:
			e.Pass()
		default:
			const question = `"inputRequests":{"q":{"method":"roots/list"}}`
			e.Answer(200, e.Response(`{"resultType":"input_required","requestState":"x",`+question+`}`))
		}
	}))
	assert.Equal(t, exact, backendtest.Data(t, runner, exact))
	backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, `asked for "roots/list"`)
	for _, want := range []string{"", "one", "one", "two", ""} {
		assert.Equal(t, want, <-states)
	}
}

func TestMCPArgumentsThatGoInHeaders(t *testing.T) {
	const schema = `{"type":"object","properties":{
		"region":{"type":"string","x-mcp-header":"Region"},
		"note":{"type":"string","x-mcp-header":"Note"},
		"more":{"type":"object","properties":{
			"size":{"type":"integer","x-mcp-header":"Size"},"fast":{"type":"boolean","x-mcp-header":"Fast"}}}}}`
	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	tool := &mcp.Tool{Name: "echo", InputSchema: json.RawMessage(schema)}
	server.AddTool(tool, func(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{StructuredContent: call.Extra.Header.Get("Mcp-Param-Region")}, nil
	})
	options := &mcp.StreamableHTTPOptions{Stateless: true}
	runner := open(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options))
	// The server refuses a call whose headers and arguments differ.
	const given = `{"region":"north","note":"é\r\nX-Other: 1","more":{"size":5.0,"fast":true}}`
	assert.Equal(t, `"north"`, backendtest.Data(t, runner, given))
}

func TestSecretsGoOnlyToTheServer(t *testing.T) {
	t.Parallel()
	elsewhere := backendtest.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a request went to the host that the server named")
	}))
	openWithSecrets := func(t *testing.T, handler http.Handler) backend.Backend {
		checked := mcpagent.Intercept(handler, "*", func(e *exchange) {
			assert.Equal(t, "query-secret", e.Request.URL.Query().Get("key"))
			assert.Equal(t, "header-secret", e.Request.Header.Get("X-Api-Key"))
			assert.Equal(t, "Bearer token-secret", e.Request.Header.Get("Authorization"))
			e.Pass()
		})
		run := mcpagent.ToolAt(backendtest.Serve(t, checked)+"/mcp?key=query-secret", "echo")
		run.Token = "token-secret"
		run.Headers = http.Header{"X-Api-Key": {"header-secret"}}
		return backendtest.Open(t, run)
	}
	for _, handler := range []http.Handler{withSessions(t), withoutSessions(), mcpagent.SSEHandler("")} {
		assert.Equal(t, `{}`, backendtest.Data(t, openWithSecrets(t, handler), `{}`))
	}

	quoting := openWithSecrets(t, mcpagent.Intercept(nil, "*", func(e *exchange) {
		if e.Request.Method == http.MethodGet {
			e.Answer(200, "event: endpoint\ndata: "+elsewhere+"/messages?session=1\n\n")
			<-e.Request.Context().Done()
			return
		}
		e.Answer(405, fmt.Sprint("cannot post ", e.Request.URL, e.Request.Header))
	}))
	answer := backendtest.Fails(t, quoting, `{}`, protocol.CodeAgentError, "cannot post /messages?session=1")
	assert.NotContains(t, answer.Error.Message+answer.Cause, "-secret")
	_, err := quoting.(backend.Describer).Describe(t.Context())
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "-secret")
}

func TestDescribe(t *testing.T) {
	const schema = `{"type":"object", "properties":{"z":{"maximum":9007199254740993},"a":{"multipleOf":0.10}}}`
	pages := map[string]string{
		"":     `{"tools":[{"name":"one","description":"First.","inputSchema":` + schema + `}],"nextCursor":"next"}`,
		"next": `{"tools":[{"name":"two","inputSchema":{},"outputSchema":` + schema + `}],"nextCursor":""}`,
	}
	runner := open(t, mcpagent.Intercept(withSessions(t), "tools/list", func(e *exchange) {
		_, _ = io.WriteString(e, e.Response(pages[e.Params.Cursor]))
	}))
	offers, err := runner.(backend.Describer).Describe(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []backend.Offer{
		{Name: "one", Description: "First.", InputSchema: protocol.Raw(schema), TakesData: true},
		{Name: "two", InputSchema: protocol.Raw(`{}`), OutputSchema: protocol.Raw(schema), TakesData: true},
	}, offers)

	endless := open(t, mcpagent.Intercept(withSessions(t), "tools/list", func(e *exchange) {
		e.Answer(200, e.Response(pages[""]))
	}))
	_, err = endless.(backend.Describer).Describe(t.Context())
	require.ErrorContains(t, err, "does not end")
}
