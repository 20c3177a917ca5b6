package httpx

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// smallBody is the size up to which a payload counts as ordinary. Large payloads never delay ordinary ones.
	smallBody = 64 << 10
	// minRate is the speed, in bytes a second, below which a transfer falls behind and may be dropped.
	minRate = 256 << 10
	// overdrawnRate replaces minRate for the hold that exceeds the budget while others wait for it to finish.
	overdrawnRate = 4 << 20
)

var (
	// ErrDropped means that a transfer was stopped because it was slow while others waited for its memory.
	ErrDropped = errors.New("the transfer was too slow while limits.bytes_in_flight was full")

	errNoRoom   = errors.New("limits.bytes_in_flight is full")
	errReleased = errors.New("the memory for this transfer has been released")
)

// Budget bounds the memory that payloads use at one time. Each payload has a Hold, which takes room as its bytes
// arrive and waits when there is none. Two rules keep that wait short:
//
//   - One hold at a time may exceed the budget to finish its payload, so holds that each have part of a payload
//     cannot deadlock. The true bound is therefore the size of the budget plus one payload.
//   - While any hold waits, transfers that have fallen behind are dropped, first those that have held the most room
//     for the longest. Together they may keep an eighth of the budget, because dropping those would help little.
//
// A nil *Budget has no bound.
type Budget struct {
	size int64
	// free is how many bytes of each hold are not counted.
	free int64
	// patience is how far a transfer may fall behind before it can be dropped.
	patience time.Duration
	// maxWait, unless it is zero, bounds each wait for room.
	maxWait time.Duration
	shed    func(limit string)

	mu   sync.Mutex
	used int64
	// holders are the holds that have counted bytes.
	holders map[*Hold]struct{}
	// waiters are sorted with the one that needs the least to finish first, and among equals the newest first.
	waiters []*waiter
	// overdrawn is the hold that may exceed the budget, or nil.
	overdrawn *Hold
	// checking is true while a call of dropSlow is scheduled.
	checking bool
}

type waiter struct {
	hold *Hold
	// bytes is what the hold asks for now, and remaining is the most that it needs to finish.
	bytes, remaining int64
	granted          chan struct{}
}

// NewBudget returns a budget of size bytes. The first 64 KiB of each hold are not counted, so the caller must
// bound the number of holds. A transfer can be dropped once it has stalled for patience. Each drop is reported
// to shed with the name of the limit.
func NewBudget(size int64, patience time.Duration, shed func(limit string)) *Budget {
	return &Budget{size: size, free: smallBody, patience: patience, shed: shed, holders: map[*Hold]struct{}{}}
}

// Hold returns an empty hold. The caller must Release it when the payload and its copies are no longer in use.
func (b *Budget) Hold() *Hold {
	if b == nil {
		return nil
	}
	return &Hold{budget: b}
}

// Hold is one payload's share of a Budget. Its methods may be called from any goroutine, but it carries one
// transfer at a time. On a nil *Hold they work without a bound.
type Hold struct {
	budget *Budget

	// The budget's mutex guards these fields.
	bytes    int64
	released bool
	dropped  bool
	// lag is how far the transfer was behind when its last read or write returned.
	lag time.Duration
	// interrupt is set during a read or write, which began at blockedAt. Calling it makes that read or write fail.
	interrupt func()
	blockedAt time.Time
}

// Take waits until there is room for n more bytes, or until ctx ends. Use it before loading a payload whose size
// is known.
func (h *Hold) Take(ctx context.Context, n int64) error { return h.take(ctx, n, n) }

func (h *Hold) take(ctx context.Context, n, remaining int64) error {
	if h == nil {
		return nil
	}
	b := h.budget
	w, err := b.grantOrQueue(h, n, remaining)
	if w == nil {
		return err
	}
	if b.maxWait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, b.maxWait, errNoRoom)
		defer cancel()
	}
	select {
	case <-w.granted:
	case <-ctx.Done():
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if at := slices.Index(b.waiters, w); at >= 0 {
		b.waiters = slices.Delete(b.waiters, at, at+1)
		return context.Cause(ctx)
	}
	if h.released {
		return errReleased
	}
	return nil
}

