package outbox

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
)

const laneBytes = 100

var errDown = errors.New("the recipient is down")

// fixture is a pump over the delegations of a real store. Recipient decides how each try goes.
type fixture struct {
	*testing.T
	*Pump
	store     *store.Store
	recipient atomic.Pointer[func(ctx context.Context, lane string) error]
	tries     atomic.Int64
}

func (f *fixture) on(recipient func(ctx context.Context, lane string) error) {
	f.recipient.Store(&recipient)
}

func (f *fixture) always(err error) { f.on(func(context.Context, string) error { return err }) }

func (f *fixture) takes(d time.Duration) {
	f.on(func(ctx context.Context, _ string) error {
		async.Sleep(ctx, d)
		return ctx.Err()
	})
}

func (f *fixture) send(ctx context.Context, lane, ref string) error {
	f.tries.Add(1)
	err := (*f.recipient.Load())(ctx, lane)
	if err == nil {
		_, err = f.store.Accepted(protocol.ID(ref))
		return err
	}
	at := f.store.Now().Add(RetryDelay(1, err))
	assert.NoError(f, f.store.Postpone(protocol.ID(ref), agentapi.WaitingForPeer, at, ""))
	return err
}

// add stores n messages of the given size, as a sender does, and waits until they have gone as far as they can.
func (f *fixture) add(lane string, n, size int) {
	var adding sync.WaitGroup
	for range n {
		adding.Go(func() {
			slot := f.Reserve(lane, size)
			now := f.store.Now()
			d := &store.Delegation{
				ID: protocol.NewID(now), Delegate: lane, CreatedAt: now, Deadline: now, SendAt: f.SendAt(slot),
				Outcome: protocol.Outcome{Status: protocol.StatusPending}, Context: make([]byte, size),
			}
			assert.NoError(f, f.store.Create(d, store.Admission{}))
			f.Go(slot, func(ctx context.Context) error { return f.send(ctx, lane, string(d.ID)) })
		})
	}
	adding.Wait()
	synctest.Wait()
}

func (f *fixture) waiting(lane string) int {
	synctest.Wait()
	n, err := f.store.Requests.Count(f.Context(), lane)
	require.NoError(f, err)
	return n
}

func (f *fixture) trip(lane string) {
	f.always(errDown)
	f.add(lane, failuresToTrip, 1)
	require.True(f, f.Tripped(lane))
}

var transitions = map[string]func(f *fixture){
	"a message is sent at once, and once": func(f *fixture) {
		f.add("b", 1, 1)
		assert.Zero(f, f.waiting("b"))
		time.Sleep(2 * ClaimTime)
		assert.EqualValues(f, 1, f.tries.Load())
	},
	"a failed try is repeated after Retry-After": func(f *fixture) {
		f.always(&signedhttp.NoAnswer{RetryAfter: 3 * time.Second, Cause: errDown})
		f.add("b", 1, 1)
		f.always(nil)
		time.Sleep(3*time.Second - time.Millisecond)
		assert.Equal(f, 1, f.waiting("b"))
		time.Sleep(time.Millisecond)
		assert.Zero(f, f.waiting("b"))
	},
	"a full lane makes only its own messages wait": func(f *fixture) {
		f.takes(time.Second)
		f.add("b", laneSlots+1, 0)
		assert.EqualValues(f, laneSlots, f.tries.Load())
		assert.False(f, f.Idle())
		f.always(nil)
		f.add("c", 1, 0)
		assert.Zero(f, f.waiting("c"))
		time.Sleep(time.Second + claimPause)
		assert.Zero(f, f.waiting("b"))
		assert.True(f, f.Idle())
	},
	"a lane holds a bounded number of bytes, but any one message": func(f *fixture) {
		f.takes(time.Second)
		f.add("b", 2, 2*laneBytes)
		assert.EqualValues(f, 1, f.tries.Load())
		time.Sleep(2 * time.Second)
		assert.Zero(f, f.waiting("b"))
	},
	"new messages wait for the probe of a tripped lane": func(f *fixture) {
		f.trip("b")
		time.Sleep(10 * time.Second)
		f.tries.Store(0)
		f.add("b", 50, 1)
		time.Sleep(5 * time.Second)
		assert.InDelta(f, 5, f.tries.Load(), 1, "one probe a second")
		f.always(nil)
		time.Sleep(maxProbePause + claimPause)
		assert.Zero(f, f.waiting("b"))
		assert.False(f, f.Tripped("b"))
	},
	"a probe that hangs does not delay the next": func(f *fixture) {
		f.trip("b")
		f.takes(time.Hour)
		time.Sleep(maxProbePause / 10)
		f.always(nil)
		time.Sleep(maxProbePause)
		assert.False(f, f.Tripped("b"))
	},
	"a try that sent nothing does not reset a tripped lane": func(f *fixture) {
		f.trip("b")
		f.always(ErrNotSent)
		time.Sleep(3 * time.Second)
		assert.True(f, f.Tripped("b"))
	},
	"throttled messages do not trip a lane": func(f *fixture) {
		f.always(&signedhttp.NoAnswer{Status: http.StatusTooManyRequests, Cause: errDown})
		f.add("b", 2*failuresToTrip, 1)
		assert.False(f, f.Tripped("b"))
	},
	"a panic fails only its own try": func(f *fixture) {
		f.on(func(context.Context, string) error { panic("a bug") })
		f.add("b", 1, laneBytes)
		f.always(nil)
		f.add("b", 1, laneBytes)
		assert.Equal(f, 1, f.waiting("b"))
		time.Sleep(ClaimTime + pollInterval)
		assert.Zero(f, f.waiting("b"))
	},
	"closing aborts the tries and keeps their messages": func(f *fixture) {
		f.takes(time.Hour)
		f.add("b", 1, 1)
		f.Close()
		f.add("b", 1, 1)
		assert.Equal(f, 2, f.waiting("b"))
		assert.EqualValues(f, 1, f.tries.Load())
	},
}

func TestPump(t *testing.T) {
	for name, test := range transitions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				f := &fixture{T: t, store: memnet.NewStore(t, "a")}
				f.always(nil)
				f.Pump = New(f.store.Requests, f.send, laneBytes, zerolog.Nop())
				defer f.Close()
				f.Start()
				test(f)
			})
		})
	}
}
