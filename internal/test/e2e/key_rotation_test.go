package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/test/kit/meshtest"
)

func TestKeysRotateUnderLoadWithoutAFailure(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	m.askWithin(3600, "work")
	throughout := m.NextCall()
	awaitMore, stop := m.keepBusy(4)
	for _, other := range []*meshtest.Node{m.b, m.Governance} {
		file, pair := "keys/a--"+other.ID, []*meshtest.Node{m.a, other}
		m.Write(file+".next", strings.ToUpper(meshtest.Key("a", other.ID)))
		old, next := `"file:`+file+`"`, `"file:`+file+`.next"`
		step := func(from, to string) {
			for _, n := range pair {
				m.editAndReload(n, "["+from+"]", "["+to+"]")
				awaitMore()
			}
		}
		step(old, old+", "+next)
		keys := keysOf(m.a, other.ID)
		require.Len(t, keys, 2)
		assert.True(t, keys[0].Signs && !keys[0].LastSent.IsZero())
		assert.Zero(t, keys[1].LastSent)
		assert.Zero(t, keys[1].LastReceived)

		step(old+", "+next, next+", "+old)
		// The old key can be removed once its times stop changing, while those of the new key advance.
		meshtest.Eventually(t, "the old key is out of use", func() bool {
			before := keysOf(m.a, other.ID)
			awaitMore()
			keys = keysOf(m.a, other.ID)
			return keys[1] == before[1] && keys[0].LastSent.After(before[0].LastSent)
		})
		assert.False(t, keys[1].Signs)
		assert.True(t, other == m.b || keys[0].LastReceived.IsZero(), "only a peer sends requests")

		step(next+", "+old, next)
		assert.True(t, slices.EqualFunc(keys[:1], keysOf(m.a, other.ID), func(a, b agentapi.PeerKey) bool {
			return a.Fingerprint == b.Fingerprint
		}))
	}
	stop()
	throughout.Succeed()
	m.awaitSuccess(throughout.DelegationID)
	for _, n := range []*meshtest.Node{m.a, m.b, m.Governance} {
		assert.NotContains(t, n.Log(), "authentication failed")
	}
}
