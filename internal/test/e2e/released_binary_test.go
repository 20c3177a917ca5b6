//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestTheReleasedBinaryAndThisOneDelegateToEachOther(t *testing.T) {
	t.Parallel()
	released := meshtest.Released(t)
	for name, prepare := range map[string]func(*meshtest.Mesh){
		"the released governance": func(m *meshtest.Mesh) { m.Governance.Binary = released },
		"this governance":         func(*meshtest.Mesh) {},
		"this governance, with an identity for the new sidecar": func(m *meshtest.Mesh) {
			for _, id := range []string{protocol.GovernanceID, "new"} {
				m.ChangeKeys(id, func(k *meshtest.Keys) {
					k.Identity = []int{1}
					k.Listed = []int{1}
				})
			}
		},
	} {
		t.Run("under "+name, func(t *testing.T) {
			t.Parallel()
			m := meshtest.New(t, meshtest.Spec{
				Apps: []meshtest.App{{ID: "first"}, meshtest.Offering("old", "work"), meshtest.Offering("new", "work")},
			})
			m.Node("old").Binary = released
			prepare(m)
			m.Start()
			for from, to := range map[string]string{"old": "new", "new": "old"} {
				sender := m.Client(from)
				done := m.Finish(sender, m.Hold(sender, meshtest.RequestTo(to, "work")), `{"data": "from `+to+`"}`)
				assert.JSONEq(t, `"from `+to+`"`, meshtest.RequireData(t, done))
				m.AwaitRecord(done.DelegationID)
			}
			// The end of a task makes its children's CANCELs due at once, and the released binary takes none in a batch.
			parent := m.Hold(m.Client("first"), meshtest.RequestTo("new", "work"))
			var children []*meshtest.Call
			for range 8 {
				children = append(children, m.Hold(parent.Client, meshtest.RequestTo("old", "work")))
			}
			m.Finish(m.Client("first"), parent, `{"data": 1}`)
			for _, child := range children {
				m.AwaitAbort(child)
			}
			for _, id := range []string{"old", "new", protocol.GovernanceID} {
				assert.NotContains(t, m.Node(id).Log(), "authentication failed")
			}
		})
	}
}
