// Package memory tunes the garbage collector for a program whose heap is usually small, allocates quickly under load,
// and sometimes holds large payloads. It changes settings of the whole process, so only package main may import it.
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

// Manage tunes the collector, unless GOGC is set, and returns free memory to the system when the process is idle.
// It does so until the process exits.
func Manage() { manage(idleTime) }

func manage(idleTime time.Duration) (stop func()) {
	group := async.NewGroup()
	if os.Getenv("GOGC") == "" {
		tuneAfterEachCollection(group)
	}
	releaseWhenIdle(group, idleTime)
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

func releaseWhenIdle(group *async.Group, idleTime time.Duration) {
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
}

func allocatedBytes() uint64 { return readMetric("/gc/heap/allocs:bytes") }

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
