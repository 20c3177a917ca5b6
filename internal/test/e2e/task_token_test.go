package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestTaskTokenReachesOnlyItsOwnTask(t *testing.T) {
	onEachStoreWithTwoHops(t, func(t *testing.T, m *meshtest.Mesh, a *localclient.Client) {
		m.Run(t, "while it runs", func(t *testing.T, m *meshtest.Mesh) {
			mine, other := m.Hold(a, meshtest.RequestTo("b", "work")), m.Hold(a, meshtest.RequestTo("b", "work"))
			child := m.Hold(mine.Client, meshtest.RequestTo("c", "work"))
			unknown := m.AssertStatus(http.StatusNotFound, mine.Client, "GET /v1/delegations/del-unknown", "")
			for _, foreign := range []*meshtest.Call{
				m.Hold(other.Client, meshtest.RequestTo("c", "work")),
				m.Hold(m.Client("b"), meshtest.RequestTo("c", "work")),
			} {
				path := "/v1/delegations/" + string(foreign.DelegationID)
				assert.Equal(t, unknown, m.AssertStatus(http.StatusNotFound, mine.Client, "GET "+path+"?wait=1", ""))
				m.AssertStatus(http.StatusNotFound, mine.Client, "GET "+path+"/events", "")
				m.AssertStatus(http.StatusNotFound, mine.Client, "POST "+path+"/cancel", "")
				assert.False(t, m.Delegation(m.Client("b"), foreign.DelegationID).Status.Ended())
			}
			listed := meshtest.Read[agentapi.DelegationPage](m, mine.Client, "/v1/delegations").Delegations
			require.Len(t, listed, 1)
			assert.Equal(t, child.DelegationID, listed[0].DelegationID)
			assert.NotEmpty(t, meshtest.Read[agentapi.Capabilities](m, mine.Client, "/v1/capabilities").Capabilities)
			m.AssertStatus(http.StatusForbidden, mine.Client, "GET /v1/tasks", "")
			m.AssertStatus(http.StatusForbidden, mine.Client, "GET /v1/peers", "")
			m.AssertStatus(http.StatusUnauthorized, mine.Client, "GET /metrics", "")
			m.AssertStatus(http.StatusUnauthorized, m.ClientAt(a.URL, mine.Token), "GET /v1/delegations", "")

			claim, _, _ := strings.Cut(other.Token, ".")
			_, seal, _ := strings.Cut(mine.Token, ".")
			m.AssertStatus(http.StatusUnauthorized, m.ClientAt(mine.URL, claim+"."+seal), "GET /v1/delegations", "")
			m.AssertStatus(http.StatusForbidden, m.Client("b"), "POST /v1/task/result", `{"data":{}}`)
		})
		m.Run(t, "after the agent has answered", func(t *testing.T, m *meshtest.Mesh) {
			call := m.Hold(a, meshtest.RequestTo("b", "work"))
			m.Finish(a, call, `{"data":{}}`)
			assertTokenIsSpent(t, m, call)
		})
		m.Run(t, "after a cancel, one result settles its usage", func(t *testing.T, m *meshtest.Mesh) {
			request := meshtest.RequestTo("b", "work")
			request.UserID = "late"
			call := m.Hold(a, request)
			id := call.DelegationID
			m.AwaitVerify(id)
			_, err := a.Cancel(t.Context(), id)
			require.NoError(t, err)
			m.AwaitAbort(call)
			assert.Equal(t, audit.Assumed, m.AwaitRecord(id).Settlement)
			assert.EqualValues(t, 500, usage(m, "user_id=late").Total.Assumed)

			receipt, err := call.Result(t.Context(),
				&agentapi.Answer{Data: protocol.Raw(`{}`), Tokens: &protocol.Tokens{Total: 42}})
			require.NoError(t, err)
			assert.True(t, receipt.Late)
			assertTokenIsSpent(t, m, call)
			meshtest.Eventually(t, "the late tokens are charged", func() bool {
				return usage(m, "user_id=late").Total.Reported == 42
			})
			assert.Zero(t, usage(m, "user_id=late").Total.Assumed)
			d := m.AwaitEnd(a, id, protocol.StatusFailed, protocol.CodeCancelled)
			assert.Nil(t, d.Result)
			require.NotNil(t, d.LateResult)
			assert.EqualValues(t, 42, d.LateResult.Tokens.Total)
		})
		m.Run(t, "after another attempt has begun", func(t *testing.T, m *meshtest.Mesh) {
			stale := m.Hold(a, meshtest.RequestTo("b", "again"))
			stale.Disconnect()
			current := m.AwaitCall(stale.DelegationID, 2)
			assert.Equal(t, 2, current.Attempt)
			assertTokenIsSpent(t, m, stale)
			assert.Equal(t, `"second"`, string(m.Finish(a, current, `{"data":"second"}`).Result.Data))
		})
	})
}

func assertTokenIsSpent(t *testing.T, m *meshtest.Mesh, c *meshtest.Call) {
	t.Helper()
	m.AssertStatus(http.StatusGone, c.Client, "POST /v1/delegations", `{"capability_id":"echo","context":{"input":{}}}`)
	m.AssertStatus(http.StatusGone, c.Client, "GET /v1/delegations", "")
	m.AssertStatus(http.StatusGone, c.Client, "GET /v1/capabilities", "")
	m.AssertStatus(http.StatusGone, c.Client, "POST /v1/task/progress", `{}`)
	m.AssertStatus(http.StatusGone, c.Client, "POST /v1/task/result", `{"data":"stale","tokens":{"total_tokens":1}}`)
}

func TestSidecarWithoutLocalTokenLetsNobodyStartAChain(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), meshtest.Offering("c", "echo")},
	})
	b := m.Node("b")
	b.Kill()
	m.Edit("b.yaml", "  token: file:keys/b.token\n", "")
	b.Start()
	for _, token := range []string{"", b.Token} {
		m.AssertStatus(http.StatusUnauthorized, b.WithToken(token), "POST /v1/delegations", `{"capability_id":"echo"}`)
	}
	parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	assert.Equal(t, "a", m.RequireSucceeds(parent.Client, meshtest.RequestTo("c", "echo")).Originator)
}
