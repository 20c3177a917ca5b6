// Package async holds small tools for concurrent work: goroutines with an owner, backoff, throttling and batching.
// It does no I/O and imports nothing else of this program.
package async

import (
	"context"
	"sync"
	"time"
)

// Group owns goroutines: Close cancels them and waits.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	// mu keeps Go from adding to wg once Close has begun to wait, which a WaitGroup does not allow.
	mu sync.RWMutex
	wg sync.WaitGroup
}

// NewGroup returns a group that is ready to run goroutines.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context returns a context that is cancelled when the group is closed.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs fn in a goroutine, unless the group is closed, and reports whether it did.
func (g *Group) Go(fn func(context.Context)) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.wg.Go(func() { fn(g.ctx) })
	return true
}

// Loop calls step at once, and again whenever wake is raised or the pause that step returned has passed.
// The signal may be nil.
func (g *Group) Loop(wake Signal, step func(context.Context) time.Duration) {
	g.Go(func(ctx context.Context) {
		for ctx.Err() == nil {
			pause := step(ctx)
			select {
			case <-ctx.Done():
			case <-wake:
			case <-time.After(pause):
			}
		}
	})
}

// Close cancels the goroutines and waits for them.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.wg.Wait()
}

// Signal wakes a loop. If it is raised several times while the loop is busy, the loop wakes once.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the loop. It never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
