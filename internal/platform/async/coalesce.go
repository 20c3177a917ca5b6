package async

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// patience is the longest that a batch waits for the one before, so a call that hangs holds up only its own.
const patience = 20 * time.Millisecond

// Coalescer lets the calls that come during one round trip share the next. When idle, a call goes
// at once and alone. It has no goroutine: the first caller in a batch sends it. Its zero value is ready.
type Coalescer[T any] struct {
	mu sync.Mutex
	// open is the batch that is waiting its turn, and last the one before it.
	open, last *batch[T]
}

type batch[T any] struct {
	items []T
	room  int
	// full is closed when the batch should wait no longer, and done once it has been sent.
	full, done chan struct{}
	abandoned  bool
}

// Do has item sent, with others whose weights add up to at most capacity. Send stores
// its outcome in the items, which the caller may read only if Do returns nil.
func (c *Coalescer[T]) Do(ctx context.Context, item T, weight, capacity int, send func(context.Context, []T)) error {
	for ctx.Err() == nil {
		b, before, first := c.join(item, weight, capacity)
		if first {
			c.lead(ctx, b, before, send)
		}
		select {
		case <-ctx.Done():
		case <-b.done:
			// If the first caller gave up, the others go again.
			if !b.abandoned {
				return nil
			}
		}
	}
	return ctx.Err()
}

func (c *Coalescer[T]) join(item T, weight, capacity int) (b, before *batch[T], first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first = c.open == nil || c.open.room < weight; first {
		if c.open != nil {
			close(c.open.full)
		}
		c.open = &batch[T]{room: capacity, full: make(chan struct{}), done: make(chan struct{})}
		before, c.last = c.last, c.open
	}
	c.open.items, c.open.room = append(c.open.items, item), c.open.room-weight
	return c.open, before, first
}

func (c *Coalescer[T]) lead(ctx context.Context, b, before *batch[T], send func(context.Context, []T)) {
	if before != nil {
		timer := time.NewTimer(patience)
		select {
		case <-before.done:
		case <-b.full:
		case <-timer.C:
		}
		timer.Stop()
	}
	// Those who are ready to run, and about to join, get their turn first.
	runtime.Gosched()
	c.forget(&c.open, b)
	send(ctx, b.items)
	b.abandoned = ctx.Err() != nil
	c.forget(&c.last, b)
	close(b.done)
}

func (c *Coalescer[T]) forget(place **batch[T], b *batch[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if *place == b {
		*place = nil
	}
}
