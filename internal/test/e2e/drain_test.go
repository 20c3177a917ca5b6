package e2e

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func TestATaskWaitsForAnAgentThatStartsLate(t *testing.T) {
	t.Parallel()
	address := ports.Address(ports.Reserve(t, 1))
	r := startRig(t, rigSpec{offers: strings.ReplaceAll(meshtest.Capability("late"), "{{agent}}", "http://"+address)})
	id := r.ask("late")
	r.awaitLog(r.b, "the agent is not taking work")

	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	agent := &http.Server{Handler: meshtest.Agent(r.serve)}
	go func() { _ = agent.Serve(listener) }()
	defer agent.Close()
	call := r.nextCall()
	assert.Equal(t, 1, call.Attempt, "a refused connection is no attempt")
	call.finish()
	r.succeedsOnce(id)
}

func TestSIGTERMLetsCallsFinishAndKeepsTheRest(t *testing.T) {
	onEachStore(t, rigSpec{offers: singleFile}, func(t *testing.T, r *rig) {
		running, detached := r.hold("single"), r.detach(r.hold("work"))
		queued := r.awaitTask(r.ask("single"), agentapi.TaskQueued)
		r.b.Signal(syscall.SIGTERM)
		r.awaitUnready(r.b)

		_, err := r.try(r.b, "a", "echo", rigTimeout)
		assert.True(t, refusedWith(t, err, protocol.CodeUnavailable, "shutting down").Retryable)
		sent := r.proxies["b"].Requests(protocol.PathDelegate)
		turnedAway := r.ask("echo")
		r.awaitRequests("b", protocol.PathDelegate, sent+2)

		running.finish()
		require.Zero(t, r.b.Wait())
		r.succeedsOnce(running.DelegationID)
		assert.Zero(t, r.started(queued)+r.started(turnedAway), "work was started during the drain")

		r.b.Start()
		r.post(detached, r.b)
		r.nextCall().finish()
		r.succeedsOnce(detached.DelegationID, queued, turnedAway)
	})
}

func TestADrainStoresTheResultThatItCannotSend(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{})
	call := r.hold("work")
	r.a.Signal(syscall.SIGTERM)
	require.Zero(t, r.a.Wait())
	r.b.Signal(syscall.SIGTERM)
	r.awaitUnready(r.b)
	call.finish()
	require.Zero(t, r.b.Wait())
	r.a.Start()
	r.b.Start()
	r.succeedsOnce(call.DelegationID)
}

func TestADrainEndsAtTheGraceOrASecondSignal(t *testing.T) {
	t.Parallel()
	for name, grace := range map[string]string{"grace": "200ms", "second signal": "1h"} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t, rigSpec{bConfig: "shutdown_grace: " + grace})
			once, again := r.hold("work"), r.hold("redo")
			if r.b.Signal(syscall.SIGTERM); name != "grace" {
				r.awaitUnready(r.b)
				r.b.Signal(syscall.SIGTERM)
			}
			require.Zero(t, r.b.Wait())
			r.b.Start()
			r.ends(once.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted, 1)
			r.nextCall().finish()
			r.ends(again.DelegationID, protocol.StatusSuccess, "", 2)
		})
	}
}
