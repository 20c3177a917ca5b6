package a2aagent

import (
	"context"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/backendtest"
)

// Order returns the context that gives the Executor an order.
func Order(what string) string { return `{"input":"` + what + `"}` }

// CheckContract checks what run.a2a promises for every version and binding. Serve must return a handler that serves
// the executor, with a card that takes data and text.
func CheckContract(t *testing.T, serve func(*Executor) http.Handler) {
	for name, check := range map[string]func(*testing.T, *Executor, manifest.Run){
		"results":               checkResults,
		"states":                checkStates,
		"questions":             checkQuestions,
		"follow-ups":            checkFollowUps,
		"resume":                checkResume,
		"cancel":                checkCancelByHandle,
		"cancel while resuming": checkCancelWhileResuming,
	} {
		t.Run(name, func(t *testing.T) {
			executor := &Executor{Dir: t.TempDir(), Proceed: make(chan struct{})}
			check(t, executor, AgentAt(backendtest.Serve(t, serve(executor))))
		})
	}
}

func checkResults(t *testing.T, _ *Executor, run manifest.Run) {
	const numbers = `{"n":[0.5,1e+21,9007199254740992]}`
	for _, c := range []struct{ given, schema, want string }{
		{numbers, ``, numbers},
		{backendtest.Awkward, `{"type":"object"}`, backendtest.Awkward},
		{Order("message"), ``, `"no task needed"`},
		{Order("chunks"), ``, `"{\"big\":9007199254740993}"`},
		{Order("thought"), ``, `"42"`},
		{Order("caption"), ``, `[{"text":"here it is"},{"data":{"n":9007199254740993}}]`},
		{Order("caption"), `{"type":"object"}`, `{"n":9007199254740993}`},
		{Order("two artifacts"), ``, `[{"text":"report"},{"data":{"n":1}}]`},
		{Order("file"), ``, `[{"text":"see"},{"raw":"YWJj"}]`},
		{Order("in a status"), `{"type":"integer"}`, `42`},
		{Order("nothing"), ``, `null`},
	} {
		assert.Equal(t, c.want, backendtest.Data(t, backendtest.OpenWithSchema(t, run, c.schema), c.given), c.given)
	}
	runner := backendtest.OpenWithSchema(t, run, `{"type":"object"}`)
	assert.Contains(t, backendtest.Data(t, runner, Order("metadata")), `"token":"task-token"`)
	backendtest.Fails(t, runner, Order("nothing"), protocol.CodeResultInvalid, "no data")
	backendtest.Fails(t, runner, Order("flood"), protocol.CodeResultInvalid, "limits.max_body")
}

func checkStates(t *testing.T, executor *Executor, run manifest.Run) {
	runner := backendtest.Open(t, run)
	endsWith := func(state string, code protocol.Code) protocol.Status {
		return backendtest.Fails(t, runner, Order("TASK_STATE_"+state), code, "for a reason").Status
	}
	cancelled := filepath.Join(executor.Dir, "cancelled")
	assert.Equal(t, protocol.StatusFailed, endsWith("FAILED", protocol.CodeAgentError))
	assert.Equal(t, protocol.StatusFailed, endsWith("CANCELED", protocol.CodeCancelled))
	assert.Equal(t, protocol.StatusRejected, endsWith("REJECTED", protocol.CodeAgentError))
	assert.NoFileExists(t, cancelled)
	assert.Equal(t, protocol.StatusFailed, endsWith("AUTH_REQUIRED", "AUTH_REQUIRED"))
	backendtest.AwaitFile(t, cancelled)
}

// NextTurn runs a turn with the given context, which continues the one that ended with earlier.
func NextTurn(t *testing.T, runner backend.Backend, earlier *agentapi.Answer, given string) *agentapi.Answer {
	t.Helper()
	attempt := backendtest.AttemptOf(given)
	attempt.Task.DelegationID = protocol.NewID(time.Now())
	attempt.Task.Continues = "del-1"
	attempt.Task.State = earlier.State
	answer, err := runner.Run(t.Context(), attempt)
	require.NoError(t, err)
	return answer
}

