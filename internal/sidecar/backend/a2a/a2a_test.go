package a2a_test

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func order(what string) string { return `{"input":"` + what + `"}` }

func TestA2AStatesAndResults(t *testing.T) {
	for name, kind := range a2aagent.AgentKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := &a2aagent.Executor{Dir: t.TempDir()}
			runner := backendtest.Open(
				t,
				a2aagent.AgentAt(backendtest.Serve(t, e.Handler(kind, a2aagent.DataAndText...))),
			)
			assert.Equal(
				t,
				`{"n":[0.5,1e+21,9007199254740992]}`,
				backendtest.Data(t, runner, `{"n":[0.5,1e+21,9007199254740992]}`),
			)
			assert.Equal(t, backendtest.Awkward, backendtest.Text(t, runner, backendtest.Awkward))
			assert.Equal(
				t,
				`[{"text":"here it is"},{"data":{"n":9007199254740993}}]`,
				backendtest.Data(t, runner, order("exact")),
			)
			assert.Equal(t, `{"big":9007199254740993}`, backendtest.Text(t, runner, order("chunks")))
			assert.Equal(t, `[{"text":"report"},{"data":{"n":1}}]`, backendtest.Data(t, runner, order("two artifacts")))
			assert.Equal(
				t,
				`[{"text":"12","filename":"a.txt"},{"text":"345","filename":"b.txt"}]`,
				backendtest.Data(t, runner, order("two texts")),
			)
			backendtest.Fails(t, runner, order("nothing"), protocol.CodeResultInvalid, "no data")
			assert.Equal(t, `"no task needed"`, backendtest.Data(t, runner, order("message")))
			assert.Equal(t, `[{"text":"see"},{"raw":"YWJj"}]`, backendtest.Data(t, runner, order("files")))
			assert.Contains(t, backendtest.Data(t, runner, order("metadata")), `"token":"task-token"`)

			backendtest.Fails(t, runner, order("TASK_STATE_FAILED"), protocol.CodeAgentError, "for a reason")
			backendtest.Fails(t, runner, order("TASK_STATE_CANCELED"), protocol.CodeCancelled, "for a reason")
			assert.Equal(
				t,
				protocol.StatusRejected,
				backendtest.Fails(
					t,
					runner,
					order("TASK_STATE_REJECTED"),
					protocol.CodeAgentError,
					"for a reason",
				).Status,
			)
			assert.NoFileExists(t, filepath.Join(e.Dir, "cancelled"))
			backendtest.Fails(t, runner, order("TASK_STATE_INPUT_REQUIRED"), "INPUT_REQUIRED", "for a reason")
			backendtest.AwaitFile(t, filepath.Join(e.Dir, "cancelled"))
			backendtest.Fails(t, runner, order("TASK_STATE_AUTH_REQUIRED"), "AUTH_REQUIRED", "for a reason")
			backendtest.Fails(t, runner, order("flood"), protocol.CodeResultInvalid, "limits.max_body")
		})
	}
}

func TestA2ARefusesWhatADataPartWouldChange(t *testing.T) {
	e := &a2aagent.Executor{}
	runner := backendtest.Open(
		t,
		a2aagent.AgentAt(backendtest.Serve(t, e.Handler(a2aagent.AgentKinds["jsonrpc"], "application/json"))),
	)
	for _, value := range []string{`9007199254740993`, `1.10`, `1e999`, `"\ud800"`} {
		answer := backendtest.Fails(
			t,
			runner,
			`{"input":{"list":[1,`+value+`]}}`,
			protocol.CodeContextInvalid,
			"context/input/list/1 is",
		)
		assert.NotContains(t, answer.Error.Message, value)
	}
	assert.Zero(t, e.Runs.Load())
}

func TestA2ATextAgentGetsJSONAsText(t *testing.T) {
	runner := backendtest.Open(
		t,
		a2aagent.AgentAt(
			backendtest.Serve(t, (&a2aagent.Executor{}).Handler(a2aagent.AgentKinds["jsonrpc"], "text/plain")),
		),
	)
	assert.Equal(t, order("slow"), backendtest.Text(t, runner, order("slow")))
}

