package async

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

// maxBatchWait is the longest that a batch waits for the one before it. So a slow link has several batches in flight,
// and a call that hangs delays no others.
const maxBatchWait = 2 * time.Millisecond

// Coalescer collects the items that arrive during one round trip, and sends them together in the next. When it
// is idle it sends an item at once, so it adds latency only under load. Its zero value is ready to use.
type Coalescer[T any] struct {
	mu sync.Mutex
	// open is the batch that still takes items, and last is the newest batch that has not finished.
	open, last *batch[T]
}

type batch[T any] struct {
	// members are the callers that still wait for the batch.
	members []*member[T]
	room    int
	// cancel is set once the batch is being sent.
	cancel context.CancelCauseFunc
	// full is closed when the batch should wait no longer. done is closed when it has finished, with err.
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
// callers have given up, so one caller cannot fail the others.
func (c *Coalescer[T]) Do(ctx context.Context, item T, weight, capacity int, send func(context.Context, []T)) error {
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
	if items := c.seal(b, cancel); len(items) > 0 {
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
