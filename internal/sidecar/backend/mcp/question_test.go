package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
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
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
)

const asking = `{"do":"ask","big":9007199254740993}`

// turn runs one task with the context `asking`, on a back end of its own, as after a restart of the sidecar. It
// continues the earlier answer unless that is nil, and carries the given answer unless that is empty.
func turn(t *testing.T, capability manifest.Capability, earlier *agentapi.Answer, answer string) *agentapi.Answer {
	t.Helper()
	runner := sidecar.NewBackend(&capability, backend.Options{MaxAnswer: backendtest.MaxAnswer, Log: zerolog.Nop()})
	defer runner.Close()
	attempt := backendtest.AttemptOf(asking)
	if earlier != nil {
		attempt.Task.Continues = "del-0"
		attempt.Task.State = earlier.State
	}
	if answer != "" {
		attempt.Task.Context = fmt.Appendf(nil, `{"imdp.answer":%s,%s`, answer, asking[1:])
	}
	ctx, cancel := context.WithTimeout(t.Context(), meshtest.Patience)
	defer cancel()
	ended, err := runner.Run(ctx, attempt)
	require.NoError(t, err)
	return ended
}

func requireQuestion(t *testing.T, answer *agentapi.Answer, message string) {
	t.Helper()
	require.Equal(t, protocol.StatusInputRequired, answer.Status, "%v", answer.Error)
	require.Equal(t, message, answer.Question.Message)
}

func TestQuestionsOnEveryTransport(t *testing.T) {
	// Only a server that is older than MCP 2026-07-28 needs an idempotent capability.
	for name, idempotent := range map[string]bool{
		"stdio": false, "sessionless": false, "sessions": true, "json": true, "sse": true,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			capability := manifest.Capability{Run: mcpagent.ToolServers[name](t, "", "do"), Idempotent: idempotent}
			asked := turn(t, capability, nil, "")
			requireQuestion(t, asked, mcpagent.Question)
			assert.JSONEq(t, mcpagent.QuestionSchema, string(asked.Question.Schema))

			ended := turn(t, capability, asked, `{"account":"savings"}`)
			assert.Equal(t, `{"arguments":`+asking+`,"account":"savings"}`, string(ended.Data), "%v", ended.Error)

			followUp := turn(t, capability, asked, "")
			requireQuestion(t, followUp, mcpagent.Question)
		})
	}
}

func TestOlderServerCannotAskUnlessItsToolMayRunTwice(t *testing.T) {
	ended := turn(t, manifest.Capability{Run: mcpagent.ToolServers["sessions"](t, "", "do")}, nil, "")
	assert.Contains(t, ended.Error.Message, "does not support elicitation")
}

func TestReplayedCallGetsOnlyTheAnswersToItsOwnQuestions(t *testing.T) {
	price := make(chan string, 5)
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	tool := &mcp.Tool{Name: "buy", InputSchema: json.RawMessage(`{"type":"object"}`)}
	server.AddTool(tool, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		for _, message := range []string{"Buy one?", "Buy one?", "Pay " + <-price + "?"} {
			if _, err := call.Session.Elicit(ctx, &mcp.ElicitParams{Message: message}); err != nil {
				return nil, err
			}
		}
		return &mcp.CallToolResult{StructuredContent: "bought"}, nil
	})
	url := backendtest.Serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	capability := manifest.Capability{Run: mcpagent.ToolAt(url, "buy"), Idempotent: true}
	for _, next := range []string{"5", "5", "5", "500", "500"} {
		price <- next
	}
	asked := turn(t, capability, nil, "")
	for _, message := range []string{"Buy one?", "Buy one?", "Pay 5?", "Pay 500?"} {
		requireQuestion(t, asked, message)
		asked = turn(t, capability, asked, `{}`)
	}
	assert.Equal(t, `"bought"`, string(asked.Data))
}

