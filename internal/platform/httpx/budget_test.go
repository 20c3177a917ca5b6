package httpx

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func (b *Budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func newTestBudget(size int64) *Budget { return NewBudget(size, time.Second, func(string) {}) }

// withFakeClock runs a test in a bubble, and lets the budget's last timer fire afterwards.
func withFakeClock(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(time.Second)
	})
}

// slowSource yields size bytes, at most 64 KiB at a time and with a pause before each read.
type slowSource struct {
	size  int
	pause time.Duration
}

func (s *slowSource) Read(buffer []byte) (int, error) {
	time.Sleep(s.pause)
	if s.size == 0 {
		return 0, io.EOF
	}
	n := min(len(buffer), s.size, 64<<10)
	s.size -= n
	return n, nil
}

// readStalled starts a read that gets size bytes and then nothing more. The result yields that read's error.
func readStalled(t *testing.T, budget *Budget, size int) <-chan error {
	reader, writer := io.Pipe()
	t.Cleanup(func() { writer.Close() })
	result := make(chan error, 1)
	go func() {
		_, err := budget.Hold().ReadAll(context.Background(), reader, 16*mib)
		result <- err
	}()
	_, err := writer.Write(make([]byte, size))
	require.NoError(t, err)
	return result
}

func TestPayloadsThatTogetherExceedTheBudgetAllComplete(t *testing.T) {
	const size, limit = 2 * mib, mib
	for seed := range uint64(5) {
		withFakeClock(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			budget := newTestBudget(size)
			var readers sync.WaitGroup
			for range 24 {
				want := random.IntN(limit + limit/4)
				source := &slowSource{size: want, pause: time.Duration(random.IntN(20)) * time.Millisecond}
				readers.Go(func() {
					hold := budget.Hold()
					defer hold.Release()
					payload, err := hold.ReadAll(t.Context(), io.NopCloser(source), limit)
					assert.LessOrEqual(t, budget.inUse(), int64(size+limit))
					if want > limit {
						assert.ErrorIs(t, err, ErrAnswerTooLarge)
					} else if assert.NoError(t, err) {
						assert.Len(t, payload, want)
					}
					time.Sleep(2 * time.Second)
				})
			}
			readers.Wait()
			assert.Zero(t, budget.inUse())
			assert.Empty(t, budget.holders)
		})
	}
}

func TestTheSlowestTransferIsDroppedOnlyWhenAnotherWaits(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(5 * mib)
		slowest := readStalled(t, budget, 2*mib)
		time.Sleep(time.Minute)
		slow := readStalled(t, budget, 2*mib)
		time.Sleep(time.Minute)
		assert.Empty(t, slowest)

		start := time.Now()
		require.NoError(t, budget.Hold().Take(t.Context(), 2*mib))
		assert.Zero(t, time.Since(start))
		assert.ErrorIs(t, <-slowest, ErrDropped)
		assert.Empty(t, slow, "one drop made enough room")
	})
}

func TestASmallerPayloadOvertakesManyThatStall(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(4 * mib)
		var others sync.WaitGroup
		for range 8 {
			stalls, _ := io.Pipe()
			time.AfterFunc(time.Minute, func() { stalls.Close() })
			others.Go(func() {
				hold := budget.Hold()
				defer hold.Release()
				source := io.MultiReader(&slowSource{size: 3 * mib, pause: time.Millisecond}, stalls)
				_, err := hold.read(t.Context(), source, 4*mib, func() { stalls.Close() })
				assert.Error(t, err)
			})
		}
		time.Sleep(100 * time.Millisecond)

		start := time.Now()
		hold := budget.Hold()
		_, err := hold.ReadAll(t.Context(), io.NopCloser(&slowSource{size: mib, pause: time.Millisecond}), mib)
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 2*budget.patience, "it waits for one drop only")
		hold.Release()
		others.Wait()
	})
}

func TestAWaitForRoomEndsWithItsContextOrItsHold(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(mib)
		full := budget.Hold()
		require.NoError(t, full.Take(t.Context(), 2*mib), "a payload larger than the budget runs alone")
		require.NoError(t, budget.Hold().Take(t.Context(), smallBody), "a small payload never waits")

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		assert.ErrorIs(t, budget.Hold().Take(ctx, mib), context.DeadlineExceeded)
		released := budget.Hold()
		time.AfterFunc(time.Minute, released.Release)
		assert.ErrorIs(t, released.Take(t.Context(), mib), errReleased)

		full.Release()
		full.Release()
		assert.Zero(t, budget.inUse())
	})
}

func TestAStalledReaderOfAnAnswerIsDropped(t *testing.T) {
	budget := NewBudget(16*mib, 10*time.Millisecond, func(string) {})
	written := make(chan error, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hold := budget.Hold()
		defer hold.Release()
		assert.NoError(t, hold.Take(r.Context(), 15*mib))
		written <- hold.Write(w, make([]byte, 15*mib))
	}))
	defer server.Close()
	unread, err := server.Client().Get(server.URL)
	require.NoError(t, err)
	defer unread.Body.Close()

	require.NoError(t, budget.Hold().Take(t.Context(), 15*mib))
	assert.ErrorIs(t, <-written, ErrDropped)
}

func TestAnAnnouncedLengthAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = ReadAnswer(&http.Response{ContentLength: 16 * mib, Body: http.NoBody}, 16*mib)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(mib))
}

func BenchmarkReadAnswer10MiB(b *testing.B) {
	payload := make([]byte, 10*mib)
	budget := newTestBudget(64 * mib)
	b.ReportAllocs()
	for b.Loop() {
		hold := budget.Hold()
		answer := &http.Response{ContentLength: 10 * mib, Body: io.NopCloser(bytes.NewReader(payload))}
		_, err := hold.ReadAnswer(b.Context(), answer, 16*mib)
		require.NoError(b, err)
		hold.Release()
	}
}

func TestATransferThatTricklesBeyondTheBudgetBlocksNoOther(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(4 * mib)
		ctx, cancel := context.WithCancel(t.Context())
		var others sync.WaitGroup
		for range 8 {
			others.Go(func() {
				hold := budget.Hold()
				defer hold.Release()
				// This is a little faster than minRate.
				source := &slowSource{size: 16 * mib, pause: 200 * time.Millisecond}
				_, _ = hold.read(ctx, source, 16*mib, func() {})
			})
		}
		time.Sleep(5 * time.Second)

		start := time.Now()
		hold := budget.Hold()
		_, err := hold.ReadAll(t.Context(), io.NopCloser(&slowSource{size: 2 * mib}), 2*mib)
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 2*budget.patience)
		hold.Release()
		cancel()
		others.Wait()
	})
}

func TestASlowTransferThatHoldsLittleIsSpared(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(16 * mib)
		// A command may print some lines and then work for a long time.
		thinking := readStalled(t, budget, 100<<10)
		time.Sleep(time.Minute)
		stalled := readStalled(t, budget, 8*mib)
		time.Sleep(2 * time.Second)

		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				hold := budget.Hold()
				defer hold.Release()
				source := &slowSource{size: 15 * mib, pause: time.Millisecond}
				_, err := hold.ReadAll(t.Context(), io.NopCloser(source), 16*mib)
				assert.NoError(t, err)
			})
		}
		readers.Wait()
		assert.ErrorIs(t, <-stalled, ErrDropped)
		require.NoError(t, budget.Hold().Take(t.Context(), 16*mib))
		assert.Empty(t, thinking)
	})
}
