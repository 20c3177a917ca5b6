package async

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxBatchWait is the longest that a batch waits for the one before it. So a slow link has several batches in
	// flight, and a call that hangs delays no others.
	maxBatchWait = 2 * time.Millisecond
	// idleAfter is how long items must have come one at a time for a coalescer to count as idle.
	idleAfter = 20 * time.Millisecond
)

// Coalescer collects the items that arrive during one round trip, and sends them together in the next. When it
// is idle it sends an item at once, so it adds latency only under load. Its zero value is ready to use.
type Coalescer[T any] struct {
	mu sync.Mutex
	// open is the batch that still takes items, and last is the newest batch that has not finished.
	open, last *batch[T]
	// lastOverlap is when an item last arrived while another was waiting or being sent.
	lastOverlap time.Time
}

type batch[T any] struct {
	// members are the callers that still wait for the batch.
	members []*member[T]
	room    int
	// cancel is set once the batch is being sent.
	cancel context.CancelCauseFunc
	// full is closed when the batch should wait no longer. done is closed when it has finished. Then err is set if send
	// panicked.
	full, done chan struct{}
	err        error
}

type member[T any] struct {
	ctx  context.Context
	item T
}

// Do sends item in a batch whose weights add up to at most capacity. The batch is passed to one caller's send,
// which stores the outcomes in the items. The caller may read its outcome only if Do returns nil.
//
// If ctx ends while the batch is waiting, the item is left out of it. The context of send is cancelled once all
// callers have given up, so one caller cannot fail the others. An idle coalescer calls send directly, with ctx. Do then
// returns only when send does, so it is only as quick to cancel as send is.
func (c *Coalescer[T]) Do(ctx context.Context, item T, weight, capacity int, send func(context.Context, []T)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if b := c.beginAlone(); b != nil {
		c.sendAndFinish(ctx, b, []T{item}, send)
		return cmp.Or(b.err, ctx.Err())
	}
	m := &member[T]{ctx: ctx, item: item}
	b := c.join(m, weight, capacity, send)
	select {
	case <-ctx.Done():
	case <-b.done:
	}
	if err := ctx.Err(); err != nil {
		c.leave(b, m)
		return err
	}
	return b.err
}

// beginAlone returns a batch that no other item can join, or nil unless the coalescer is idle. The caller sends it from
// its own goroutine, because a new goroutine might have to wait for unrelated work, such as a commit.
func (c *Coalescer[T]) beginAlone() *batch[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil {
		c.lastOverlap = time.Now()
		return nil
	}
	if time.Since(c.lastOverlap) < idleAfter {
		return nil
	}
	c.last = &batch[T]{done: make(chan struct{})}
	return c.last
}

func (c *Coalescer[T]) join(m *member[T], weight, capacity int, send func(context.Context, []T)) *batch[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil || c.open.room < weight {
		if c.open != nil {
			close(c.open.full)
		}
		c.open = &batch[T]{room: capacity, full: make(chan struct{}), done: make(chan struct{})}
		// The members own this goroutine: it is cancelled when the last of them leaves.
		go c.run(c.open, c.last, send)
		c.last = c.open
	}
	c.open.members = append(c.open.members, m)
	c.open.room -= weight
	return c.open
}

func (c *Coalescer[T]) leave(b *batch[T], m *member[T]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b.members = slices.DeleteFunc(b.members, func(other *member[T]) bool { return other == m })
	if len(b.members) == 0 && b.cancel != nil {
		b.cancel(m.ctx.Err())
	}
}

func (c *Coalescer[T]) run(b, previous *batch[T], send func(context.Context, []T)) {
	if previous != nil {
		select {
		case <-previous.done:
		case <-b.full:
		case <-time.After(maxBatchWait):
		}
	}
	// Let goroutines that are ready to run add their items first. Those that serve one incoming batch then share
	// one outgoing batch.
	runtime.Gosched()

	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	c.sendAndFinish(ctx, b, c.seal(b, cancel), send)
}

func (c *Coalescer[T]) sendAndFinish(ctx context.Context, b *batch[T], items []T, send func(context.Context, []T)) {
	if len(items) > 0 {
		b.err = Protect(func() error {
			send(ctx, items)
			return nil
		})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == b {
		c.last = nil
	}
	close(b.done)
}

// seal closes the batch to new items, and returns those whose callers have not given up.
func (c *Coalescer[T]) seal(b *batch[T], cancel context.CancelCauseFunc) (items []T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == b {
		c.open = nil
	}
	b.cancel = cancel
	for _, m := range b.members {
		if m.ctx.Err() == nil {
			items = append(items, m.item)
		}
	}
	return items
}