func TestSeveralElicitationsAreAskedInTurnAndSentTogether(t *testing.T) {
	const requests = `{"resultType":"input_required","requestState":"kept","inputRequests":{
		"b":{"method":"elicitation/create","params":{"message":"Sure?"}},
		"a":{"method":"elicitation/create","params":{"message":"How many?","requestedSchema":{"type":"object"}}}}}`
	calls := make(chan string, 3)
	url := backendtest.Serve(t, mcpagent.Intercept(withoutSessions(), "tools/call", func(e *exchange) {
		calls <- string(e.Body)
		e.Answer(http.StatusOK, e.Response(map[string]string{"": requests, "kept": done}[e.Params.RequestState]))
	}))
	capability := manifest.Capability{Run: mcpagent.ToolAt(url, "echo")}

	first := turn(t, capability, nil, "")
	requireQuestion(t, first, "How many?")
	assert.Contains(t, <-calls, `"elicitation":{"form":{}}`)
	second := turn(t, capability, first, `{"n":9007199254740993}`)
	requireQuestion(t, second, "Sure?")
	assert.Equal(t, &protocol.Tokens{}, second.Tokens)
	assert.Empty(t, calls)

	assert.Equal(t, `{"n":1}`, string(turn(t, capability, second, `{}`).Data))
	sent := <-calls
	assert.Contains(t, sent, `"a":{"action":"accept","content":{"n":9007199254740993}}`)
	assert.Contains(t, sent, `"b":{"action":"accept","content":{}}`)
	assert.NotContains(t, sent, "unanswered", "the back end's own state is not for the server")

	foreign := turn(t, capability, &agentapi.Answer{State: protocol.Raw(`{"task":"of another back end"}`)}, `{}`)
	assert.Contains(t, foreign.Error.Message, "not asked by an MCP tool")
	assert.Empty(t, calls)
}

func TestElicitationByURLIsNotPassedOn(t *testing.T) {
	runner := open(t, mcpagent.Intercept(withoutSessions(), "tools/call", func(e *exchange) {
		e.Answer(http.StatusOK, e.Response(`{"resultType":"input_required","inputRequests":{
			"a":{"method":"elicitation/create","params":{"mode":"url","message":"Sign in"}}}}`))
	}))
	backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, `in the mode "url"`)
}

func TestSlowProgramCanAsk(t *testing.T) {
	for name, slowly := range map[string]string{
		"to start": `sleep 0.5; exec "$0" mcp`,
		// At its first start, it answers server/discover only after it has been sent `initialize`.
		"to answer": `if [ -f started ]; then exec "$0" mcp; fi; touch started; read -r one; read -r _; ` +
			`echo '{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":["2026-07-28"]}}'; ` +
			`echo '{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":"2025-11-25"}}'; cat >/dev/null`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := script(t, slowly)
			run.MCP.Command = append(run.MCP.Command, mcpagent.Self(t))
			run.MCP.Tool = "do"
			requireQuestion(t, turn(t, manifest.Capability{Run: run}, nil, ""), mcpagent.Question)
		})
	}
}

func TestSessionOpensItsSideStreamOnce(t *testing.T) {
	for _, refuses := range []bool{false, true} {
		var streams atomic.Int32
		server := mcpagent.ToolHandler("", mcp.StreamableHTTPOptions{JSONResponse: true})
		url := backendtest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet && streams.Add(1) > 0 && refuses {
				w.WriteHeader(http.StatusMethodNotAllowed)
				return
			}
			server.ServeHTTP(w, r)
		}))
		capability := &manifest.Capability{Run: mcpagent.ToolAt(url, "do"), Idempotent: true}
		runner := sidecar.NewBackend(capability, backend.Options{MaxAnswer: backendtest.MaxAnswer, Log: zerolog.Nop()})
		for range 3 {
			assert.Equal(t, `"42"`, backendtest.Data(t, runner, `{}`))
		}
		runner.Close()
		assert.EqualValues(t, 1, streams.Load())
	}
}

func TestOlderProgramsSurviveTheNewerHandshake(t *testing.T) {
	const (
		respond = `respond() { id=${line#*'"id":'}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$1}"; }; `
		serve   = `echo start >>starts; while read -r line; do case $line in *server/discover*) %s;; ` +
			`*'"initialize"'*) respond '"result":{"protocolVersion":"2024-11-05"}';; ` +
			`*tools/call*) respond '"result":` + done + `';; esac; done`
	)
	for reaction, starts := range map[string]int{
		`respond '"error":{"code":-32601,"message":"unknown"}'`: 1,
		"true":   1,
		"exit 1": 2,
		// Python's SDK used to fail in one thread, while another kept the process alive until the next line.
		"read -r _; exit 1":     2,
		`respond '"result":{}'`: 2,
		`respond '"result":[]'`: 2,
	} {
		t.Run(reaction, func(t *testing.T) {
			t.Parallel()
			run := script(t, strings.Replace(respond+serve, "%s", reaction, 1))
			assert.Equal(t, `{"n":1}`, backendtest.Data(t, backendtest.Open(t, run), `{}`))
			assert.Equal(t, starts, strings.Count(filetest.Read(t, filepath.Join(run.Dir, "starts")), "start"))
		})
	}
}
