package async

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// wire records each batch, and answers after a delay or when its sender gives up.
type wire struct {
	Coalescer[int]
	callers sync.WaitGroup
	mu      sync.Mutex
	batches [][]int
	errs    map[int]error
}

func (w *wire) call(ctx context.Context, item int, delay time.Duration) {
	w.callers.Go(func() {
		err := w.Do(ctx, item, 1, 3, func(ctx context.Context, items []int) {
			w.mu.Lock()
			w.batches = append(w.batches, items)
			w.mu.Unlock()
			Sleep(ctx, delay)
		})
		w.mu.Lock()
		defer w.mu.Unlock()
		w.errs[item] = err
	})
	synctest.Wait()
}

func onWire(t *testing.T, test func(*testing.T, *wire)) {
	synctest.Test(t, func(t *testing.T) { test(t, &wire{errs: map[int]error{}}) })
}

func TestCallsDuringARoundTripShareTheNext(t *testing.T) {
	onWire(t, func(t *testing.T, w *wire) {
		start := time.Now()
		for item := range 6 {
			w.call(t.Context(), item, time.Millisecond)
		}
		w.callers.Wait()
		assert.Equal(t, [][]int{{0}, {1, 2, 3}, {4, 5}}, w.batches)
		assert.Equal(t, 2*time.Millisecond, time.Since(start), "neither the first nor a full batch waits")
	})
}

func TestACallThatHangsHoldsUpNoOther(t *testing.T) {
	onWire(t, func(t *testing.T, w *wire) {
		w.call(t.Context(), 0, time.Hour)
		w.call(t.Context(), 1, 0)
		time.Sleep(patience)
		synctest.Wait()
		w.mu.Lock()
		assert.Equal(t, map[int]error{1: nil}, w.errs)
		w.mu.Unlock()
		w.callers.Wait()
	})
}

func TestOthersGoAgainWhenTheirSenderGivesUp(t *testing.T) {
	onWire(t, func(t *testing.T, w *wire) {
		impatient, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		w.call(t.Context(), 0, time.Millisecond)
		w.call(impatient, 1, time.Hour)
		w.call(t.Context(), 2, 0)
		w.callers.Wait()
		assert.Equal(t, [][]int{{0}, {1, 2}, {2}}, w.batches)
		assert.Equal(t, map[int]error{0: nil, 1: context.DeadlineExceeded, 2: nil}, w.errs)
	})
}
