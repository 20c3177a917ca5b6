package a2a_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

const (
	streamingCard = `{"capabilities":{"streaming":true},"supportedInterfaces":[{"url":"/"}]}`
	working       = `{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"}}}`
	completed     = `{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_COMPLETED"}}}`
	finishedTask  = `{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"parts":[{"text":"done"}]}]}`
)

// scripted is an agent that answers its requests with its replies, in order, and then repeats the last reply.
type scripted struct {
	replies []http.Handler

	mu      sync.Mutex
	methods []string
}

func script(t testing.TB, replies ...http.Handler) (*scripted, manifest.Run) {
	agent := &scripted{replies: replies}
	return agent, a2aagent.AgentAt(backendtest.Serve(t, agent))
}

func (s *scripted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		fmt.Fprint(w, streamingCard)
		return
	}
	var request struct {
		Method string `json:"method"`
	}
	body, _ := io.ReadAll(r.Body)
	_ = protocol.Unmarshal(body, &request)
	s.mu.Lock()
	reply := s.replies[min(len(s.methods), len(s.replies)-1)]
	s.methods = append(s.methods, request.Method)
	s.mu.Unlock()
	reply.ServeHTTP(w, r)
}

func (s *scripted) called() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.methods
}

func result(value string) http.Handler {
	return backendtest.Reply(http.StatusOK, `{"jsonrpc":"2.0","id":1,"result":`+value+`}`)
}

func rpcError(code int, message string) http.Handler {
	return backendtest.Reply(http.StatusOK, fmt.Sprintf(`{"error":{"code":%d,"message":%q}}`, code, message))
}

func events(values ...string) string {
	var text strings.Builder
	for _, value := range values {
		fmt.Fprintf(&text, "data: {\"result\":%s}\r\n\r\n", value)
	}
	return text.String()
}

func stream(text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		fmt.Fprint(w, text)
	})
}

func artifact(parts string) string {
	return `{"artifactUpdate":{"taskId":"t","artifact":{"artifactId":"a","parts":[` + parts + `]}}}`
}

func appended(parts string) string {
	return strings.Replace(artifact(parts), `"taskId"`, `"append":true,"taskId"`, 1)
}

func says(role, parts string) string {
	return `{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_WORKING","message":{"role":"` + role +
		`","parts":[` + parts + `]}}}}`
}

