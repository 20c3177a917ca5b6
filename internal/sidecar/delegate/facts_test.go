package delegate

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestAQueuedTaskIsVerifiedAgainWithItsFacts(t *testing.T) {
	simulate(t, "max_concurrency: 1, facts: {all: /input}", func(w *world) {
		w.accept("del-1", "del-2")
		first := w.verifies[1]
		assert.Equal(t, protocol.Facts(`{"all":"text"}`), first.Facts)

		w.restart()
		w.sleep(timeout / 2)
		require.Len(t, w.verifies, 3)
		again := w.verifies[2]
		assert.Equal(t, first.DelegationID, again.DelegationID)
		assert.Equal(t, first.Facts, again.Facts)
		assert.Equal(t, w.manifest.Find("work").InputsSHA256, again.InputsSHA256)
	})
}
