package memory

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheCollectorFollowsTheHeapAndIdlenessFreesIt(t *testing.T) {
	t.Setenv("GOGC", "")
	defer Tune()()
	defer releaseWhenIdle(0)()
	eventually := func(what string, holds func() bool) {
		require.Eventually(t, holds, time.Minute, 10*time.Millisecond, what)
	}
	percent := func() uint64 { return readMetric("/gc/gogc:percent") }
	eventually("a small heap gets room", func() bool { return percent() == headroom*100/minHeap })

	payload := make([]byte, 8*headroom)
	eventually("a large heap may not double", func() bool {
		runtime.GC()
		return percent() == minPercent
	})
	runtime.KeepAlive(payload)

	eventually("the memory is returned", func() bool {
		return readMetric("/memory/classes/heap/released:bytes") >= 7*headroom
	})
}
