package output

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
)

// link is the relay of the delegate b and the logs of its sender a, on a fake clock.
type link struct {
	*testing.T
	relay *Relay
	net   *memnet.Network
	ref   Ref

	mu     sync.Mutex
	copies *Logs
}

// restartSender gives the sender empty logs, and lets it take messages.
func (l *link) restartSender() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.copies = newLogs(l, l.relay.logs.store, store.SideDelegation)
	l.net.On("a", protocol.PathOutput, l.take)
}

func (l *link) take(body []byte) memnet.Reply {
	l.mu.Lock()
	defer l.mu.Unlock()
	var m protocol.Output
	assert.Nil(l, protocol.First(protocol.Unmarshal(body, &m), m.Validate()))
	var answer protocol.OutputAnswer
	for _, stream := range m.Streams {
		ref := store.NewTaskRef("a", stream.DelegationID)
		write(l, l.copies, ref, protocol.Position{})
		end, _, _ := l.copies.Copy(ref, stream.After, stream.Pieces)
		answer.Streams = append(answer.Streams, protocol.OutputReceipt{End: end})
	}
	return memnet.Reply{Status: http.StatusOK, Body: answer}
}

func (l *link) write(ref Ref, pieces ...string) {
	write(l, l.relay.logs, ref, start, pieces...)
	l.relay.Wake(ref)
}

func (l *link) arrived(ref Ref) string {
	synctest.Wait()
	return transcript(replay(l, l.copies, ref, ""))
}

// flush returns how long a flush takes.
func (l *link) flush() time.Duration {
	began := time.Now()
	l.relay.Flush(l.Context(), l.ref)
	return time.Since(began)
}

func (l *link) messages() int { return l.net.Tries("a", protocol.PathOutput) }

func TestRelay(t *testing.T) {
	for name, test := range map[string]func(*link){
		"the first piece leaves at once, and later ones share a message": func(l *link) {
			l.write(l.ref, "a")
			assert.Equal(l, "a", l.arrived(l.ref))
			others := make([]Ref, 100)
			for i := range others {
				others[i] = newRef()
				l.write(others[i], "b", "c")
			}
			time.Sleep(sendInterval)
			assert.Equal(l, "bc", l.arrived(others[99]))
			assert.Equal(l, 2, l.messages())
		},
		"a long text does not hold up a short one": func(l *link) {
			long, other := strings.Repeat("é", maxBody/2), newRef()
			l.write(l.ref, long)
			synctest.Wait()
			l.write(other, "short")
			time.Sleep(sendInterval)
			assert.Equal(l, "short", l.arrived(other))
			assert.Less(l, len(l.arrived(l.ref)), len(long))
			l.flush()
			assert.True(l, long == l.arrived(l.ref))
		},
		"a lost answer repeats nothing": func(l *link) {
			l.net.On("a", protocol.PathOutput, func(body []byte) memnet.Reply {
				l.take(body)
				return memnet.Reply{Status: http.StatusBadGateway, Unsigned: true}
			})
			l.write(l.ref, "a")
			time.Sleep(time.Second)
			l.write(l.ref, "b")
			l.net.On("a", protocol.PathOutput, l.take)
			l.flush()
			assert.Equal(l, "ab", l.arrived(l.ref))
		},
		"a sender that restarts gets everything again": func(l *link) {
			l.write(l.ref, "a", "b")
			synctest.Wait()
			l.restartSender()
			time.Sleep(probeInterval + 2*sendInterval)
			assert.Equal(l, "ab", l.arrived(l.ref))
			l.restartSender()
			l.flush()
			assert.Equal(l, "ab", l.arrived(l.ref))
		},
		"a stream that is being written is not probed": func(l *link) {
			for range 10 {
				l.write(l.ref, "a")
				time.Sleep(quietTime - 30*time.Millisecond)
			}
			assert.Equal(l, 10, l.messages())
		},
		"a flush gives up on a sender that is down, and the relay does not": func(l *link) {
			l.net.Always("a", protocol.PathOutput, memnet.Reply{})
			l.write(l.ref, "a")
			assert.InDelta(l, flushPatience, l.flush(), float64(maxRetryDelay))
			assert.False(l, l.relay.Idle())
			l.restartSender()
			time.Sleep(maxRetryDelay)
			assert.Equal(l, "a", l.arrived(l.ref))
		},
		"a sender with a low limit gets smaller messages": func(l *link) {
			l.net.On("a", protocol.PathOutput, func(body []byte) memnet.Reply {
				if len(body) > 1<<10 {
					return memnet.Reply{Status: http.StatusRequestEntityTooLarge, Unsigned: true}
				}
				return l.take(body)
			})
			text := strings.Repeat("\x01", 900)
			l.write(l.ref, text)
			l.flush()
			assert.Equal(l, text, l.arrived(l.ref))
		},
		"a sender without the route is hardly asked, and delays no result": func(l *link) {
			l.net.Always("a", protocol.PathOutput, memnet.Reply{Status: http.StatusNotFound, Unsigned: true})
			for range 100 {
				l.write(l.ref, "a")
				time.Sleep(10 * time.Millisecond)
			}
			assert.Equal(l, 1, l.messages())
			assert.Zero(l, l.flush())
			time.Sleep(probeInterval)
			synctest.Wait()
			assert.Empty(l, l.relay.lanes)
		},
		"a sender that keeps nothing is given up": func(l *link) {
			forgetful := protocol.OutputAnswer{Streams: []protocol.OutputReceipt{{}}}
			l.net.Always("a", protocol.PathOutput, memnet.Reply{Status: http.StatusOK, Body: forgetful})
			l.write(l.ref, "a")
			l.flush()
			assert.Equal(l, maxSetbacks+1, l.messages())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				l := &link{T: t, net: memnet.New("b", "a"), ref: newRef()}
				l.relay = NewRelay(newLogs(t, memnet.NewStore(t, "b"), store.SideTask), l.net.Peers, zerolog.Nop())
				t.Cleanup(l.relay.Close)
				l.restartSender()
				test(l)
			})
		})
	}
}