// Return gives back the room of n bytes that are no longer in use, such as an answer to an earlier poll.
func (h *Hold) Return(n int64) {
	if h == nil {
		return
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.budget.shrink(h, min(n, h.bytes))
}

// Release gives back all of the hold's room. The hold can take no more afterwards. Further calls do nothing.
func (h *Hold) Release() {
	if h == nil {
		return
	}
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.released = true
	h.budget.shrink(h, h.bytes)
}

// transfer runs one read or write that depends on the other side. Only during such a call can the hold be
// dropped, which is done by calling interrupt.
func (h *Hold) transfer(interrupt func(), readOrWrite func() (int, error)) (int, error) {
	if h == nil {
		return readOrWrite()
	}
	b := h.budget
	b.mu.Lock()
	h.interrupt = interrupt
	h.blockedAt = time.Now()
	b.mu.Unlock()

	n, err := readOrWrite()

	b.mu.Lock()
	defer b.mu.Unlock()
	h.interrupt = nil
	rate := time.Duration(minRate)
	if b.overdrawn == h && len(b.waiters) > 0 {
		rate = overdrawnRate
	}
	h.lag = max(h.lagAt(time.Now())-time.Duration(n)*time.Second/rate, 0)
	if h.dropped {
		return n, ErrDropped
	}
	return n, err
}

func (h *Hold) lagAt(now time.Time) time.Duration { return h.lag + now.Sub(h.blockedAt) }

// spared is the room that slow transfers may keep.
func (b *Budget) spared() int64 { return b.size / 8 }

// counted is how much of the budget a hold of the given size uses.
func (b *Budget) counted(bytes int64) int64 { return max(bytes-b.free, 0) }

// grantOrQueue returns a waiter if the hold has to wait.
func (b *Budget) grantOrQueue(h *Hold, n, remaining int64) (*waiter, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.released {
		return nil, errReleased
	}
	if b.grant(h, n) {
		return nil, nil
	}
	w := &waiter{hold: h, bytes: n, remaining: remaining, granted: make(chan struct{})}
	at, _ := slices.BinarySearchFunc(b.waiters, remaining, func(other *waiter, remaining int64) int {
		return cmp.Compare(other.remaining, remaining)
	})
	b.waiters = slices.Insert(b.waiters, at, w)
	if !b.checking {
		b.checking = true
		time.AfterFunc(0, b.dropSlow)
	}
	return w, nil
}

// grant adds n bytes to the hold if the rules allow it. The caller holds the mutex.
func (b *Budget) grant(h *Hold, n int64) bool {
	more := b.counted(h.bytes+n) - b.counted(h.bytes)
	if more > 0 && b.used+more > b.size && b.overdrawn != h {
		// A hold with no counted bytes blocks nobody, so it can wait, unless no more room may ever be freed.
		canWait := b.counted(h.bytes) == 0 && b.used > b.spared()
		if canWait || b.overdrawn != nil {
			return false
		}
		b.overdrawn = h
	}
	h.bytes += n
	b.used += more
	if more > 0 {
		b.holders[h] = struct{}{}
	}
	return true
}

// shrink takes n bytes from the hold, and offers the room to the waiters. The caller holds the mutex.
func (b *Budget) shrink(h *Hold, n int64) {
	b.used -= b.counted(h.bytes) - b.counted(h.bytes-n)
	h.bytes -= n
	if b.counted(h.bytes) == 0 {
		delete(b.holders, h)
	}
	if b.overdrawn == h && (b.counted(h.bytes) == 0 || b.used <= b.size) {
		b.overdrawn = nil
	}
	b.wakeWaiters()
}

// wakeWaiters grants what the rules allow. The caller holds the mutex.
func (b *Budget) wakeWaiters() {
	if b.overdrawn == nil {
		// The first waiter that reads piece by piece may exceed the budget. Otherwise it would share the free room
		// with all the others, and would have to wait again for each piece.
		at := slices.IndexFunc(b.waiters, func(w *waiter) bool { return w.remaining > w.bytes && !w.hold.released })
		if at >= 0 {
			b.overdrawn = b.waiters[at].hold
		}
	}
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		done := w.hold.released || b.grant(w.hold, w.bytes)
		if done {
			close(w.granted)
		}
		return done
	})
}

// dropSlow interrupts the slowest transfers. It runs at intervals for as long as any hold waits.
func (b *Budget) dropSlow() {
	for _, interrupt := range b.markSlow() {
		b.shed(limitBytes)
		interrupt()
	}
}

// markSlow marks as dropped as many slow transfers as the waiters need room for, and returns their interrupts.
func (b *Budget) markSlow() (interrupts []func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overdrawn != nil && b.overdrawn.interrupt == nil && b.used <= b.size {
		// That hold has finished its transfer within the budget, so another may exceed it.
		b.overdrawn = nil
	}
	b.wakeWaiters()
	if len(b.waiters) == 0 {
		b.checking = false
		return nil
	}
	time.AfterFunc(b.patience/8, b.dropSlow)

	shortage := b.used - b.size
	for _, w := range b.waiters {
		shortage += w.remaining
	}
	now := time.Now()
	var slow []*Hold
	var slowBytes int64
	for h := range b.holders {
		if h.dropped {
			shortage -= b.counted(h.bytes)
		} else if h.interrupt != nil && h.lagAt(now) >= b.patience {
			slow = append(slow, h)
			slowBytes += b.counted(h.bytes)
		}
	}
	excess := min(shortage, slowBytes-b.spared())
	waste := func(h *Hold) float64 { return float64(h.bytes) * h.lagAt(now).Seconds() }
	slices.SortFunc(slow, func(x, y *Hold) int { return cmp.Compare(waste(y), waste(x)) })
	for _, h := range slow {
		if excess > 0 || h == b.overdrawn {
			excess -= b.counted(h.bytes)
			h.dropped = true
			interrupts = append(interrupts, h.interrupt)
		}
	}
	return interrupts
}
