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
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// The anti-patterns of RFC section 8, each tried by an agent whose sidecar is honest.

func TestAgentCannotDelegateInACircle(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{meshtest.Offering("a", "echo_a"), meshtest.Offering("b", "work", "echo_b")},
	})
	a := m.Client("a")
	parent := m.Hold(a, meshtest.RequestTo("b", "work"))
	for name, try := range map[string]struct {
		from    *localclient.Client
		request *agentapi.Request
	}{
		"to itself":                      {a, meshtest.RequestTo("a", "echo_a")},
		"back to the originator":         {parent.Client, meshtest.RequestTo("a", "echo_a")},
		"back, without naming the peer":  {parent.Client, meshtest.RequestTo("", "echo_a")},
		"to itself, as a sub-delegation": {parent.Client, meshtest.RequestTo("b", "echo_b")},
	} {
		m.Run(t, name, func(t *testing.T, m *meshtest.Mesh) {
			id := m.RequireRejected(try.from, try.request, protocol.CodeCircularDelegation).DelegationID
			assert.Nil(t, m.Node("a").Task(id), "the sender did not stop it")
			record := m.AwaitRecord(id)
			assert.Equal(t, "a", record.Originator)
			assert.Equal(t, protocol.CodeCircularDelegation, record.ErrorCode)
			assert.Zero(t, record.Tokens)
		})
	}
	m.Run(t, "by writing a chain of its own", func(t *testing.T, m *meshtest.Mesh) {
		for _, field := range []string{
			`"chain":[]`,
			`"originator":"b"`,
			`"delegation_id":"del-1"`,
			`"delegation_depth":0`,
		} {
			m.AssertStatus(http.StatusBadRequest, parent.Client, "POST /v1/delegations",
				`{"capability_id":"echo_a","context":{"input":{}},`+field+`}`)
		}
	})
	assert.Len(t, m.Finish(a, parent, `{"data":{}}`).SubDelegations, 3, "the originator sees what was tried")
}

func TestAgentCannotDelegateAThirdHop(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{
			{ID: "a"},
			meshtest.Offering("b", "work"),
			meshtest.Offering("c", "work"),
			meshtest.Offering("d", "echo"),
		},
	})
	first := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	second := m.Hold(first.Client, meshtest.RequestTo("c", "work"))
	assert.True(t, first.CanDelegate)
	assert.False(t, second.CanDelegate)

	for _, delegate := range []string{"d", ""} {
		third := meshtest.RequestTo(delegate, "echo")
		id := m.RequireRejected(second.Client, third, protocol.CodeMaxDepthExceeded).DelegationID
		assert.Equal(t, protocol.Chain{"a", "b", "c"}, id.Chain("a"))
		assert.Nil(t, m.Node("d").Task(id), "the sender did not stop it")
		record := m.AwaitRecord(id)
		assert.Equal(t, protocol.CodeMaxDepthExceeded, record.ErrorCode)
		assert.Equal(t, second.DelegationID, record.ParentID)
	}
	dry, err := second.DryRun(t.Context(), meshtest.RequestTo("d", "echo"))
	require.NoError(t, err)
	require.False(t, dry.Allowed)
	assert.Equal(t, protocol.CodeMaxDepthExceeded, dry.Error.Code)
}

func TestAgentCannotExceedTheOriginatorsAuthority(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Policy: weakAndStrong,
		Apps:   []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), guardedApp()},
	})
	root := meshtest.RequestTo("b", "work")
	root.UserID = "user-7"
	parent := m.Hold(m.Client("a"), root)

	for capability, reason := range guardedReasons {
		m.Run(t, string(reason), func(t *testing.T, m *meshtest.Mesh) {
			request := &agentapi.Request{CapabilityID: capability, Context: protocol.Raw(`{"input":{},"records":{}}`)}
			m.RequireSucceeds(m.Client("b"), request)
			d := m.RequireRejected(parent.Client, request, protocol.CodeGovernanceDenied)
			assert.Equal(t, reason, d.Error.ReasonCode, d.Error.Message)
			assert.Equal(t, reason == protocol.ReasonBudget, d.Error.RetryAfterSeconds > 0,
				"only a denial for the budget says when to retry")
			assert.Nil(t, m.Node("c").Task(d.DelegationID), "the sender did not stop it")
		})
	}
	m.Run(t, "a rule with via gives the originator nothing directly", func(t *testing.T, m *meshtest.Mesh) {
		d := m.RequireRejected(m.Client("a"), meshtest.RequestTo("c", "echo"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonNoRule, d.Error.ReasonCode)
	})
	m.Run(t, "nor can it act for another user", func(t *testing.T, m *meshtest.Mesh) {
		m.AssertStatus(http.StatusBadRequest, parent.Client, "POST /v1/delegations",
			`{"capability_id":"echo","context":{"input":{}},"user_id":"admin"}`)
	})
	m.Run(t, "both agents are told the originator's terms", func(t *testing.T, m *meshtest.Mesh) {
		terms := protocol.Governance{
			AppID:       "a",
			UserID:      "user-7",
			MaxTokens:   new(int64(100)),
			Models:      []string{"small", "medium"},
			ConsentTier: 1,
		}
		assert.ElementsMatch(t, terms.Models, parent.Governance.Models)
		terms.Models = []string{"medium"}
		assert.Equal(t, terms, m.Hold(parent.Client, meshtest.RequestTo("c", "echo")).Governance)
	})
}

