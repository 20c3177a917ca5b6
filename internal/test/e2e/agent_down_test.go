package e2e

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

func TestTheCallerLearnsThatTheAgentIsDown(t *testing.T) {
	t.Parallel()
	nobody := "http://" + ports.Address(ports.Reserve(t, 1))
	offer := meshtest.Capability("work", "max_execution_seconds: 2")
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: strings.Replace(offer, "{{agent}}", nobody, 1)},
	}})
	a := m.Node("a")
	d := a.AskAndAwait("work", `1`)
	require.Equal(t, protocol.StatusTimeout, d.Status)
	assert.Contains(t, d.Error.Message, "the agent of b is down (connection refused)")
}

func TestATaskWaitsForAnAgentThatStartsLate(t *testing.T) {
	t.Parallel()
	address := ports.Address(ports.Reserve(t, 1))
	m := startPair(t, pairSpec{offers: strings.ReplaceAll(meshtest.Capability("late"), "{{agent}}", "http://"+address)})
	id := m.ask("late")
	m.b.AwaitLog("the agent is not taking work")

	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	agent := &http.Server{Handler: m.Agent}
	go func() { _ = agent.Serve(listener) }()
	defer agent.Close()
	call := m.NextCall()
	assert.Equal(t, 1, call.Attempt, "a refused connection is no attempt")
	call.Succeed()
	m.awaitSuccess(id)
}
