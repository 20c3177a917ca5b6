package a2a_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
)

const (
	question = `"status":{"state":"TASK_STATE_INPUT_REQUIRED",` +
		`"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"Which?"},{"data":{"of":[1,2]}}]}}`
	asking = `{"task":{"id":"t","contextId":"c",` + question + `}}`
)

// askAndAnswer returns how the answer's turn ends, with an agent that gives these replies to both turns.
func askAndAnswer(t *testing.T, replies ...http.Handler) *agentapi.Answer {
	_, run := script(t, replies...)
	runner := backendtest.Open(t, run)
	asked, err := backendtest.Try(t, runner, `{}`)
	require.NoError(t, err)
	require.Equal(t, &protocol.Question{Message: "Which?\n{\"of\":[1,2]}"}, asked.Question)
	return a2aagent.NextTurn(t, runner, asked, a2aagent.Answering(`1`))
}

func TestAQuestionThatWasAnsweredIsNotAskedAgain(t *testing.T) {
	answer := askAndAnswer(t, result(asking), result(asking), result(asking), result(finishedTask))
	assert.Equal(t, `"done"`, string(answer.Data))

	repeated := `{"statusUpdate":{"taskId":"t",` + question + `}}`
	assert.NotNil(t, askAndAnswer(t, result(asking), stream(events(asking, repeated))).Question)
}

func TestAQuestionIsNotTakenForTheResult(t *testing.T) {
	const history = `{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},"history":[` +
		`{"role":"ROLE_AGENT","parts":[{"text":"Which?"}]},{"role":"ROLE_USER","parts":[{"text":"1"}]}]}`
	answer := askAndAnswer(t, result(asking), stream(events(asking, completed)), result(history))
	assert.Nil(t, answer.Error)
	assert.Equal(t, `null`, string(answer.Data))
}

func TestArtifactsFromBeforeAQuestionAreInTheResultButNotInTheOutput(t *testing.T) {
	_, run := script(t,
		stream(events(working, artifact(`{"text":"do"}`), asking)),
		stream(events(appended(`{"text":"ne"}`), completed)),
		result(`{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},`+
			`"artifacts":[{"artifactId":"a","parts":[{"text":"done"}]}]}`))
	runner := backendtest.Open(t, run)
	asked, err := backendtest.Try(t, runner, `{}`)
	require.NoError(t, err)
	var output string
	attempt := backendtest.AttemptOf(a2aagent.Answering(`1`))
	attempt.Task.Continues = "del-1"
	attempt.Task.State = asked.State
	attempt.Output = func(text string) { output += text }
	answer, err := runner.Run(t.Context(), attempt)
	require.NoError(t, err)
	assert.Equal(t, `"done"`, string(answer.Data))
	assert.Equal(t, "ne", output)
}

func TestAnAnswerFailsIfTheAgentHasLostItsTask(t *testing.T) {
	answer := askAndAnswer(t, result(asking), rpcError(-32001, "no such task"))
	assert.Contains(t, answer.Error.Message, "no longer knows the task that asked")
}

func TestAppendedArtifactsBecomeOutput(t *testing.T) {
	const thought = `{"text":"hmm","metadata":{"adk_thought":true}}`
	const polled = `{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},` +
		`"artifacts":[{"artifactId":"a","parts":[{"text":"one two three"}]}]}`
	one, two := artifact(`{"text":"one "}`), appended(thought+`,{"text":"two "},{"data":1}`)
	for name, c := range map[string]struct{ events, want string }{
		"appended":      {events(working, one, two, appended(`{"text":"\u00e9"}`), completed), "one |two |é"},
		"broken stream": {events(working, one, two), "one |two |three"},
	} {
		_, run := script(t, stream(c.events), result(polled))
		var pieces []string
		attempt := backendtest.AttemptOf(`{}`)
		attempt.Output = func(text string) { pieces = append(pieces, text) }
		answer, err := backendtest.Open(t, run).Run(t.Context(), attempt)
		require.NoError(t, err)
		assert.Nil(t, answer.Error, name)
		assert.Equal(t, c.want, strings.Join(pieces, "|"), name)
	}
}
