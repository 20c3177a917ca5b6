// Package memory tunes the garbage collector for a program whose heap is usually small, allocates quickly under load,
// and sometimes holds large payloads. It changes settings of the whole process, so only a main command may import it.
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
	// A collection starts after headroom bytes of garbage, or minPercent of the live heap if that is more. Go's default
	// is 100%, which collects a small heap hundreds of times a second and lets a large one double.
	headroom   = 16 << 20
	minPercent = 33
	// minHeap is the smallest heap size that the runtime applies the percentage to.
	minHeap = 4 << 20

	// A process is idle while it allocates less than idleBytes in each checkInterval.
	checkInterval = 2 * time.Second
	idleBytes     = 1 << 20
	// idleTime is how long a process must be idle before it returns its free memory to the system. Taking the memory
	// back slows the next work, so a short pause between bursts must not count.
	idleTime = 20 * time.Second
)

// init gives the heap its headroom while the larger libraries are still to be initialised. They allocate enough to
// start a collection, which would take a fifth of a short command's time.
func init() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(headroom * 100 / minHeap)
	}
}

// Tune makes the collector follow the size of the heap, unless GOGC is set, until stop is called.
func Tune() (stop func()) {
	// Nothing reads the heap profile, whose table would grow to over a MiB.
	runtime.MemProfileRate = 0
	group := async.NewGroup()
	if os.Getenv("GOGC") == "" {
		tuneAfterEachCollection(group)
	}
	return group.Close
}

func tuneAfterEachCollection(group *async.Group) {
	collected := async.NewSignal()
	percent := 0
	group.Loop(collected, func(context.Context) time.Duration {
		live := int(max(readMetric("/gc/heap/live:bytes"), minHeap))
		wanted := max(headroom*100/live, minPercent)
		// Each change pauses the program, so changes of less than a quarter are skipped.
		if wanted*4 < percent*3 || wanted*3 > percent*4 {
			percent = wanted
			debug.SetGCPercent(percent)
		}
		// The next collection frees this object and so raises the signal. It is a pointer because the runtime may pack
		// other small objects together and free them later.
		runtime.AddCleanup(new(*byte), async.Signal.Raise, collected)
		return time.Hour
	})
}

// ReleaseWhenIdle returns free memory to the system whenever the process is idle, until stop is called. It is for a
// daemon that has started.
func ReleaseWhenIdle() (stop func()) { return releaseWhenIdle(idleTime) }

func releaseWhenIdle(idleTime time.Duration) (stop func()) {
	group := async.NewGroup()
	// Start-up does not count as work, so its garbage is released as soon as the process is idle.
	var lastBusy time.Time
	var atLastRelease uint64
	atLastCheck := allocatedBytes()
	group.Loop(nil, func(context.Context) time.Duration {
		allocated := allocatedBytes()
		if allocated-atLastCheck >= idleBytes {
			lastBusy = time.Now()
		} else if allocated-atLastRelease > idleBytes && time.Since(lastBusy) >= idleTime {
			// Objects in a sync.Pool survive one collection, so it takes this one and that of FreeOSMemory.
			runtime.GC()
			debug.FreeOSMemory()
			atLastRelease = allocatedBytes()
		}
		atLastCheck = allocatedBytes()
		return checkInterval
	})
	return group.Close
}

func allocatedBytes() uint64 { return readMetric("/gc/heap/allocs:bytes") }

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