func TestA2ACancelBeforeTheTaskIsNamed(t *testing.T) {
	e := &a2aagent.Executor{Dir: t.TempDir(), Named: make(chan struct{})}
	runner := backendtest.Open(
		t,
		a2aagent.AgentAt(backendtest.Serve(t, e.Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...))),
	)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := runner.Run(
			ctx,
			&backend.Attempt{Task: backendtest.TaskOf(order("slow")), Progress: func(agentapi.Progress) {}},
		)
		ended <- err
	}()
	meshtest.Eventually(t, "the agent has the message", func() bool { return e.Runs.Load() == 1 })
	cancel()
	close(e.Named)
	require.ErrorIs(t, <-ended, context.Canceled)
	backendtest.AwaitFile(t, filepath.Join(e.Dir, "cancelled"))
}

// firstEventOnly passes on the first event of a stream, and drops the others.
type firstEventOnly struct {
	http.ResponseWriter
	done bool
}

func (w *firstEventOnly) Write(p []byte) (int, error) {
	if w.done {
		return len(p), nil
	}
	w.done = bytes.HasSuffix(p, []byte("\n\n"))
	return w.ResponseWriter.Write(p)
}

func (w *firstEventOnly) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

func TestA2AStartsAtMostOnce(t *testing.T) {
	backendtest.NotStarted(t, backendtest.Open(t, a2aagent.AgentAt("http://"+ports.Address(ports.Reserve(t, 1)))))

	var front backendtest.Switched
	runner, e := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, &front))), &a2aagent.Executor{}
	agent := e.Handler(a2aagent.AgentKinds["rest"], a2aagent.DataAndText...)
	// route answers the card, the message and the polls.
	route := func(send, poll http.Handler) {
		mux := http.NewServeMux()
		mux.Handle(a2asrv.WellKnownAgentCardPath, agent)
		mux.Handle("/api/message:stream", send)
		mux.Handle("/api/tasks/", poll)
		front.Set(mux)
	}
	cutShort := http.HandlerFunc(
		func(w http.ResponseWriter, r *http.Request) { agent.ServeHTTP(&firstEventOnly{ResponseWriter: w}, r) },
	)

	route(backendtest.Status(http.StatusTooManyRequests), agent)
	backendtest.NotStarted(t, runner)

	var polls atomic.Int32
	route(cutShort, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if polls.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		agent.ServeHTTP(w, r)
	}))
	assert.Equal(t, `{"n":1}`, backendtest.Data(t, runner, `{"n":1}`))
	assert.EqualValues(t, 1, e.Runs.Load())

	route(cutShort, http.NotFoundHandler())
	backendtest.Interrupted(t, runner, `{}`)
	assert.EqualValues(t, 2, e.Runs.Load())

	route(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), agent)
	backendtest.Interrupted(t, runner, `{}`)
}

func TestA2ACardsThatCannotBeUsed(t *testing.T) {
	for card, why := range map[string]string{`{"url":"/","protocolVersion":"0.3.0"}`: "A2A 1.0", `[]`: "cannot be read"} {
		url := backendtest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = stdjson.NewEncoder(w).Encode(stdjson.RawMessage(card))
		}))
		backendtest.Fails(t, backendtest.Open(t, a2aagent.AgentAt(url)), `{}`, protocol.CodeAgentError, why)
	}
	backendtest.Fails(
		t,
		backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, http.NotFoundHandler()))),
		`{}`,
		protocol.CodeAgentError,
		"check run.a2a",
	)
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	elsewhere := backendtest.Serve(
		t,
		http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }),
	)
	url := backendtest.Serve(t, http.RedirectHandler(elsewhere, http.StatusTemporaryRedirect))
	backendtest.Fails(
		t,
		backendtest.Open(t, a2aagent.AgentAt(url)),
		`{}`,
		protocol.CodeAgentError,
		"redirects are not followed",
	)
}
