package e2e

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/decision"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/meshtest"
)

// chainApps are for a chain from a through b to c.
var chainApps = []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), meshtest.Offering("c", "leaf")}

// heldChain is a chain whose two agents are both in their calls.
type heldChain struct {
	*meshtest.Mesh
	root, child *meshtest.Call
}

func holdChain(m *meshtest.Mesh) heldChain {
	request := meshtest.RequestTo("b", "work")
	request.UserID = "user-1"
	root := m.Hold(m.Client("a"), request)
	return heldChain{m, root, m.Hold(root.Client, meshtest.RequestTo("c", "leaf"))}
}

// suspendForTest suspends work until the test ends.
func suspendForTest(t *testing.T, m *meshtest.Mesh, what decision.SuspendRequest) {
	what.Reason = "the operator's own words"
	suspended, err := localclient.Post[decision.Suspended](t.Context(), m.Governance.Client, "/v1/suspensions", what)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := meshtest.Send(context.Background(), m.Governance.Client, "DELETE /v1/suspensions/"+suspended.ID, "")
		assert.NoError(t, err)
	})
}

func (c heldChain) awaitAborts() {
	c.AwaitAbort(c.root)
	c.AwaitAbort(c.child)
}

// awaitCancelled waits until both senders know of the end, and returns what the root's caller is told.
func (c heldChain) awaitCancelled() string {
	c.AwaitEnd(c.Client("b"), c.child.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
	return c.AwaitEnd(c.Client("a"), c.root.DelegationID, protocol.StatusFailed, protocol.CodeCancelled).Error.Message
}

// checkStopsAbortChains stops one chain in each way that an operator can.
func checkStopsAbortChains(t *testing.T, m *meshtest.Mesh) {
	for name, what := range map[string]decision.SuspendRequest{
		"the app in the middle": {App: "b"},
		"a capability":          {CapabilityID: "work"},
		"a user":                {UserID: "user-1"},
		"all":                   {All: true},
	} {
		m.Run(t, "suspend "+name, func(t *testing.T, m *meshtest.Mesh) {
			c := holdChain(m)
			suspendForTest(t, m, what)
			c.awaitAborts()
			message := c.awaitCancelled()
			assert.Contains(t, message, "suspended")
			assert.NotContains(t, message, "own words")
		})
	}
	m.Run(t, "cancel one chain", func(t *testing.T, m *meshtest.Mesh) {
		c, other := holdChain(m), holdChain(m)
		cancelAtGovernance(m, c.root.DelegationID)
		c.awaitAborts()
		c.awaitCancelled()
		m.Finish(other.root.Client, other.child, `{"data": 1}`)
		m.Finish(m.Client("a"), other.root, `{"data": 1}`)
	})
}

func TestGovernanceAbortsTheCallsDownAChain(t *testing.T) {
	t.Parallel()
	var watchOfBIsCut atomic.Bool
	intercept := func(_ string, next http.RoundTripper) http.RoundTripper {
		return meshtest.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			isWatchOfB := strings.HasSuffix(r.URL.Path, protocol.PathWatch) && r.Header.Get(signing.HeaderAppID) == "b"
			if err == nil && isWatchOfB && watchOfBIsCut.Load() {
				return nil, errors.Join(errors.New("the watch is cut"), response.Body.Close())
			}
			return response, err
		})
	}
	m := meshtest.Start(t, meshtest.Spec{Apps: chainApps, Identities: true, Intercept: intercept})
	a, b, c := m.Node("a"), m.Node("b"), m.Node("c")

	// This comes first, because the recheck after an earlier suspension could also end its task.
	m.Run(t, "a delegate whose watch is cut hears from the sender", func(t *testing.T, m *meshtest.Mesh) {
		chain := holdChain(m)
		// A VERIFY that came after the suspension would be denied, which would also end the task.
		m.AwaitVerify(chain.root.DelegationID)
		watchOfBIsCut.Store(true)
		defer watchOfBIsCut.Store(false)
		suspendForTest(t, m, decision.SuspendRequest{All: true})
		chain.awaitAborts()
		assert.Equal(t, "a cancelled the delegation", b.Task(chain.root.DelegationID).Error.Message)
	})
	checkStopsAbortChains(t, m)
	m.Run(t, "the sender is dead, and catches up", func(t *testing.T, m *meshtest.Mesh) {
		chain := holdChain(m)
		a.Kill()
		suspendForTest(t, m, decision.SuspendRequest{App: "a"})
		chain.awaitAborts()
		// With b gone, only governance can tell a.
		b.Kill()
		defer b.Start()
		a.Start()
		m.AwaitEnd(a.Client, chain.root.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
	})
	m.Run(t, "a delegate that was down catches up", func(t *testing.T, m *meshtest.Mesh) {
		call := m.Detach(m.Hold(a.Client, meshtest.RequestTo("c", "leaf")))
		a.Kill()
		c.Kill()
		suspendForTest(t, m, decision.SuspendRequest{App: "c"})
		c.Start()
		c.AwaitTask(call.DelegationID, agentapi.TaskEnded)
		meshtest.RequireError(t, call.Progress(t.Context(), agentapi.Progress{}), protocol.CodeTaskEnded, "")
		a.Start()
	})
	m.Run(t, "a sender records an end while the work goes on", func(t *testing.T, m *meshtest.Mesh) {
		call := m.Hold(a.Client, meshtest.RequestTo("c", "leaf"))
		// Until then, governance would postpone the RECORD of work under a grant.
		m.AwaitVerify(call.DelegationID)
		receipt, err := m.GovernanceAs("a").Record(t.Context(), []protocol.Record{{
			DelegationID: call.DelegationID, AppID: "a", Delegate: "c", CapabilityID: "leaf",
			Status: protocol.StatusSuccess,
		}})
		require.NoError(t, err)
		require.Empty(t, receipt.Later)
		require.Empty(t, receipt.Refused)
		suspendForTest(t, m, decision.SuspendRequest{App: "a"})
		m.AwaitAbort(call)
	})
	m.Run(t, "an app is removed", func(t *testing.T, m *meshtest.Mesh) {
		chain := holdChain(m)
		// It is dead, so the messages for it can only be given up.
		b.Kill()
		m.Edit("governance.yaml", "  - {app_id: b,", "# - {app_id: b,")
		m.Governance.Reload()
		m.AwaitAbort(chain.child)
		d := m.AwaitEnd(a.Client, chain.root.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
		assert.Contains(t, d.Error.Message, "removed")
		m.AwaitIdle(a, c)
	})
}

func TestASidecarWithASharedKeyIsStoppedToo(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: chainApps[:2]})
	call := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	m.Node("a").Kill()
	suspendForTest(t, m, decision.SuspendRequest{App: "b"})
	m.AwaitAbort(call)
}
