package async

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// badItem makes the send function of a recorder panic.
const badItem = -1

// recorder is a coalescer with batches of three, which records each batch and each caller's error.
type recorder struct {
	Coalescer[int]
	callers sync.WaitGroup
	mu      sync.Mutex
	batches [][]int
	errs    map[int]error
}

// call starts a caller and waits until it blocks. If it starts a batch, sending that takes roundTrip.
func (r *recorder) call(ctx context.Context, item int, roundTrip time.Duration) {
	send := func(ctx context.Context, items []int) {
		if slices.Contains(items, badItem) {
			panic("a bad item")
		}
		r.mu.Lock()
		r.batches = append(r.batches, items)
		r.mu.Unlock()
		Sleep(ctx, roundTrip)
	}
	r.callers.Go(func() {
		err := r.Do(ctx, item, 1, 3, send)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.errs[item] = err
	})
	synctest.Wait()
}

func withRecorder(t *testing.T, test func(*testing.T, *recorder)) {
	synctest.Test(t, func(t *testing.T) { test(t, &recorder{errs: map[int]error{}}) })
}

func endsAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestCallsDuringARoundTripShareTheNext(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		start := time.Now()
		for item := range 6 {
			r.call(t.Context(), item, time.Millisecond)
		}
		r.callers.Wait()
		assert.Equal(t, [][]int{{0}, {1, 2, 3}, {4, 5}}, r.batches)
		assert.Equal(t, 2*time.Millisecond, time.Since(start), "neither the first nor a full batch waits")
	})
}

func TestOnlyAnIdleCoalescerSendsFromTheCallersGoroutine(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		sendsDirectly := func() (direct bool) {
			send := func(ctx context.Context, _ []int) { direct = ctx == t.Context() }
			assert.NoError(t, r.Do(t.Context(), 0, 1, 3, send))
			return direct
		}
		assert.True(t, sendsDirectly())
		r.call(t.Context(), 0, time.Millisecond)
		r.call(t.Context(), 1, 0)
		r.callers.Wait()
		assert.False(t, sendsDirectly(), "more items are likely, and could share its batch")
		time.Sleep(idleAfter)
		assert.True(t, sendsDirectly())
	})
}

func TestALoneCallEndsWithItsContext(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		start, ctx := time.Now(), endsAfter(t, time.Second)
		r.call(ctx, 0, time.Hour)
		r.callers.Wait()
		r.call(ctx, 1, 0)
		r.callers.Wait()
		assert.Equal(t, time.Second, time.Since(start))
		assert.Equal(t, [][]int{{0}}, r.batches, "nothing is sent once the context has ended")
		assert.Equal(t, map[int]error{0: context.DeadlineExceeded, 1: context.DeadlineExceeded}, r.errs)
		assert.Nil(t, r.last)
	})
}

func TestAPanicIsReportedToALoneCallerThatHasGivenUp(t *testing.T) {
	var c Coalescer[int]
	ctx, giveUp := context.WithCancel(t.Context())
	err := c.Do(ctx, 0, 1, 3, func(context.Context, []int) {
		giveUp()
		panic("a bug")
	})
	assert.True(t, IsPanic(err), "%v", err)
}

func TestACallThatHangsDelaysNoOther(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.call(t.Context(), 0, time.Hour)
		r.call(t.Context(), 1, 0)
		time.Sleep(maxBatchWait)
		synctest.Wait()
		r.mu.Lock()
		assert.Equal(t, map[int]error{1: nil}, r.errs)
		r.mu.Unlock()
		r.callers.Wait()
	})
}

func TestAnItemCancelledWhileItWaitsIsNotSent(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.call(t.Context(), 0, 10*time.Millisecond)
		r.call(endsAfter(t, time.Millisecond), 1, 0)
		r.call(t.Context(), 2, 0)
		r.call(endsAfter(t, time.Millisecond), 3, 0)
		r.callers.Wait()
		assert.Equal(t, [][]int{{0}, {2}}, r.batches)
		assert.Equal(t, map[int]error{0: nil, 1: context.DeadlineExceeded, 2: nil, 3: context.DeadlineExceeded}, r.errs)
	})
}

func TestABatchIsCancelledOnlyWhenAllItsCallersGiveUp(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.call(t.Context(), 0, time.Millisecond)
		r.call(endsAfter(t, time.Second), 1, time.Hour)
		r.call(endsAfter(t, time.Minute), 2, 0)
		r.callers.Wait()
		synctest.Wait()
		assert.Equal(t, [][]int{{0}, {1, 2}}, r.batches)
		assert.Equal(t, context.DeadlineExceeded, r.errs[2], "the batch went on after the first caller had left")
		assert.Nil(t, r.last, "the batch has been cancelled")
	})
}

func TestAPanicFailsOnlyItsBatch(t *testing.T) {
	withRecorder(t, func(t *testing.T, r *recorder) {
		r.call(t.Context(), badItem, 0)
		r.call(t.Context(), 1, time.Millisecond)
		assert.ErrorContains(t, r.errs[badItem], "a bad item")
		assert.IsType(t, &PanicError{}, r.errs[badItem])

		// These two wait for the round trip, and then share a batch.
		r.call(t.Context(), 2, 0)
		r.call(t.Context(), badItem, 0)
		r.callers.Wait()
		r.call(t.Context(), 3, 0)
		r.callers.Wait()
		assert.IsType(t, &PanicError{}, r.errs[2])
		assert.Equal(t, [][]int{{1}, {3}}, r.batches)
	})
}