func TestWhatAStreamAddsUpTo(t *testing.T) {
	const (
		object   = `{"type":"object"}`
		toolCall = `{"data":{"name":"add"},"metadata":{"adk_type":"function_call"}}`
		thought  = `{"text":"hm","metadata":{"adk_thought":true}}`
	)
	long := strings.Repeat("x", 8<<10)
	for name, c := range map[string]struct {
		events       []string
		schema, want string
	}{
		"a thought between chunks": {
			events: []string{artifact(`{"text":"4"},` + thought + `,{"text":"2","metadata":{"adk_thought":false}}`)},
			want:   `"42"`,
		},
		"texts with other metadata": {
			events: []string{artifact(`{"text":"a","metadata":{"lang":"en"}},{"text":"b","metadata":{"lang":"de"}}`)},
			want:   `[{"text":"a","metadata":{"lang":"en"}},{"text":"b","metadata":{"lang":"de"}}]`,
		},
		"texts with other names": {
			events: []string{artifact(`{"text":"1","filename":"a"},{"text":"2","filename":"b"},{"text":"3"}`)},
			want:   `[{"text":"1","filename":"a"},{"text":"2","filename":"b"},{"text":"3"}]`,
		},
		"a chunk that does not repeat the name": {
			events: []string{artifact(`{"text":"1","filename":"a"}`), appended(`{"text":"2"}`)},
			want:   `"12"`,
		},
		"an artifact that is replaced": {
			events: []string{artifact(`{"text":"draft"}`), artifact(`{"text":"final"}`)},
			want:   `"final"`,
		},
		"a caption and JSON as two texts": {
			events: []string{artifact(`{"text":"The sum:"},{"text":"{\"total\":2}"}`)},
			schema: object, want: `{"total":2}`,
		},
		"a tool call before the answer": {
			events: []string{artifact(toolCall + `,{"text":"{\"total\":2}"}`)},
			schema: object, want: `{"total":2}`,
		},
		"an answer in a status, and then steps and thoughts": {
			events: []string{
				says("ROLE_AGENT", `{"text":"42"}`), says("ROLE_AGENT", toolCall), says("ROLE_AGENT", thought),
				says("ROLE_USER", `{"text":"the question"}`),
			},
			want: `"42"`,
		},
		"a task that leaves out the streamed artifacts": {
			events: []string{artifact(`{"text":"kept"}`), working},
			want:   `"kept"`,
		},
		"a long text that is appended to": {
			events: []string{artifact(`{"text":"` + long + `"}`), appended(`{"text":"!"}`)},
			want:   `"` + long + `!"`,
		},
		"members that are null": {
			events: []string{artifact(`{"text":"a","data":null,"file":null,"metadata":null}`)},
			want:   `"a"`,
		},
		"null as data": {events: []string{artifact(`{"data":null}`)}, want: `null`},
		"the shapes of 0.3": {
			events: []string{`{"kind":"artifact-update","taskId":"t","artifact":{"artifactId":"a","parts":[` +
				`{"kind":"file","file":{"uri":"file:///a","name":"a","mimeType":"image/png"}},` +
				`{"kind":"data","data":{"value":[1]},"metadata":{"data_part_compat":true}}]}}`},
			want: `[{"url":"file:///a","filename":"a","mediaType":"image/png"},` +
				`{"data":[1],"metadata":{"data_part_compat":true}}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			const noise = ": comment\n\nevent: ping\ndata: 1\n\nid: 7\n\n"
			agent, run := script(t, stream(events(working)+noise+events(c.events...)+events(completed)))
			assert.Equal(t, c.want, backendtest.Data(t, backendtest.OpenWithSchema(t, run, c.schema), `{}`))
			assert.Len(t, agent.called(), 1)
		})
	}
}

func TestAnAnswerInTheHistory(t *testing.T) {
	const withHistory = `{"id":"t","status":{"state":"completed"},"history":[` +
		`{"role":"agent","parts":[{"text":"thinking"}]},{"role":"agent","parts":[{"text":"42"}]},` +
		`{"role":"user","parts":[{"text":"the question"}]}]}`
	bare := stream(events(working, completed))

	_, run := script(t, bare, rpcError(-32603, "try again"), result(withHistory))
	assert.Equal(t, `"42"`, backendtest.Data(t, backendtest.Open(t, run), `{}`))

	_, run = script(t, bare, rpcError(-32601, "no such method"))
	assert.Equal(t, `null`, backendtest.Data(t, backendtest.Open(t, run), `{}`))

	_, run = script(t, bare, rpcError(-32603, "the database is down"))
	backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "may hold the answer")
}

func TestAPassingFaultOfGetTaskIsPolledAgain(t *testing.T) {
	for name, fault := range map[string]http.Handler{
		"internal error":    rpcError(-32603, "the database is busy"),
		"not stored yet":    rpcError(-32001, "no such task"),
		"a proxy's 404":     http.NotFoundHandler(),
		"a proxy's page":    backendtest.Reply(http.StatusOK, "<html>"),
		"no result":         result("null"),
		"500":               backendtest.Reply(http.StatusInternalServerError, ""),
		"503":               backendtest.Reply(http.StatusServiceUnavailable, ""),
		"a lost connection": http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
	} {
		t.Run(name, func(t *testing.T) {
			cutShort := stream(events(working) + `data: {"result":{"artifactUp`)
			agent, run := script(t, cutShort, fault, fault, result(finishedTask))
			assert.Equal(t, `"done"`, backendtest.Data(t, backendtest.Open(t, run), `{}`))
			assert.Equal(t, []string{"SendStreamingMessage", "GetTask", "GetTask", "GetTask"}, agent.called())
		})
	}
}

func TestATaskThatTheAgentHasLostIsInterrupted(t *testing.T) {
	t.Parallel()
	_, run := script(t, stream(events(working)), rpcError(-32001, "no such task"))
	backendtest.Interrupted(t, backendtest.Open(t, run), `{}`)
}

func TestALastingRefusalOfGetTaskEndsTheTask(t *testing.T) {
	t.Parallel()
	agent, run := script(t, stream(events(working)), rpcError(-32602, "bad id"))
	backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "-32602: bad id")
	assert.Contains(t, agent.called(), "CancelTask")
}

func TestErrorsInReplyToTheMessage(t *testing.T) {
	for words, reply := range map[string]http.Handler{
		"-32005: wrong media type":  rpcError(-32005, "wrong media type"),
		"400 Bad Request: no parts": backendtest.Reply(400, `{"error":{"code":-32602,"message":"no parts"}}`),
		"out of quota":              stream("event: error\ndata: {\"message\":\"out of quota\"}\n\n"),
	} {
		_, run := script(t, reply)
		backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, words)
	}
	for _, unreadable := range []string{`{}`, artifact(`{"text":1}`), artifact(`7`), `{"task":{"id":7}}`} {
		_, run := script(t, result(unreadable))
		backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeResultInvalid, "cannot be read")
	}
}