// Answering returns the context of a turn that gives the JSON value as its answer.
func Answering(value string) string {
	return `{"input":"ask","` + protocol.AnswerType + `":` + value + `}`
}

func checkQuestions(t *testing.T, executor *Executor, run manifest.Run) {
	runner := backendtest.Open(t, run)
	ask := func() *agentapi.Answer {
		asked, err := backendtest.Try(t, runner, Order("ask"))
		require.NoError(t, err)
		require.Equal(t, &protocol.Question{Message: Question}, asked.Question)
		return asked
	}
	again := NextTurn(t, runner, ask(), Answering(`"again"`))
	require.Equal(t, &protocol.Question{Message: "Which one, again?"}, again.Question, "%v", again.Error)
	// Another process takes the last answer.
	answered := NextTurn(t, backendtest.Open(t, run), again, Answering(`{"account":7}`))
	assert.Equal(t, `{"account":7}`, string(answered.Data), "%v", answered.Error)
	cancelled := filepath.Join(executor.Dir, "cancelled")
	assert.NoFileExists(t, cancelled)

	unanswered := ask()
	elsewhere := NextTurn(t, backendtest.Open(t, AgentAt(run.A2A.URL+"/another")), unanswered, Answering(`1`))
	assert.Equal(t, protocol.CodeCannotContinue, elsewhere.Error.Code)
	require.NoError(t, runner.(backend.Waiter).StopWaiting(t.Context(), unanswered.State))
	backendtest.AwaitFile(t, cancelled)
}

func checkFollowUps(t *testing.T, _ *Executor, run manifest.Run) {
	runner := backendtest.Open(t, run)
	first, err := backendtest.Try(t, runner, Order("count"))
	require.NoError(t, err)
	assert.Equal(t, `{"tasks":2}`, string(NextTurn(t, runner, first, Order("count")).Data))
	assert.Equal(t, `{"tasks":1}`, backendtest.Data(t, runner, Order("count")))
}

// handOver starts a slow task, leaves it to another process, and returns its handle.
func handOver(t *testing.T, run manifest.Run) (handle string) {
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	attempt := backendtest.AttemptOf(Order("slow"))
	attempt.SaveHandle = func(saved string) {
		handle = saved
		stop(backend.ErrHandOver)
	}
	_, err := backendtest.Open(t, run).Run(ctx, attempt)
	require.ErrorIs(t, err, context.Canceled)
	return handle
}

func checkResume(t *testing.T, executor *Executor, run manifest.Run) {
	handle := handOver(t, run)
	close(executor.Proceed)
	answer, err := backendtest.Open(t, run).(backend.Resumer).Resume(t.Context(), backendtest.AttemptOf(""), handle)
	require.NoError(t, err)
	assert.JSONEq(t, Order("slow"), string(answer.Data))
	assert.EqualValues(t, 1, executor.Runs.Load())
	assert.NoFileExists(t, filepath.Join(executor.Dir, "cancelled"))
}

func checkCancelByHandle(t *testing.T, executor *Executor, run manifest.Run) {
	handle := handOver(t, run)
	elsewhere := backendtest.Open(t, AgentAt(run.A2A.URL+"/another")).(backend.Resumer)
	require.ErrorContains(t, elsewhere.Cancel(t.Context(), handle), "run.a2a has changed")
	require.NoError(t, backendtest.Open(t, run).(backend.Resumer).Cancel(t.Context(), handle))
	backendtest.AwaitFile(t, filepath.Join(executor.Dir, "cancelled"))
}

// checkCancelWhileResuming ends the task before the new process has read the agent's card.
func checkCancelWhileResuming(t *testing.T, executor *Executor, run manifest.Run) {
	handle := handOver(t, run)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := backendtest.Open(t, run).(backend.Resumer).Resume(ctx, backendtest.AttemptOf(""), handle)
	require.Error(t, err)
	backendtest.AwaitFile(t, filepath.Join(executor.Dir, "cancelled"))
}
