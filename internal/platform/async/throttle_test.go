package async

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestThrottleCountsWhatIsOverEachKeysRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type report struct {
			key   string
			count int
		}
		reports := make(chan report, 10)
		throttle := NewThrottle(2, 5, time.Second, func(key string, count int) { reports <- report{key, count} })
		allowed := func(key string, events int) (n int) {
			for range events {
				if throttle.Allow(key) {
					n++
				}
			}
			return n
		}
		assert.Equal(t, 5, allowed("noisy", 100))
		assert.Equal(t, 3, allowed("quiet", 3))
		assert.Equal(t, report{"noisy", 95}, <-reports)

		assert.Equal(t, 2, allowed("noisy", 10), "one second has passed")
		throttle.Close()
		assert.Equal(t, report{"noisy", 8}, <-reports)
		assert.Empty(t, reports)
	})
}
