package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestSIGTERMLetsCallsFinishAndKeepsTheRest(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{offers: oneAtATime}, func(t *testing.T, m *pairMesh) {
		running, detached := m.hold("single"), m.Detach(m.hold("work"))
		queued := m.b.AwaitTask(m.ask("single"), agentapi.TaskQueued)
		m.b.Signal(syscall.SIGTERM)
		m.b.AwaitUnready()

		_, err := m.tryAsk(m.b, "a", "echo", pairTimeout)
		assert.True(t, meshtest.RequireError(t, err, protocol.CodeUnavailable, "shutting down").Retryable)
		sent := m.Proxies["b"].Requests(protocol.PathDelegate)
		turnedAway := m.ask("echo")
		m.AwaitRequests("b", protocol.PathDelegate, sent+2)

		running.Succeed()
		require.Zero(t, m.b.Wait())
		m.awaitSuccess(running.DelegationID)
		assert.Zero(t, len(m.Calls(queued))+len(m.Calls(turnedAway)), "work was started during the drain")

		m.b.Start()
		m.PostSuccess(detached, m.b)
		m.NextCall().Succeed()
		m.awaitSuccess(detached.DelegationID, queued, turnedAway)
	})
}

func TestADrainStoresTheResultThatItCannotSend(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	call := m.hold("work")
	m.a.Stop()
	m.b.Signal(syscall.SIGTERM)
	m.b.AwaitUnready()
	call.Succeed()
	require.Zero(t, m.b.Wait())
	m.a.Start()
	m.b.Start()
	m.awaitSuccess(call.DelegationID)
}

func TestASenderThatStopsAfterQuickResultsIsOwedNothing(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	// From the second on, the result is the answer to its DELEGATE.
	for range 3 {
		m.AwaitEnd(m.a.Client, m.ask("echo"), protocol.StatusSuccess, "")
	}
	m.a.Stop()
	meshtest.Eventually(t, "b owes no result", func() bool {
		return !slices.ContainsFunc(m.b.Tasks(), func(task agentapi.TaskSummary) bool { return task.ResultOwed })
	})
}

func TestADrainEndsAtTheGraceOrASecondSignal(t *testing.T) {
	t.Parallel()
	for name, grace := range map[string]string{"grace": "200ms", "second signal": "1h"} {
		t.Run(name, func(t *testing.T) {
			m := startPair(t, pairSpec{bConfig: "shutdown_grace: " + grace})
			once, again := m.hold("work"), m.hold("redo")
			m.b.Signal(syscall.SIGTERM)
			if name != "grace" {
				m.b.AwaitUnready()
				m.b.Signal(syscall.SIGTERM)
			}
			require.Zero(t, m.b.Wait())
			m.b.Start()
			m.awaitEnd(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
			m.NextCall().Succeed()
			m.awaitEnd(again.DelegationID, protocol.StatusSuccess, "", 2)
		})
	}
}
