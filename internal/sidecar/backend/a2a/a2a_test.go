package a2a_test

import (
	"context"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

// serveSDK serves the executor over streamed JSON-RPC, with a card that takes the given input modes.
func serveSDK(t *testing.T, executor *a2aagent.Executor, modes ...string) manifest.Run {
	return a2aagent.AgentAt(backendtest.Serve(t, executor.Handler(a2aagent.AgentKinds["jsonrpc"], modes...)))
}

func TestAgentsOfVersion1(t *testing.T) {
	t.Parallel()
	for name, kind := range a2aagent.AgentKinds {
		t.Run(name, func(t *testing.T) {
			a2aagent.CheckContract(t, func(executor *a2aagent.Executor) http.Handler {
				return executor.Handler(kind, a2aagent.DataAndText...)
			})
		})
	}
}

func TestAContextThatADataPartWouldChangeIsRefused(t *testing.T) {
	executor := &a2aagent.Executor{}
	runner := backendtest.Open(t, serveSDK(t, executor, "application/json"))
	for _, value := range []string{`9007199254740993`, `1.10`, `1e999`, `"\ud800"`} {
		given := `{"input":{"list":[1,` + value + `]}}`
		answer := backendtest.Fails(t, runner, given, protocol.CodeContextInvalid, "context/input/list/1 is")
		assert.NotContains(t, answer.Error.Message, value)
	}
	assert.Zero(t, executor.Runs.Load())
}

func TestATextAgentGetsJSONAsText(t *testing.T) {
	runner := backendtest.Open(t, serveSDK(t, &a2aagent.Executor{}, "text/plain"))
	assert.JSONEq(t, a2aagent.Order("slow"), backendtest.Text(t, runner, a2aagent.Order("slow")))
}

func TestOneContextTypeCanBeTheMessage(t *testing.T) {
	run := serveSDK(t, &a2aagent.Executor{}, a2aagent.DataAndText...)
	run.A2A.Message = "question"
	runner := backendtest.Open(t, run)
	assert.Equal(t, `say "hi"`, backendtest.Text(t, runner, `{"question":"say \"hi\"","other":1}`))
	assert.JSONEq(t, `{"n":1}`, backendtest.Data(t, runner, `{"question":{"n":1},"other":1}`))
}

func TestACancelWaitsUntilTheTaskIsNamed(t *testing.T) {
	executor := &a2aagent.Executor{Dir: t.TempDir(), Named: make(chan struct{})}
	runner := backendtest.Open(t, serveSDK(t, executor, a2aagent.DataAndText...))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := runner.Run(ctx, backendtest.AttemptOf(a2aagent.Order("slow")))
		ended <- err
	}()
	meshtest.Eventually(t, "the agent has the message", func() bool { return executor.Runs.Load() == 1 })
	cancel()
	close(executor.Named)
	require.ErrorIs(t, <-ended, context.Canceled)
	backendtest.AwaitFile(t, filepath.Join(executor.Dir, "cancelled"))
}
