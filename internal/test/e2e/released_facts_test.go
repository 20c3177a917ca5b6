//go:build integration

package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// meshWithFacts has a new sidecar whose refund has facts, and a released one whose refund has none.
func meshWithFacts(t *testing.T, policy string) *meshtest.Mesh {
	old := meshtest.Offering("old", "refund")
	old.Labels = "{team: payments}"
	m := meshtest.New(t, meshtest.Spec{Policy: policy, Apps: []meshtest.App{old, refundApp("new")}})
	m.Node("old").Binary = meshtest.Released(t)
	return m
}

func TestAReleasedSidecarIsRefusedOnlyWhereFactsMatter(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"old": "new", "new": "old"} {
		t.Run(from+" to "+to, func(t *testing.T) {
			t.Parallel()
			judged := meshWithFacts(t, refundPolicy)
			judged.Start()
			denied := judged.RequireRejected(judged.Client(from), refundOf(to, "9000"), protocol.CodeGovernanceDenied)
			assert.Contains(t, denied.Error.Message, "must be upgraded")

			m := meshWithFacts(t, "")
			m.Start()
			m.Finish(m.Client(from), m.Hold(m.Client(from), refundOf(to, "9000")), `{"data": 1}`)
		})
	}
}

func TestFactsDoNotDisturbAReleasedGovernance(t *testing.T) {
	t.Parallel()
	b := refundApp("b")
	b.Labels = ""
	m := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, b}})
	m.Governance.Binary = meshtest.Released(t)
	m.Start()
	m.Finish(m.Client("a"), m.Hold(m.Client("a"), refundOf("b", "1")), `{"data": 1}`)
}

func TestAReleasedReplicaDecidesNothingOnceThePolicyHasConditions(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{p.App(), {ID: "b"}},
		NewStore: postgresStores(t),
	})
	old, upgraded := m.Governance, m.Governance.Replica()
	old.Binary = meshtest.Released(t)
	old.Start()
	m.Edit("policy.yaml", "originators:", "deny: [{when: depth == 1}]\noriginators:")
	upgraded.Start()

	answer := p.Post(old, testpeer.Request, testpeer.RequestFor(p.NewDelegate("b", "work", `{}`)))
	assert.Equal(t, http.StatusServiceUnavailable, answer.Status, "%s", answer)
}
