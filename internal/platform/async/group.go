// Package async gives every goroutine an owner, and every retry a back-off.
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
	// mu orders Go against Close, which a WaitGroup alone does not allow.
	mu sync.RWMutex
	wg sync.WaitGroup
}

// NewGroup makes an open group.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context is done once the group is closed.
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

// Loop calls step now, then whenever wake is raised or the pause that step returned has passed.
// Wake may be nil.
func (g *Group) Loop(wake Signal, step func(context.Context) time.Duration) {
	g.Go(func(ctx context.Context) {
		timer := time.NewTimer(0)
		defer timer.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-wake:
			case <-timer.C:
			}
			timer.Reset(step(ctx))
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

// Signal wakes a loop. Raises that come while the loop is busy count as one.
type Signal chan struct{}

// NewSignal makes a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