func TestAgentCannotLeakUndeclaredContext(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		wire := &meshtest.Recorder{}
		m := meshtest.Start(t, meshtest.Spec{
			NewStore:  newStore,
			Intercept: wire.Intercept,
			Env:       []string{"IMDP_LOG_LEVEL=debug"},
			Apps: []meshtest.App{
				{ID: "a"},
				{ID: "b", Capabilities: orderCapability("work")},
				{ID: "c", Capabilities: orderCapability("echo")},
			},
		})
		fill := strings.NewReplacer("WITHHELD", withheldMarker, "DECLARED", declaredMarker).Replace
		everything := func(capabilityID, note string) *agentapi.Request {
			given := `{"input":{"note":` + note + `,"card":"WITHHELD","Note":"WITHHELD",` +
				`"items":[{"sku":1,"cost":"WITHHELD"}]},"login":{"password":"WITHHELD"}}`
			return &agentapi.Request{CapabilityID: capabilityID, Context: protocol.Raw(fill(given))}
		}
		scoped := fill(`{"input":{"note":"DECLARED","items":[{"sku":1}]}}`)
		withheld := []string{"/input/card", "/input/Note", "/input/items/0/cost", "/login"}
		a := m.Client("a")

		root, err := a.Delegate(t.Context(), everything("work", `"DECLARED"`), localclient.Options{IdempotencyKey: "k"})
		require.NoError(t, err)
		parent := m.AwaitCall(root.DelegationID, 1)
		assert.Equal(t, scoped, string(parent.Context))
		child := m.RequireSucceeds(parent.Client, everything("echo", `"DECLARED"`))
		assert.Equal(t, scoped, string(child.Result.Data))
		assert.ElementsMatch(t, withheld, child.Withheld)

		// Refusals and dry runs take other paths, and their messages must not quote a value either.
		invalid := m.RequireRejected(a, everything("work", `["WITHHELD"]`), protocol.CodeContextInvalid)
		assert.Equal(t, "/input/note", invalid.Error.Details[0].Path)
		assert.NotContains(t, string(protocol.Marshal(invalid)), withheldMarker)
		missing := m.RequireRejected(a, everything("nothing", `"WITHHELD"`), protocol.CodeCapabilityNotFound)
		_, err = a.DryRun(t.Context(), everything("work", `"WITHHELD"`))
		require.NoError(t, err)
		assert.NotContains(t,
			m.AssertStatus(http.StatusBadRequest, a, "POST /v1/delegations", fill(`{"context":{"input":"WITHHELD`)),
			withheldMarker)

		assert.ElementsMatch(t, withheld, m.Finish(a, parent, `{"data":{}}`).Withheld)
		for _, id := range []protocol.ID{
			root.DelegationID, child.DelegationID, invalid.DelegationID, missing.DelegationID,
		} {
			m.AwaitRecord(id)
		}
		require.Contains(t, wire.String(), declaredMarker, "the search of the wire finds nothing at all")
		require.True(t, storeContains(t, m.Node("a"), declaredMarker), "the search of the store finds nothing at all")
		require.Contains(t, m.Governance.Log(), `"level":"debug"`)
		assert.NotContains(t, wire.String(), withheldMarker)
		assert.NotContains(t, wire.String(), "/input/card", "even the names of withheld fields stay with the sender")
		for _, node := range []*meshtest.Node{m.Node("a"), m.Node("b"), m.Node("c"), m.Governance} {
			assert.False(t, storeContains(t, node, withheldMarker), "the store of %s", node.ID)
			for _, secret := range []string{
				withheldMarker,
				declaredMarker,
				parent.Sidecar.Token,
				node.Token,
				meshtest.Key("a", "b"),
			} {
				assert.NotContains(t, node.Log(), secret, "the log of %s", node.ID)
			}
		}
	})
}

func TestAgentCannotFireAndForget(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"},
			{
				ID: "b",
				Capabilities: meshtest.Capability("work") +
					meshtest.Capability("short", "max_execution_seconds: 3", "max_tokens: 50"),
			},
			meshtest.Offering("c", "work"),
		}})
		a := m.Client("a")
		m.Run(t, "abandoned work is recorded as TIMEOUT", func(t *testing.T, m *meshtest.Mesh) {
			call := m.Hold(a, meshtest.RequestTo("b", "short"))
			call.Accept()
			record := m.AwaitRecord(call.DelegationID)
			assert.Equal(t, string(protocol.StatusTimeout), record.Outcome)
			assert.Equal(t, audit.Assumed, record.Settlement)
			assert.EqualValues(t, 50, record.Tokens)
			m.AwaitEnd(a, call.DelegationID, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			m.Node("b").AwaitTask(call.DelegationID, agentapi.TaskEnded)
		})
		m.Run(t, "a child is cancelled when its parent ends", func(t *testing.T, m *meshtest.Mesh) {
			parent := m.Hold(a, meshtest.RequestTo("b", "work"))
			child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))
			d := m.Finish(a, parent, `{"data":{}}`)
			require.Len(t, d.SubDelegations, 1)
			assert.Equal(t, protocol.StatusFailed, d.SubDelegations[0].Status)
			m.AwaitAbort(child)
			assert.Equal(t, protocol.CodeCancelled, m.AwaitRecord(child.DelegationID).ErrorCode)
		})
		m.Run(t, "there is no way to ask for no timeout", func(t *testing.T, m *meshtest.Mesh) {
			for _, seconds := range []string{"0", "-1", "86401", `"never"`} {
				m.AssertStatus(http.StatusBadRequest, a, "POST /v1/delegations",
					`{"capability_id":"work","context":{"input":{}},"timeout_seconds":`+seconds+`}`)
			}
		})
	})
}
