package watch

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

// policyOfTier gives the app a that consent tier. It concerns no other app.
func policyOfTier(t *testing.T, tier int) *policy.Policy {
	text := fmt.Sprintf("originators: [{app_id: a, consent_tier: %d}]", tier)
	p, err := policy.Load(filetest.Write(t, t.TempDir(), "policy.yaml", text))
	require.NoError(t, err)
	return p
}

func TestPolicyParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		hub := f.Hub
		first, second := policyOfTier(t, 1), policyOfTier(t, 2)
		hub.SetPolicy(first)

		// brings checks what a watch brings to an app that has the directory and a part, and how long that takes.
		brings := func(appID, has string, want *protocol.PolicyPart, after time.Duration) {
			t.Helper()
			ctx, done := context.WithCancel(t.Context())
			defer done()
			began := time.Now()
			w := holding(5)
			w.WantsPolicy, w.PolicyDigest = true, has
			answer, err := hub.Watch(ctx, appID, f.apps.Find(appID).Keys[0], &w)
			require.NoError(t, err)
			assert.JSONEq(t, string(protocol.Marshal(protocol.WatchAnswer{Policy: want})), string(answer.Body))
			assert.Equal(t, after, time.Since(began))
		}
		const soon = policyPause / 4

		brings("a", "", first.Part("a"), 0)
		brings("a", second.PartDigest("a"), first.Part("a"), policyPause) // It may come from another replica.

		time.AfterFunc(soon, func() { hub.SetPolicy(second) })
		brings("a", first.PartDigest("a"), second.Part("a"), soon)
		time.AfterFunc(soon, func() { hub.SetPolicy(first) })
		brings("b", second.PartDigest("b"), nil, protocol.WatchHold)

		require.True(t, hub.partsRoom.TryAcquire(partsRoom), "each answer has given back its room")
		time.AfterFunc(roomPause/2, func() { hub.partsRoom.Release(partsRoom) })
		brings("a", "", first.Part("a"), roomPause)
	})
}
