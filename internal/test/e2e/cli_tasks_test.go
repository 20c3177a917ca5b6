package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func TestTheCommandLineShowsWhyWorkFailsOrWaits(t *testing.T) {
	t.Parallel()
	failing := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "the disk is full", http.StatusInternalServerError)
	})
	neverAnswers := meshtest.Agent(func(context.Context, *agentapi.Task) *agentapi.Answer { return nil })
	agentIsDown := fmt.Sprintf("  - {capability_id: down, output_context_type: {context_type: output}, "+
		"run: {http: 'http://127.0.0.1:%d'}}\n", ports.Reserve(t, 1))
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a", Agent: neverAnswers, Capabilities: meshtest.Capability("hold")},
		{ID: "b", Agent: failing, Capabilities: meshtest.Capability("fail") + agentIsDown},
	}})
	a, b := m.Node("a"), m.Node("b")
	// imdp runs a command with the config of a node, requires the exit code, and returns all output.
	imdp := func(t *testing.T, at *meshtest.Node, wantCode int, args ...string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), meshtest.Binary(t), append(args, "--config", at.Config)...)
		output, _ := command.CombinedOutput()
		require.Equal(t, wantCode, command.ProcessState.ExitCode(), "%s", output)
		return string(output)
	}

	t.Run("only the delegate's operator reads the cause", func(t *testing.T) {
		id := string(a.AskAndAwait("fail", "1").DelegationID)
		assert.Contains(t, imdp(t, b, 4, "get", id, "--wait"), "the disk is full")
		assert.NotContains(t, imdp(t, a, 4, "get", id), "the disk is full")
		assert.Contains(t, imdp(t, b, 0, "cancel", id, "--sender", "a"), "had already ended FAILED")
	})

	t.Run("the delegate's operator cancels a task", func(t *testing.T) {
		id := b.Ask("hold", "1").DelegationID
		meshtest.Eventually(t, "the task arrives", func() bool { return len(a.Tasks()) == 1 })
		assert.Contains(t, imdp(t, a, 7, "get", string(id)), "task from b: hold")
		assert.Contains(t, imdp(t, a, 0, "cancel", string(id)), "Cancelled")
		assert.Equal(t, protocol.CodeCancelled, b.Await(id).Error.Code)
	})

	t.Run("the caller learns that the agent is down", func(t *testing.T) {
		id := a.Ask("down", "1").DelegationID
		var reason string
		meshtest.Eventually(t, "the delegation has a reason to wait", func() bool {
			d, err := a.Get(t.Context(), id, 0)
			require.NoError(t, err)
			reason = d.WaitingReason
			return reason != ""
		})
		assert.Contains(t, imdp(t, a, 7, "get", string(id)), reason)
		assert.Contains(t, imdp(t, a, 0, "explain", string(id)), reason)
		assert.Contains(t, imdp(t, b, 7, "get", string(id)), "connection refused")
	})
}
