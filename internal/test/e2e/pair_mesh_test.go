package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// pairMesh is the mesh for tests of failure and recovery. The app a delegates to the app b, and a fault proxy stands
// in front of each party. The app b offers `echo`, `work` and the idempotent `redo`.
type pairMesh struct {
	*meshtest.Mesh
	t    *testing.T
	a, b *meshtest.Node
}

type pairSpec struct {
	// The apps a and b are added to Spec.Apps.
	meshtest.Spec
	// offers are more capabilities for b.
	offers           string
	aConfig, bConfig string
}

// oneAtATime is the capability `single`, which runs one task and queues one more.
var oneAtATime = meshtest.Capability("single", "max_concurrency: 1", "max_queue: 1")

// pairTimeout is shorter than the 30 s after which a message that is being sent is retried in any case.
// So a delegation that succeeds within it shows that the recovery at start-up has worked.
const pairTimeout = 25

func newPair(t *testing.T, spec pairSpec) *pairMesh {
	offers := meshtest.Capability("echo") + meshtest.Capability("work", "max_execution_seconds: 3600") +
		meshtest.Capability("redo", "idempotent: true") + spec.offers
	spec.Apps = append(spec.Apps,
		meshtest.App{ID: "a", Config: spec.aConfig},
		meshtest.App{ID: "b", Config: spec.bConfig, Capabilities: offers})
	spec.Env = append([]string{"IMDP_LEASE=2s"}, spec.Env...)
	spec.FaultProxies = true
	m := meshtest.New(t, spec.Spec)
	return &pairMesh{Mesh: m, t: t, a: m.Node("a"), b: m.Node("b")}
}

func startPair(t *testing.T, spec pairSpec) *pairMesh {
	m := newPair(t, spec)
	m.Start()
	return m
}

// onEachStoreWithPair runs a parallel test on a started pairMesh, once for each database.
func onEachStoreWithPair(t *testing.T, spec pairSpec, test func(*testing.T, *pairMesh)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		spec.NewStore = newStore
		test(t, startPair(t, spec))
	})
}

func requestWithin(seconds int, delegate, capabilityID string) *agentapi.Request {
	request := meshtest.RequestTo(delegate, capabilityID)
	request.TimeoutSeconds = &seconds
	return request
}

// tryAsk makes a delegation that the sidecar may refuse.
func (m *pairMesh) tryAsk(from *meshtest.Node, to, capabilityID string, seconds int) (*agentapi.Delegation, error) {
	return from.Delegate(m.t.Context(), requestWithin(seconds, to, capabilityID), localclient.Options{})
}

func (m *pairMesh) askWithin(seconds int, capabilityID string) protocol.ID {
	m.t.Helper()
	return m.Begin(m.a.Client, requestWithin(seconds, "b", capabilityID)).DelegationID
}

func (m *pairMesh) ask(capabilityID string) protocol.ID {
	m.t.Helper()
	return m.askWithin(pairTimeout, capabilityID)
}

func (m *pairMesh) hold(capabilityID string) *meshtest.Call {
	m.t.Helper()
	return m.Hold(m.a.Client, requestWithin(pairTimeout, "b", capabilityID))
}

// awaitEnd checks how a delegation ends, that it is recorded once, and how many times the agent was called for it.
func (m *pairMesh) awaitEnd(id protocol.ID, status protocol.Status, code protocol.Code, runs int) *agentapi.Delegation {
	m.t.Helper()
	d := m.AwaitEnd(m.a.Client, id, status, code)
	assert.Equal(m.t, string(status), m.AwaitRecord(id).Outcome)
	assert.Equal(m.t, runs, len(m.Calls(id)), "calls to the agent")
	return d
}

// awaitSuccess checks that each delegation succeeds after one call to the agent.
func (m *pairMesh) awaitSuccess(ids ...protocol.ID) {
	m.t.Helper()
	for _, id := range ids {
		m.awaitEnd(id, protocol.StatusSuccess, "", 1)
	}
}

// keepBusy starts callers that delegate `echo` from a again and again. Every delegation must succeed.
// The function awaitMore waits until several more have succeeded.
func (m *pairMesh) keepBusy(callers int) (awaitMore, stop func()) {
	ctx, cancel := context.WithCancel(m.t.Context())
	succeeded := make(chan struct{})
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for ctx.Err() == nil {
				d, err := m.a.Delegate(ctx, meshtest.Request("echo", `{}`),
					localclient.Options{Wait: meshtest.Patience})
				if ctx.Err() != nil || !assert.NoError(m.t, err) ||
					!assert.Equal(m.t, protocol.StatusSuccess, d.Status, "%v", d.Error) {
					return
				}
				select {
				case succeeded <- struct{}{}:
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
	}
	stop = func() {
		cancel()
		calling.Wait()
	}
	m.t.Cleanup(stop)
	return func() {
		for range 3 * callers {
			meshtest.Receive(m.t, "a delegation to succeed", succeeded)
		}
	}, stop
}

// editAndReload edits a node's config, and returns once the node has reloaded it.
func (m *pairMesh) editAndReload(n *meshtest.Node, from, to string) {
	m.t.Helper()
	m.Edit(n.ID+".yaml", from, to)
	n.Reload()
}
