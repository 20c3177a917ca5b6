// Package memory fits the garbage collector to a daemon: a small heap that churns
// under load, holds large payloads now and then, and is idle most of the time.
package memory

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"imdp/internal/platform/async"
)

const (
	// headroom is the garbage allowed between two collections, or a third of the live heap if that is more.
	// Go's default, a doubling, collects a small heap hundreds of times a second and lets a large one swell.
	headroom   = 16 << 20
	minPercent = 33
	// minHeap is what the runtime takes any heap to be, at least.
	minHeap = 4 << 20
	// A process that allocates less than quietBytes in a lookEvery is idle.
	lookEvery  = 2 * time.Second
	quietBytes = 1 << 20
)

// restTime is how long a process that has worked must be idle before its memory goes back.
// The next work has to fault it all in again, so a pause between bursts must not count.
const restTime = 20 * time.Second

// Manage tunes the collector, unless GOGC is set, and gives memory back when the process falls idle. It does so until stop.
func Manage() (stop func()) { return manage(restTime) }

func manage(rest time.Duration) (stop func()) {
	group := async.NewGroup()
	if os.Getenv("GOGC") == "" {
		collected := async.NewSignal()
		percent := 0
		group.Loop(collected, func(context.Context) time.Duration {
			// A change stops the world, so a small one is not made.
			if want := max(
				headroom*100/int(max(read("/gc/heap/live:bytes"), minHeap)),
				minPercent,
			); want*4 < percent*3 ||
				want*3 > percent*4 {
				percent = want
				debug.SetGCPercent(percent)
			}
			// The pointer keeps this object out of the tiny allocator, where it could outlive a collection.
			runtime.AddCleanup(new(*byte), async.Signal.Raise, collected)
			return time.Hour
		})
	}
	// What the start left behind goes at the first quiet look.
	var seen, released uint64
	var busyAt time.Time
	group.Loop(nil, func(context.Context) time.Duration {
		allocated := read("/gc/heap/allocs:bytes")
		if busy := allocated-seen >= quietBytes; busy && seen > 0 {
			busyAt = time.Now()
		} else if !busy && allocated-released > quietBytes && time.Since(busyAt) >= rest {
			// The first collection only empties the pools.
			runtime.GC()
			debug.FreeOSMemory()
			unmapProgram()
			released = read("/gc/heap/allocs:bytes")
			allocated = released
		}
		seen = allocated
		return lookEvery
	})
	return group.Close
}

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
