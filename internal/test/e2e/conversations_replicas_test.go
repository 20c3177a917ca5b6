//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/meshtest"
)

func TestAnswersRaceThroughReplicas(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "pay")},
		NewStore: postgresStores(t),
	})
	a, replica := m.Node("a"), m.Node("a").Replica()
	replica.Start()
	asked := awaitQuestion(m, a.Client, m.Hold(a.Client, meshtest.RequestTo("b", "pay")), `1`)
	m.Finish(replica.Client, raceAnswers(t, m, asked.DelegationID, a, replica), `{"data": "paid"}`)
	assert.Len(t, m.Calls(""), 2)
}
