package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
)

// storeOutage makes a node's store fail until heal is called.
type storeOutage func(n *meshtest.Node) (heal func())

const outageHeartbeat = 5 * time.Second

// outageSpec describes the mesh that checkOutages needs.
var outageSpec = pairSpec{
	offers: meshtest.Capability("beating", fmt.Sprint("heartbeat_seconds: ", outageHeartbeat.Seconds())),
}

// checkOutages makes each party's store fail in turn, with work at every stage. No process is restarted.
func checkOutages(t *testing.T, setUp func(t *testing.T, victim string) (*pairMesh, storeOutage)) {
	for _, victim := range []string{"a", "b", protocol.GovernanceID} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			m, fail := setUp(t, victim)
			checkOutage(t, m, m.Node(victim), fail)
			if victim != protocol.GovernanceID {
				checkRetryAcrossOutage(t, m, m.Node(victim), fail)
			}
			if victim == "b" {
				checkHeartbeatAcrossOutage(t, m, fail)
			}
		})
	}
}

func checkOutage(t *testing.T, m *pairMesh, victim *meshtest.Node, fail storeOutage) {
	// This stores the capability's terms, so that the first write to fail is that of the task itself.
	m.awaitSuccess(m.ask("echo"))
	running, detached := m.hold("work"), m.Detach(m.hold("work"))
	m.AwaitIdle(m.a)
	ids := []protocol.ID{running.DelegationID, detached.DelegationID}
	heal := fail(victim)

	during, err := m.tryAsk(m.a, "b", "echo", pairTimeout)
	if victim == m.a {
		assert.Positive(t, meshtest.RequireError(t, err, protocol.CodeUnavailable, "store").RetryAfterSeconds)
	} else {
		require.NoError(t, err)
		ids = append(ids, during.DelegationID)
	}
	running.Succeed()
	_, err = detached.Result(t.Context(), detached.Success())
	if victim == m.b {
		meshtest.RequireError(t, err, protocol.CodeUnavailable, "store")
	} else {
		require.NoError(t, err)
	}
	victim.AwaitUnready()

	// The victim does not acknowledge what it cannot store, so the message is sent to it again and again.
	path := map[*meshtest.Node]string{
		m.a:          protocol.PathResult,
		m.b:          protocol.PathDelegate,
		m.Governance: protocol.PathRecord,
	}[victim]
	m.AwaitRequests(victim.ID, path, m.Proxies[victim.ID].Requests(path)+3)
	if during != nil {
		during, err = m.a.Get(t.Context(), during.DelegationID, 0)
		require.NoError(t, err)
		assert.Equal(t, protocol.StatusPending, during.Status)
		assert.Zero(t, len(m.Calls(during.DelegationID)))
	}

	heal()
	victim.AwaitReady()
	if victim == m.b {
		m.PostSuccess(detached, m.b)
	}
	m.awaitSuccess(append(ids, m.ask("echo"))...)
}

// checkRetryAcrossOutage makes a message fail while its sender cannot store the time of the retry.
func checkRetryAcrossOutage(t *testing.T, m *pairMesh, victim *meshtest.Node, fail storeOutage) {
	to, path := "b", protocol.PathDelegate
	if victim == m.b {
		to, path = "a", protocol.PathResult
	}
	held, release := make(chan struct{}), make(chan struct{})
	var first sync.Once
	m.Proxies[to].SetPlan(func(asked string) (fault faultproxy.Fault) {
		if asked == path {
			first.Do(func() {
				close(held)
				<-release
				fault = faultproxy.Fault{Kind: faultproxy.Refuse, Status: http.StatusBadGateway}
			})
		}
		return fault
	})
	id := m.ask("echo")
	meshtest.Receive(t, path, held)
	heal := fail(victim)
	close(release)
	meshtest.Eventually(t, "the refusal has gone out", m.Proxies[to].Idle)
	victim.AwaitUnready()
	heal()
	victim.AwaitReady()
	m.awaitSuccess(id)
}

// checkHeartbeatAcrossOutage makes an agent report in time to a sidecar that cannot store the report.
func checkHeartbeatAcrossOutage(t *testing.T, m *pairMesh, fail storeOutage) {
	m.askWithin(120, "beating")
	call := m.Detach(m.NextCall())
	heal := fail(m.b)
	meshtest.RequireError(t, call.At(m.b).Progress(t.Context(), agentapi.Progress{}), protocol.CodeUnavailable, "store")
	time.Sleep(outageHeartbeat)
	heal()
	m.b.AwaitReady()
	// Long enough for a sweep, and well within the next heartbeat.
	time.Sleep(1200 * time.Millisecond)
	m.PostSuccess(call, m.b)
	m.awaitSuccess(call.DelegationID)
}