func TestASecretIsHiddenBeforeALongErrorIsCut(t *testing.T) {
	_, run := script(t, stream("event: error\ndata: "+strings.Repeat("x", 990)+"secret-of-the-agent\n\n"))
	run.Token = "secret-of-the-agent"
	answer := backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeAgentError, "ended with an error")
	assert.NotContains(t, answer.Error.Message, "secret")
}

func TestManyEmptyPartsCountAgainstTheLimit(t *testing.T) {
	_, run := script(t, result(artifact(strings.Repeat(`{},`, 10_000)+`{}`)))
	backendtest.Fails(t, backendtest.Open(t, run), `{}`, protocol.CodeResultInvalid, "limits.max_body")
}

func TestWhatAStreamAccumulatesTakesMemory(t *testing.T) {
	const budgetSize = 1 << 20
	chunk := appended(`{"text":"` + strings.Repeat("x", 16<<10) + `"}`)
	_, run := script(t, stream(events(working)+strings.Repeat(events(chunk), 48)+events(completed)))
	budget := httpx.NewBudget(budgetSize, time.Minute, func(string) {})
	attempt := backendtest.AttemptOf(`{}`)
	attempt.Memory = budget.Hold()
	answer, err := backendtest.OpenWith(t, run, budgetSize).Run(t.Context(), attempt)
	require.NoError(t, err)
	require.Nil(t, answer.Error)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, budget.Hold().Take(ended, budgetSize/2), "the answer holds three quarters of the budget")
	require.NoError(t, budget.Hold().Take(ended, budgetSize/4))
}

func TestStreamsThatTogetherExceedTheBudgetAllFinish(t *testing.T) {
	const size = 512 << 10
	for _, chunkSize := range []int{size, 16 << 10} {
		chunk := events(appended(`{"text":"` + strings.Repeat("x", chunkSize) + `"}`))
		_, run := script(t, stream(events(working)+strings.Repeat(chunk, size/chunkSize)+events(completed)))
		runner := backendtest.OpenWith(t, run, 2*size)
		budget := httpx.NewBudget(size, time.Minute, func(string) {})
		ctx, cancel := context.WithTimeout(t.Context(), meshtest.Patience)
		var tasks sync.WaitGroup
		for range 8 {
			tasks.Go(func() {
				attempt := backendtest.AttemptOf(`{}`)
				attempt.Memory = budget.Hold()
				defer attempt.Memory.Release()
				answer, err := runner.Run(ctx, attempt)
				if assert.NoError(t, err) {
					assert.Len(t, answer.Data, size+len(`""`))
				}
			})
		}
		tasks.Wait()
		cancel()
	}
}

func TestProgressLeavesOutThoughtsAndRepeats(t *testing.T) {
	step := says("ROLE_AGENT", `{"text":"hm","metadata":{"thought":true}},{"text":"step 1"}`)
	_, run := script(t, stream(events(working, step, step, artifact(`{"text":"done"}`), completed)))
	var reports []string
	attempt := backendtest.AttemptOf(`{}`)
	attempt.Progress = func(progress agentapi.Progress) { reports = append(reports, progress.Message) }
	_, err := backendtest.Open(t, run).Run(t.Context(), attempt)
	require.NoError(t, err)
	assert.Equal(t, []string{"step 1"}, reports)
}

func TestACancelIsRepeatedOnlyIfThatMayHelp(t *testing.T) {
	for name, c := range map[string]struct {
		reply http.Handler
		later bool
	}{
		"confirmed":     {result(finishedTask), false},
		"refused":       {rpcError(-32002, "it cannot be cancelled"), false},
		"a proxy's 502": {backendtest.Reply(http.StatusBadGateway, ""), true},
	} {
		t.Run(name, func(t *testing.T) {
			_, run := script(t, stream(events(working, says("ROLE_AGENT", `{"text":"busy"}`))), c.reply)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			later := false
			attempt := backendtest.AttemptOf(`{"input":"x"}`)
			// The task ends before its first poll, so the second request is the cancel.
			attempt.Progress = func(agentapi.Progress) { cancel() }
			attempt.CancelLater = func() { later = true }
			_, err := backendtest.Open(t, run).Run(ctx, attempt)
			require.ErrorIs(t, err, context.Canceled)
			assert.Equal(t, c.later, later)
		})
	}
}
