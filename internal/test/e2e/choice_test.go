package e2e

import (
	"context"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestSidecarChoosesAmongCandidates(t *testing.T) {
	t.Parallel()
	b := stageApp("b", "work", "echo", "echo_ruled", "echo_banned")
	b.Capabilities += strings.Replace(meshtest.Capability("echo_input"), "}]", "}, {context_type: extra}]", 1)
	s := startStage(t, meshtest.Spec{
		Apps: []meshtest.App{
			stageApp("a", "echo"),
			b,
			stageApp("c", "work", "echo", "echo_ruled", "echo_banned", "echo_input"),
		},
		Policy: `
originators:
  - app_id: a
    may_delegate:
      - {to: "*", capabilities: [work, echo, echo_input], context_types: ["*"]}
      - {to: c, capabilities: [echo_ruled], context_types: [input]}
`,
	})
	a := s.app("a")
	for _, app := range []string{"a", "b"} {
		meshtest.Eventually(t, "all manifests are known", func() bool {
			return len(stageRead[agentapi.Capabilities](s, s.app(app), "/v1/capabilities").Unavailable) == 0
		})
	}
	s.run("one whose required inputs it has", func(t *testing.T, s *stage) {
		assert.Equal(t, "c", s.succeeds(a, s.job("", "echo_input")).Delegate)
	})
	s.run("the first that a dry run allows", func(t *testing.T, s *stage) {
		assert.Equal(t, "c", s.succeeds(a, s.job("", "echo_ruled")).Delegate)
		assert.Zero(t, s.usage("").Total.Denied)
		denied := s.refused(a, s.job("", "echo_banned"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonNoRule, denied.Error.ReasonCode)
	})
	s.run("one that is not in the chain", func(t *testing.T, s *stage) {
		parent := s.hand(a, s.job("b", "work"))
		assert.Equal(t, "c", s.succeeds(parent.Client, s.job("", "echo")).Delegate)
		s.finish(a, parent, `{"data":{}}`)
	})
	s.run("the least busy", func(t *testing.T, s *stage) {
		s.hand(a, s.job("c", "work"))
		s.hand(a, s.job("c", "work"))
		open := map[string]int{"c": 2}
		for range 4 {
			open[s.begin(a, s.job("", "work")).Delegate]++
			assert.LessOrEqual(t, open["b"], 3)
		}
		assert.Equal(t, map[string]int{"b": 3, "c": 3}, open)
	})
	s.run("a healthy one, however busy", func(t *testing.T, s *stage) {
		for range 3 {
			s.hand(a, s.job("c", "work"))
		}
		s.Node("b").Kill()
		stuck := s.begin(a, s.job("b", "echo"))
		meshtest.Eventually(t, "b is known to be down", func() bool {
			return !*stageRead[agentapi.Peers](s, a, "/v1/peers").Peers[0].Reachable
		})
		assert.Equal(t, "c", s.succeeds(a, s.job("", "echo")).Delegate)
		assert.Equal(t, "b", s.get(a, stuck.DelegationID).Delegate, "a delegate is chosen once")
	})
}

func TestHangingPeerDoesNotDelayTheChoice(t *testing.T) {
	t.Parallel()
	var gaveUp atomic.Bool
	wire := &stageWire{t: t, before: func(ctx context.Context, appID, _ string) {
		if appID == "b" {
			<-ctx.Done()
			gaveUp.Store(true)
		}
	}}
	s := startStage(
		t,
		meshtest.Spec{
			Front: wire.front,
			Apps:  []meshtest.App{stageApp("a"), stageApp("b", "echo"), stageApp("c", "echo")},
		},
	)
	d := s.begin(s.app("a"), s.job("", "echo"))
	assert.False(t, gaveUp.Load(), "the choice waited until the query of b timed out")
	assert.Equal(t, "c", d.Delegate)
	s.ends(s.app("a"), d.DelegationID, protocol.StatusSuccess, "")
}

func TestSlowPeerIsAwaitedWhenTheOnlyOtherIsInTheChain(t *testing.T) {
	t.Parallel()
	wire := &stageWire{t: t, before: func(ctx context.Context, appID, path string) {
		if appID == "c" && path == protocol.PathCapabilities {
			async.Sleep(ctx, 700*time.Millisecond)
		}
	}}
	s := startStage(
		t,
		meshtest.Spec{
			Front: wire.front,
			Apps:  []meshtest.App{stageApp("a", "echo"), stageApp("b", "work"), stageApp("c", "echo")},
		},
	)
	parent := s.hand(s.app("a"), s.job("b", "work"))
	assert.Equal(t, "c", s.succeeds(parent.Client, s.job("", "echo")).Delegate)
}

func TestManifestsAreCachedRefetchedAndKept(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		wire := &stageWire{t: t}
		s := startStage(
			t,
			meshtest.Spec{
				NewStore: newStore,
				Front:    wire.front,
				Apps:     []meshtest.App{stageApp("a"), stageApp("b", "echo")},
			},
		)
		a, b := s.app("a"), s.Node("b")
		revise := func(from, to string) {
			s.Edit("b.manifest.yaml", from, to)
			b.Signal(syscall.SIGTERM)
			b.Wait()
			b.Start()
		}
		for range 3 {
			s.succeeds(a, s.job("", "echo"))
		}
		assert.Equal(t, 1, strings.Count(wire.String(), "GET "+protocol.PathCapabilities))
		assert.NotContains(t, wire.String(), `"run"`, "a peer is not told where the agent is")

		// A miss asks again at once.
		revise("capability_id: echo", "capability_id: echo2")
		order := meshtest.Request("echo2", `{"note":"n","card":1}`)
		assert.Empty(t, s.succeeds(a, order).Withheld)

		// So does a refusal that an old manifest explains.
		revise(`context_type: input,`, `context_type: input, schema: {type: object, required: [note]},`)
		s.refused(a, order, protocol.CodeContextNotAllowed)
		assert.Equal(t, []string{"/input/card"}, s.succeeds(a, order).Withheld)

		b.Kill()
		before := s.begin(a, order)
		s.refused(a, s.job("", "nothing"), protocol.CodeCapabilityNotFound)
		s.Node("a").Kill()
		s.Node("a").Start()
		after := s.begin(a, order)
		require.Equal(t, protocol.StatusPending, after.Status, "%v", after.Error)
		assert.Equal(t, []string{"/input/card"}, after.Withheld)
		b.Start()
		s.ends(a, before.DelegationID, protocol.StatusSuccess, "")
		s.ends(a, after.DelegationID, protocol.StatusSuccess, "")
	})
}
