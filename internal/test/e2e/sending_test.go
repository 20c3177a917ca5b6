package e2e

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// senderMesh has the sidecar a, and two peers that the test plays.
type senderMesh struct {
	*meshtest.Mesh
	a    *meshtest.Node
	p, q *testpeer.Peer
}

// startSenderMesh starts the mesh. NewStore is as in meshtest.Spec.
func startSenderMesh(t *testing.T, newStore func() string) *senderMesh {
	m := &senderMesh{p: testpeer.New(t, "p", "work", "shared"), q: testpeer.New(t, "q", "shared")}
	a := meshtest.App{ID: "a", Config: "limits: {bytes_in_flight: 16MiB}"}
	m.Mesh = meshtest.Start(t, meshtest.Spec{
		Apps:         []meshtest.App{a, m.p.App(), m.q.App()},
		NewStore:     newStore,
		FaultProxies: true,
	})
	m.a = m.Node("a")
	return m
}

// The originator's own tests cover these rules in detail. This one shows that they hold through real processes.
func TestTheSendingSide(t *testing.T) {
	t.Parallel()
	m := startSenderMesh(t, nil)
	t.Run("a cancel during the REQUEST stops the DELEGATE", func(t *testing.T) { m.cancelDuringRequest(t, m.a) })
	t.Run("a 413 ends the delegation", m.tooLarge)
	t.Run("the caller learns why it waits", m.waitingReason)
	t.Run("a failing candidate is ranked last", m.failingCandidate)
	t.Run("a page is bounded in bytes", m.boundedPage)
	t.Run("stalled readers are dropped", m.stalledReaders)
}

// finish delegates a capability, and lets the chosen peer post the result that answer makes from the DELEGATE.
func (m *senderMesh) finish(
	t *testing.T,
	capabilityID string,
	answer func(testpeer.Object) testpeer.Object,
) protocol.ID {
	d := m.a.Ask(capabilityID, `1`)
	peer := map[string]*testpeer.Peer{"p": m.p, "q": m.q}[d.Delegate].In(t)
	delegate := peer.Await(testpeer.Delegate, string(d.DelegationID)).JSON()
	require.Equal(t, http.StatusOK, peer.Post(m.a, testpeer.Result, answer(delegate)).Status)
	return d.DelegationID
}

func failWith(cause testpeer.Object) func(testpeer.Object) testpeer.Object {
	return func(delegate testpeer.Object) testpeer.Object {
		return testpeer.Failure(delegate.ID(), "FAILED", "").With("error", cause)
	}
}

// cancelDuringRequest delegates at a, and cancels at the given replica of a while governance has yet to answer.
func (m *senderMesh) cancelDuringRequest(t *testing.T, replica *meshtest.Node) {
	var asked atomic.Bool
	cancelled := make(chan struct{})
	m.Proxies[protocol.GovernanceID].SetPlan(func(path string) faultproxy.Fault {
		if path == protocol.PathRequest && !asked.Swap(true) {
			<-cancelled
		}
		return faultproxy.Fault{}
	})
	id := m.a.Ask("work", `1`).DelegationID
	meshtest.Eventually(t, "the REQUEST is on its way", asked.Load)
	_, err := replica.Cancel(t.Context(), id)
	close(cancelled)
	require.NoError(t, err)

	meshtest.Eventually(t, "governance has answered", m.Proxies[protocol.GovernanceID].Idle)
	m.finish(t, "work", func(delegate testpeer.Object) testpeer.Object { return testpeer.Success(delegate, `1`) })
	assert.Empty(t, m.p.Received(testpeer.Delegate, string(id)))
}

// askWhileRefused delegates while p answers each DELEGATE with the reply.
func (m *senderMesh) askWhileRefused(t *testing.T, reply testpeer.Reply) *agentapi.Delegation {
	m.p.Always(testpeer.Delegate, reply)
	defer m.p.Always(testpeer.Delegate, testpeer.Reply{Status: http.StatusAccepted})
	request := meshtest.Request("work", `1`)
	request.TimeoutSeconds = new(20)
	d := m.In(t).Begin(m.a.Client, request)
	m.p.Await(testpeer.Delegate, string(d.DelegationID))
	meshtest.Eventually(t, "the answer is stored", func() bool {
		d = m.In(t).Delegation(m.a.Client, d.DelegationID)
		return d.Status.Ended() || d.WaitingReason != ""
	})
	return d
}

func (m *senderMesh) tooLarge(t *testing.T) {
	d := m.askWhileRefused(t, testpeer.Reply{Status: http.StatusRequestEntityTooLarge, Unsigned: true})
	require.Equal(t, protocol.CodeLimitExceeded, d.Error.Code)
	assert.Regexp(t, `\bp\b`, d.Error.Message)
	m.p.Await(testpeer.Cancel, string(d.DelegationID))
}

func (m *senderMesh) waitingReason(t *testing.T) {
	problem := testpeer.Object{"code": "GOVERNANCE_UNAVAILABLE", "detail": "governance answered p with 401"}
	d := m.askWhileRefused(t, testpeer.Reply{Status: http.StatusServiceUnavailable, Body: problem})
	require.Contains(t, d.WaitingReason, "governance answered p with 401")
	_, err := m.a.Cancel(t.Context(), d.DelegationID)
	require.NoError(t, err)
	m.p.Await(testpeer.Cancel, string(d.DelegationID))
}

func (m *senderMesh) failingCandidate(t *testing.T) {
	m.a.AwaitManifests()
	busy := failWith(testpeer.Object{"code": "BUSY", "retryable": true})
	first := m.a.Await(m.finish(t, "shared", busy))
	second := m.a.Await(m.finish(t, "shared", busy))
	assert.NotEqual(t, first.Delegate, second.Delegate)
}

func (m *senderMesh) boundedPage(t *testing.T) {
	long := strings.Repeat("x", 1000)
	details := slices.Repeat([]testpeer.Object{{"path": long, "message": long}}, 100)
	for range 7 {
		m.finish(t, "work", failWith(testpeer.Object{"code": "LARGE", "details": details}))
	}
	page, err := localclient.Get[agentapi.DelegationPage](t.Context(), m.a.Client, "/v1/delegations?limit=1000")
	require.NoError(t, err)
	assert.Less(t, len(page.Delegations), 7)
	assert.NotEmpty(t, page.NextCursor)
}

func (m *senderMesh) stalledReaders(t *testing.T) {
	// This is more than the sockets can buffer, and the budget has room to load one such result at a time.
	data := textOfSize(6 << 20)
	id := m.finish(t, "work", func(delegate testpeer.Object) testpeer.Object {
		return testpeer.Success(delegate, data)
	})
	address := strings.TrimPrefix(m.a.Client.URL, "http://")
	for _, path := range []string{"", "/events"} {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET /v1/delegations/%s%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n",
			id, path, address, m.a.Token)
		_, err = conn.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	assert.Len(t, m.a.Await(id).Result.Data, len(data))
	m.a.AwaitMetric(`limit="limits.bytes_in_flight"} 2`)
}
