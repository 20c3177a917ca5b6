package httpx

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

// fakeConn records whether it has been closed.
type fakeConn struct {
	net.Conn
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

// The three kinds of connection.
const (
	anonymous = iota
	idle
	waiting
)

// connect makes n connections of one kind, with the calls that net/http would make.
func connect(set *connSet, kind, n int) (conns []*fakeConn) {
	for range n {
		conn := &fakeConn{}
		ctx := set.admit(context.Background(), conn)
		set.track(conn, http.StateActive)
		if kind != anonymous {
			Authenticated(ctx)
		}
		if kind == idle {
			set.track(conn, http.StateIdle)
		}
		conns = append(conns, conn)
	}
	return conns
}

func closed(conns []*fakeConn) (indexes []int) {
	for i, conn := range conns {
		if conn.closed {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func TestAnonymousConnectionsAreEvictedFirstAndWaitingCallersNever(t *testing.T) {
	evictions := 0
	set := NewDescriptors(1000).newSet(8, func(net.Addr) { evictions++ })
	callers := connect(set, waiting, 3)
	unused := connect(set, idle, 2)
	flood := connect(set, anonymous, 6)
	assert.Equal(t, []int{0, 1, 2}, closed(flood), "the oldest go first")
	assert.Empty(t, closed(unused))

	callers = append(callers, connect(set, waiting, 5)...)
	assert.Len(t, closed(flood), 6)
	assert.Len(t, closed(unused), 2)
	assert.Len(t, closed(connect(set, anonymous, 1)), 1, "there is nothing else to close")
	assert.Empty(t, closed(callers))
	assert.Equal(t, 9, evictions)

	set.track(callers[0], http.StateClosed)
	assert.Empty(t, closed(connect(set, anonymous, 1)))
}

func TestListenersShareTheDescriptors(t *testing.T) {
	descriptors := NewDescriptors(16)
	signed := descriptors.newSet(100, func(net.Addr) {})
	local := descriptors.newSet(100, func(net.Addr) {})
	flood := connect(signed, anonymous, 14)
	assert.Empty(t, closed(connect(local, waiting, 14)), "a flood on one listener makes way for the other")
	assert.Len(t, closed(flood), 12)
	assert.Len(t, closed(connect(local, waiting, 1)), 1, "one listener cannot have all descriptors")
	assert.Empty(t, closed(connect(signed, waiting, 2)))
}
