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

// outageSpec is the rig that checkOutages needs.
var outageSpec = rigSpec{
	offers: meshtest.Capability("beating", fmt.Sprint("heartbeat_seconds: ", outageHeartbeat.Seconds())),
}

// checkOutages takes each party's store away in turn, with work at every stage. No process is restarted.
func checkOutages(t *testing.T, setUp func(t *testing.T, victim string) (*rig, storeOutage)) {
	for _, victim := range []string{"a", "b", protocol.GovernanceID} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			r, fail := setUp(t, victim)
			checkOutage(t, r, r.Node(victim), fail)
			if victim != protocol.GovernanceID {
				checkRetryAcrossOutage(t, r, r.Node(victim), fail)
			}
			if victim == "b" {
				checkHeartbeatAcrossOutage(t, r, fail)
			}
		})
	}
}

func checkOutage(t *testing.T, r *rig, victim *meshtest.Node, fail storeOutage) {
	// With its terms stored already, the first write to fail is that of the task itself.
	r.succeedsOnce(r.ask("echo"))
	running, detached := r.hold("work"), r.detach(r.hold("work"))
	meshtest.Eventually(t, "a has noted the acceptances", func() bool { return len(r.a.Backlog()) == 0 })
	ids := []protocol.ID{running.DelegationID, detached.DelegationID}
	heal := fail(victim)

	during, err := r.try(r.a, "b", "echo", rigTimeout)
	if victim == r.a {
		assert.Positive(t, refusedWith(t, err, protocol.CodeUnavailable, "store").RetryAfterSeconds)
	} else {
		require.NoError(t, err)
		ids = append(ids, during.DelegationID)
	}
	running.finish()
	if _, err = detached.via(r.b).Result(t.Context(), detached.answer()); victim == r.b {
		refusedWith(t, err, protocol.CodeUnavailable, "store")
	} else {
		require.NoError(t, err)
	}
	r.awaitUnready(victim)

	// What the victim cannot store is sent to it again and again, since it does not acknowledge it.
	path := map[*meshtest.Node]string{r.a: protocol.PathResult, r.b: protocol.PathDelegate, r.Governance: protocol.PathRecord}[victim]
	r.awaitRequests(victim.ID, path, r.proxies[victim.ID].Requests(path)+3)
	if during != nil {
		during, err = r.a.Get(t.Context(), during.DelegationID, 0)
		require.NoError(t, err)
		assert.Equal(t, protocol.StatusPending, during.Status)
		assert.Zero(t, r.started(during.DelegationID))
	}

	heal()
	victim.AwaitReady()
	if victim == r.b {
		r.post(detached, r.b)
	}
	r.succeedsOnce(append(ids, r.ask("echo"))...)
}

// checkRetryAcrossOutage has a message fail just when its sender cannot store the time of the next try.
func checkRetryAcrossOutage(t *testing.T, r *rig, victim *meshtest.Node, fail storeOutage) {
	to, path := "b", protocol.PathDelegate
	if victim == r.b {
		to, path = "a", protocol.PathResult
	}
	held, release := make(chan struct{}), make(chan struct{})
	var first sync.Once
	r.proxies[to].SetPlan(func(asked string) (fault faultproxy.Fault) {
		if asked == path {
			first.Do(func() {
				close(held)
				<-release
				fault = faultproxy.Fault{Kind: faultproxy.Refuse, Status: http.StatusBadGateway}
			})
		}
		return fault
	})
	id := r.ask("echo")
	arrives(t, path, held)
	heal := fail(victim)
	close(release)
	meshtest.Eventually(t, "the refusal has gone out", r.proxies[to].Idle)
	r.awaitUnready(victim)
	heal()
	victim.AwaitReady()
	r.succeedsOnce(id)
}

// checkHeartbeatAcrossOutage has an agent report in time to a sidecar that cannot store the report.
func checkHeartbeatAcrossOutage(t *testing.T, r *rig, fail storeOutage) {
	r.askWithin(120, "beating")
	call := r.detach(r.nextCall())
	heal := fail(r.b)
	refusedWith(t, call.via(r.b).Progress(t.Context(), agentapi.Progress{}), protocol.CodeUnavailable, "store")
	time.Sleep(outageHeartbeat)
	heal()
	r.b.AwaitReady()
	// Long enough for a sweep, and well within the next heartbeat.
	time.Sleep(1200 * time.Millisecond)
	r.post(call, r.b)
	r.succeedsOnce(call.DelegationID)
}
