package outbox

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuotaCountsOnlyWhenItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var quota Quota
		stored, counts := 0, 0
		take := func() bool {
			room, err := quota.Take(3, func() (int, error) { counts++; return stored, nil })
			require.NoError(t, err)
			return room
		}
		assert.Equal(t, []bool{true, true, true}, []bool{take(), take(), take()})
		assert.Equal(t, 1, counts)
		assert.False(t, take(), "arrivals that are not yet stored have their places")

		for range 3 {
			quota.Done()
		}
		assert.True(t, take(), "they have left the queue")
		quota.Done()

		stored = 3 // by another replica
		time.Sleep(2 * time.Second)
		assert.False(t, take())
	})
}
