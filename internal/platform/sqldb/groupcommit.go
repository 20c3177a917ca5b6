package sqldb

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"imdp/internal/platform/async"
)

// laterDelay is how long an item that nobody waits for may wait to share another item's commit.
const laterDelay = 50 * time.Millisecond

// GroupCommit lets the items that arrive during one commit share the next, so that many writers need few disk
// flushes. It does not delay a commit to collect more items. Commits run one at a time, in the order of arrival.
//
// If a transaction of this package is rolled back because it was refused or because its function panicked, each of
// its items is committed again alone. Then only the item that is at fault fails.
type GroupCommit[T any] struct {
	limit  int
	commit func([]T) error

	wake    async.Signal
	later   *time.Timer
	stopped chan struct{}

	mu     sync.Mutex
	queue  []*queued[T]
	closed bool
}

type queued[T any] struct {
	item   T
	weight int
	done   chan error
}

// rolledBackError marks the error of a transaction that certainly left nothing behind, and that may succeed without
// one of its writes.
type rolledBackError struct{ error }

func (e rolledBackError) Unwrap() error { return e.error }

func isRolledBack(err error) bool {
	_, ok := errors.AsType[rolledBackError](err)
	return ok
}

// NewGroupCommit starts a group commit. The commit function stores the items in one transaction and returns that
// transaction's error, wrapped or not. A group takes no more items once their weights add up to limit.
func NewGroupCommit[T any](limit int, commit func([]T) error) *GroupCommit[T] {
	g := &GroupCommit[T]{limit: limit, commit: commit, wake: async.NewSignal(), stopped: make(chan struct{})}
	g.later = time.AfterFunc(laterDelay, g.wake.Raise)
	go g.run()
	return g
}

// Do commits item and returns the commit's error, or ErrClosed after Close. If ctx ends before the commit has begun,
// the item is withdrawn. After that Do waits, so that the caller always learns the outcome.
func (g *GroupCommit[T]) Do(ctx context.Context, item T, weight int) error {
	q := g.enqueue(item, weight)
	g.wake.Raise()
	select {
	case err := <-q.done:
		return err
	case <-ctx.Done():
		if g.withdraw(q) {
			return ctx.Err()
		}
		return <-q.done
	}
}

// Close commits the items that are queued, and stops.
func (g *GroupCommit[T]) Close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.wake.Raise()
	<-g.stopped
}

// enqueue adds an item to the next commit. Unless g.wake is raised, that commit starts after laterDelay.
func (g *GroupCommit[T]) enqueue(item T, weight int) *queued[T] {
	q := &queued[T]{item: item, weight: weight, done: make(chan error, 1)}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		q.done <- ErrClosed
		return q
	}
	if len(g.queue) == 0 {
		g.later.Reset(laterDelay)
	}
	g.queue = append(g.queue, q)
	return q
}

func (g *GroupCommit[T]) withdraw(q *queued[T]) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(g.queue, q)
	if i >= 0 {
		g.queue = slices.Delete(g.queue, i, i+1)
	}
	return i >= 0
}

func (g *GroupCommit[T]) run() {
	defer close(g.stopped)
	for range g.wake {
		g.yieldToWriters()
		group, last := g.take()
		if len(group) > 0 {
			g.commitGroup(group)
		}
		if last {
			return
		}
	}
}

// yieldToWriters lets goroutines that are ready to run add their items first. Go runs a goroutine that was just woken
// before the others, so without this the first writer of a burst gets its own commit, which doubles the disk flushes.
func (g *GroupCommit[T]) yieldToWriters() {
	for before := -1; ; runtime.Gosched() {
		g.mu.Lock()
		length := len(g.queue)
		g.mu.Unlock()
		if length == before || length >= g.limit {
			return
		}
		before = length
	}
}

// take removes the next group from the queue, and reports whether no other can follow it.
func (g *GroupCommit[T]) take() (group []*queued[T], last bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.later.Stop()
	count := 0
	for weight := 0; count < len(g.queue) && weight < g.limit; count++ {
		weight += g.queue[count].weight
	}
	group = slices.Clone(g.queue[:count])
	g.queue = slices.Delete(g.queue, 0, count)
	if len(g.queue) > 0 {
		g.wake.Raise()
	}
	return group, g.closed && len(g.queue) == 0
}

func (g *GroupCommit[T]) commitGroup(group []*queued[T]) {
	items := make([]T, len(group))
	for i, q := range group {
		items[i] = q.item
	}
	err := async.Protect(func() error { return g.commit(items) })
	if len(group) > 1 && isRolledBack(err) {
		for i := range group {
			g.commitGroup(group[i : i+1])
		}
		return
	}
	for _, q := range group {
		q.done <- err
	}
}
