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

func (c *fakeConn) Read(buffer []byte) (int, error) { return len(buffer), nil }

func (c *fakeConn) Close() error {
	c.closed = true
	return nil
}

// fakeListener has a new connection for every call of Accept.
type fakeListener struct{ net.Listener }

func (fakeListener) Accept() (net.Conn, error) { return &fakeConn{}, nil }

// The three kinds of connection.
const (
	anonymous = iota
	idle
	waiting
)

// connect makes n connections of one kind, with the calls that net/http would make.
func connect(set *connSet, kind, n int) (conns []net.Conn) {
	for range n {
		conn, _ := set.Accept()
		if kind != anonymous {
			trackState(conn, http.StateActive)
			Authenticated(withConn(context.Background(), conn))
		}
		if kind == idle {
			trackState(conn, http.StateIdle)
		}
		conns = append(conns, conn)
	}
	return conns
}

func closed(conns []net.Conn) (indexes []int) {
	for i, conn := range conns {
		if tracked(conn).Conn.(*fakeConn).closed {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func TestAnonymousConnectionsAreEvictedFirstAndWaitingCallersNever(t *testing.T) {
	evictions := 0
	set := NewDescriptors(1000).newSet(fakeListener{}, 8, func(net.Addr) { evictions++ })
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

	trackState(callers[0], http.StateClosed)
	assert.Empty(t, closed(connect(set, anonymous, 1)))
}

func TestListenersShareTheDescriptors(t *testing.T) {
	descriptors := NewDescriptors(16)
	signed := descriptors.newSet(fakeListener{}, 100, func(net.Addr) {})
	local := descriptors.newSet(fakeListener{}, 100, func(net.Addr) {})
	flood := connect(signed, anonymous, 14)
	assert.Empty(t, closed(connect(local, waiting, 14)), "a flood on one listener makes way for the other")
	assert.Len(t, closed(flood), 12)
	assert.Len(t, closed(connect(local, waiting, 1)), 1, "one listener cannot have all descriptors")
	assert.Empty(t, closed(connect(signed, waiting, 2)))
}

func TestUnfinishedHeadersAreBounded(t *testing.T) {
	set := NewDescriptors(1_000_000).newSet(fakeListener{}, 1_000_000, func(net.Addr) {})
	buffer := make([]byte, maxHeaderBytes)
	send := func(conn net.Conn, times int) {
		for range times {
			_, _ = conn.Read(buffer)
		}
	}
	callers := connect(set, waiting, 1)
	upload := connect(set, anonymous, 1)
	trackState(upload[0], http.StateActive)
	send(upload[0], 1000)
	assert.Empty(t, closed(upload), "a body is not a header")

	flood := connect(set, anonymous, 1000)
	for _, conn := range flood {
		send(conn, 1)
	}
	assert.Len(t, closed(flood), 1000-maxHeaderCost/(maxHeaderBytes+connectionCost))
	assert.Empty(t, closed(flood[900:]), "the oldest go first")

	before := set.headerCost
	_, _ = flood[999].Read([]byte("a:\nb:\n"))
	assert.Equal(t, before+6+2*lineCost, set.headerCost)

	silent := connect(set, anonymous, 10_000)
	assert.Len(t, closed(silent), 10_000-maxHeaderCost/connectionCost)
	assert.Empty(t, closed(callers))
	for _, conn := range silent {
		trackState(conn, http.StateClosed)
	}
	assert.Zero(t, set.headerCost)
}
