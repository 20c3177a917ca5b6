package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestSidecarChoosesAmongCandidates(t *testing.T) {
	t.Parallel()
	b := meshtest.Offering("b", "work", "echo", "echo_ruled", "echo_banned")
	b.Capabilities += strings.Replace(meshtest.Capability("echo_input"), "}]", "}, {context_type: extra}]", 1)
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{
			meshtest.Offering("a", "echo"),
			b,
			meshtest.Offering("c", "work", "echo", "echo_ruled", "echo_banned", "echo_input"),
		},
		Policy: `
originators:
  - app_id: a
    may_delegate:
      - {to: "*", capabilities: [work, echo, echo_input], context_types: ["*"]}
      - {to: c, capabilities: [echo_ruled], context_types: [input]}
`,
	})
	a := m.Client("a")
	m.Node("a").AwaitManifests()
	m.Node("b").AwaitManifests()
	m.Run(t, "one whose required inputs it has", func(t *testing.T, m *meshtest.Mesh) {
		assert.Equal(t, "c", m.RequireSucceeds(a, meshtest.RequestTo("", "echo_input")).Delegate)
	})
	m.Run(t, "the first that a dry run allows", func(t *testing.T, m *meshtest.Mesh) {
		assert.Equal(t, "c", m.RequireSucceeds(a, meshtest.RequestTo("", "echo_ruled")).Delegate)
		assert.Zero(t, usage(m, "").Total.Denied)
		denied := m.RequireRejected(a, meshtest.RequestTo("", "echo_banned"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonNoRule, denied.Error.ReasonCode)
	})
	m.Run(t, "one that is not in the chain", func(t *testing.T, m *meshtest.Mesh) {
		parent := m.Hold(a, meshtest.RequestTo("b", "work"))
		assert.Equal(t, "c", m.RequireSucceeds(parent.Client, meshtest.RequestTo("", "echo")).Delegate)
		m.Finish(a, parent, `{"data":{}}`)
	})
	m.Run(t, "the least busy", func(t *testing.T, m *meshtest.Mesh) {
		m.Hold(a, meshtest.RequestTo("c", "work"))
		m.Hold(a, meshtest.RequestTo("c", "work"))
		open := map[string]int{"c": 2}
		for range 4 {
			open[m.Begin(a, meshtest.RequestTo("", "work")).Delegate]++
			assert.LessOrEqual(t, open["b"], 3)
		}
		assert.Equal(t, map[string]int{"b": 3, "c": 3}, open)
	})
	m.Run(t, "a healthy one, however busy", func(t *testing.T, m *meshtest.Mesh) {
		for range 3 {
			m.Hold(a, meshtest.RequestTo("c", "work"))
		}
		m.Node("b").Kill()
		stuck := m.Begin(a, meshtest.RequestTo("b", "echo"))
		meshtest.Eventually(t, "b is known to be down", func() bool {
			return !*m.Node("a").Peers().Peers[0].Reachable
		})
		assert.Equal(t, "c", m.RequireSucceeds(a, meshtest.RequestTo("", "echo")).Delegate)
		assert.Equal(t, "b", m.Delegation(a, stuck.DelegationID).Delegate, "a delegate is chosen once")
	})
}

func TestHangingPeerDoesNotDelayTheChoice(t *testing.T) {
	t.Parallel()
	var gaveUp atomic.Bool
	hangAtB := func(appID string, next http.RoundTripper) http.RoundTripper {
		if appID != "b" {
			return next
		}
		return meshtest.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
			<-r.Context().Done()
			gaveUp.Store(true)
			return nil, r.Context().Err()
		})
	}
	m := meshtest.Start(t, meshtest.Spec{
		Intercept: hangAtB,
		Apps:      []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo"), meshtest.Offering("c", "echo")},
	})
	d := m.Begin(m.Client("a"), meshtest.RequestTo("", "echo"))
	assert.False(t, gaveUp.Load(), "the choice waited until the query of b timed out")
	assert.Equal(t, "c", d.Delegate)
	m.AwaitEnd(m.Client("a"), d.DelegationID, protocol.StatusSuccess, "")
}

func TestManifestsAreCachedRefetchedAndKept(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		wire := &meshtest.Recorder{}
		m := meshtest.Start(t, meshtest.Spec{
			NewStore:  newStore,
			Intercept: wire.Intercept,
			Apps:      []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo")},
		})
		a, b := m.Client("a"), m.Node("b")
		revise := func(from, to string) {
			m.Edit("b.manifest.yaml", from, to)
			b.Stop()
			b.Start()
		}
		for range 3 {
			m.RequireSucceeds(a, meshtest.RequestTo("", "echo"))
		}
		assert.Equal(t, 1, strings.Count(wire.String(), "GET "+protocol.PathCapabilities))
		assert.NotContains(t, wire.String(), `"run"`, "a peer is not told where the agent is")

		// An unknown capability makes a fetch the manifest again.
		revise("capability_id: echo", "capability_id: echo2")
		order := meshtest.Request("echo2", `{"note":"n","card":1}`)
		assert.Empty(t, m.RequireSucceeds(a, order).Withheld)

		// So does a refusal that an outdated manifest could have caused.
		revise(`context_type: input,`, `context_type: input, schema: {type: object, required: [note]},`)
		m.RequireRejected(a, order, protocol.CodeContextNotAllowed)
		assert.Equal(t, []string{"/input/card"}, m.RequireSucceeds(a, order).Withheld)

		b.Kill()
		before := m.Begin(a, order)
		m.RequireRejected(a, meshtest.RequestTo("", "nothing"), protocol.CodeCapabilityNotFound)
		m.Node("a").Restart()
		after := m.Begin(a, order)
		require.Equal(t, protocol.StatusPending, after.Status, "%v", after.Error)
		assert.Equal(t, []string{"/input/card"}, after.Withheld)
		b.Start()
		m.AwaitEnd(a, before.DelegationID, protocol.StatusSuccess, "")
		m.AwaitEnd(a, after.DelegationID, protocol.StatusSuccess, "")
	})
}
