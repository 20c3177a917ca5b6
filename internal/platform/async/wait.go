package async

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff = 50 * time.Millisecond
	maxBackoff   = 5 * time.Second
)

// Backoff returns the pause after the given number of failures. It doubles from 50 ms to 5 s, and is shortened
// at random by up to half so that retries spread out. It keeps no state, because callers store the count.
func Backoff(failures int) time.Duration {
	pause := min(firstBackoff<<min(max(failures-1, 0), 10), maxBackoff)
	return pause - rand.N(pause/2)
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Await polls done until it is true or ctx ends. Polling adds latency, so use it only for rare events.
func Await(ctx context.Context, done func() bool) {
	for !done() && Sleep(ctx, 10*time.Millisecond) {
	}
}

// Seconds rounds d up to whole seconds.
func Seconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }
