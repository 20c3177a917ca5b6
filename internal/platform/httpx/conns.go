package httpx

import (
	"bytes"
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxHeaderCost bounds the bytes of headers that the anonymous connections of a listener have sent. It is small
	// because many short headers take some 20 times their size in memory once they are parsed.
	maxHeaderCost = 8 << 20
	// connectionCost stands for the buffers and the goroutine of one connection, on the same scale.
	connectionCost = 1 << 10
	// lineCost is added for each line of headers. Lines cannot be counted under TLS, where only the bytes are.
	lineCost = 16
)

// Descriptors is the number of file descriptors that a group of listeners may use for connections. The listeners
// of a process share one, so that either can use what the other does not need.
type Descriptors struct {
	limit int

	// mu also guards every connSet and trackedConn of these listeners.
	mu   sync.Mutex
	used int
	sets []*connSet
}

// NewDescriptors returns room for limit connections.
func NewDescriptors(limit int) *Descriptors { return &Descriptors{limit: limit} }

// connSet is a listener that tracks its connections. When there are too many it closes one that is unauthenticated
// or idle. It never closes a connection while an authenticated request is in progress on it.
type connSet struct {
	net.Listener
	shared *Descriptors
	limit  int
	// evicted is called for each connection that is closed to keep within a limit.
	evicted func(net.Addr)

	open       int
	headerCost int
	// anonymous connections have never carried an authenticated request. Idle ones have, but carry none at
	// present. Both lists hold *trackedConn, with the least recently used first.
	anonymous, idle list.List
}

type trackedConn struct {
	net.Conn
	set           *connSet
	state         http.ConnState
	authenticated atomic.Bool
	// headerCost is the connection's share of its set's headerCost.
	headerCost int
	// element is the connection's place in queue. The queue is nil while the connection cannot be evicted.
	queue   *list.List
	element *list.Element
}

// newSet adds a listener. No listener may use all descriptors: if waiting callers filled them, the results that
// those callers wait for could not arrive on the other listener.
func (d *Descriptors) newSet(listener net.Listener, limit int, evicted func(net.Addr)) *connSet {
	set := &connSet{Listener: listener, shared: d, limit: min(limit, d.limit-d.limit/8), evicted: evicted}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sets = append(d.sets, set)
	return set
}

// Accept implements net.Listener.
func (s *connSet) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &trackedConn{Conn: conn, set: s}
	s.shared.mu.Lock()
	s.open++
	s.shared.used++
	c.enter(http.StateNew)
	s.shared.mu.Unlock()
	s.evictOverLimit()
	return c, nil
}

// evictOverLimit closes connections until no limit is exceeded.
func (s *connSet) evictOverLimit() {
	for victim := s.takeVictim(); victim != nil; victim = s.takeVictim() {
		victim.set.evicted(victim.RemoteAddr())
		victim.Close()
	}
}

// takeVictim stops tracking a connection that must be closed, and returns it. It returns nil if there is none.
func (s *connSet) takeVictim() *trackedConn {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	var oldest *list.Element
	switch {
	case s.headerCost > maxHeaderCost:
		oldest = s.anonymous.Front()
	case s.open > s.limit:
		oldest = s.leastNeeded()
	case s.shared.used > s.shared.limit:
		fullest := slices.MaxFunc(s.shared.sets, func(a, b *connSet) int { return a.evictable() - b.evictable() })
		oldest = fullest.leastNeeded()
	}
	if oldest == nil {
		return nil
	}
	victim := oldest.Value.(*trackedConn)
	victim.enter(http.StateClosed)
	return victim
}

// leastNeeded returns the connection to close first. If all others are in use, that is the one which has just arrived.
func (s *connSet) leastNeeded() *list.Element {
	// Every caller is anonymous at first, so a few anonymous connections are kept in preference to idle ones.
	few := max(s.open/8, 1)
	if s.anonymous.Len() > few || s.idle.Len() == 0 {
		return s.anonymous.Front()
	}
	return s.idle.Front()
}

func (s *connSet) evictable() int { return s.anonymous.Len() + s.idle.Len() }

// closeUnused closes the connections that have not sent a request, which http.Server.Shutdown would wait for.
func (s *connSet) closeUnused() {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	for element := s.anonymous.Front(); element != nil; element = element.Next() {
		if c := element.Value.(*trackedConn); c.state == http.StateNew {
			c.Close()
		}
	}
}

// tracked returns the connection that a connSet accepted, which may be inside a TLS connection.
func tracked(conn net.Conn) *trackedConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*trackedConn)
}

type connKey struct{}

// withConn is the server's ConnContext hook.
func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, tracked(conn))
}

// trackState is the server's ConnState hook.
func trackState(conn net.Conn, state http.ConnState) {
	c := tracked(conn)
	c.set.shared.mu.Lock()
	defer c.set.shared.mu.Unlock()
	c.enter(state)
}

// Authenticated marks the request that ctx belongs to as coming from a caller with a valid key or token. Its
// connection is then not closed to make room for others until the request has been answered.
func Authenticated(ctx context.Context) {
	c, ok := ctx.Value(connKey{}).(*trackedConn)
	if !ok {
		return
	}
	c.set.shared.mu.Lock()
	defer c.set.shared.mu.Unlock()
	c.authenticated.Store(true)
	if c.state == http.StateActive {
		c.setHeaderCost(0)
		c.moveTo(nil)
	}
}

// Read counts the headers of an anonymous request, which are the bytes that arrive before the connection is active.
func (c *trackedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if c.authenticated.Load() {
		return n, err
	}
	c.set.shared.mu.Lock()
	if c.state == http.StateNew || c.state == http.StateIdle {
		c.setHeaderCost(c.headerCost + n + lineCost*bytes.Count(buffer[:n], []byte("\n")))
	}
	c.set.shared.mu.Unlock()
	c.set.evictOverLimit()
	return n, err
}

// CloseWrite lets net/http finish an answer before it closes a connection whose request it has not read.
func (c *trackedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return errors.ErrUnsupported
}

// enter records the connection's new state. The caller holds the mutex.
func (c *trackedConn) enter(state http.ConnState) {
	if c.state == http.StateClosed {
		return
	}
	c.state = state
	switch {
	case state == http.StateClosed || state == http.StateHijacked:
		c.set.open--
		c.set.shared.used--
		c.setHeaderCost(0)
		c.moveTo(nil)
	case c.authenticated.Load():
		c.moveTo(&c.set.idle)
	case state == http.StateActive:
		c.moveTo(&c.set.anonymous)
	default:
		c.setHeaderCost(connectionCost)
		c.moveTo(&c.set.anonymous)
	}
}

func (c *trackedConn) setHeaderCost(cost int) {
	c.set.headerCost += cost - c.headerCost
	c.headerCost = cost
}

// moveTo puts the connection at the end of queue, or in no queue if that is nil.
func (c *trackedConn) moveTo(queue *list.List) {
	if c.queue != nil {
		c.queue.Remove(c.element)
	}
	c.queue = queue
	if queue != nil {
		c.element = queue.PushBack(c)
	}
}
