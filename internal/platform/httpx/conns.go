package httpx

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// Descriptors is the number of file descriptors that a group of listeners may use for connections. The listeners
// of a process share one, so that either can use what the other does not need.
type Descriptors struct {
	limit int

	// mu also guards every connSet and trackedConn of these listeners.
	mu   sync.Mutex
	sets map[*connSet]struct{}
}

// NewDescriptors returns room for limit connections.
func NewDescriptors(limit int) *Descriptors {
	return &Descriptors{limit: limit, sets: map[*connSet]struct{}{}}
}

// connSet tracks the connections of one listener. When there are too many it closes one that is unauthenticated
// or idle. It never closes a connection while an authenticated request is in progress on it.
type connSet struct {
	shared *Descriptors
	limit  int
	// evicted is called for each connection that is closed to keep within a limit.
	evicted func(net.Addr)

	conns map[net.Conn]*trackedConn
	// anonymous connections have never carried an authenticated request. Idle ones have, but carry none at
	// present. Both lists hold *trackedConn, with the least recently used first.
	anonymous, idle list.List
}

type trackedConn struct {
	conn          net.Conn
	set           *connSet
	state         http.ConnState
	authenticated bool
	// element is the connection's place in queue. Both are nil while it cannot be evicted.
	queue   *list.List
	element *list.Element
}

type connKey struct{}

// Authenticated marks the request that ctx belongs to as coming from a caller with a valid key or token. Its
// connection is then not closed to make room for others until the request has been answered.
func Authenticated(ctx context.Context) {
	c, ok := ctx.Value(connKey{}).(*trackedConn)
	if !ok {
		return
	}
	c.set.shared.mu.Lock()
	defer c.set.shared.mu.Unlock()
	c.authenticated = true
	if c.state == http.StateActive {
		c.moveTo(nil)
	}
}

// newSet adds a listener. No listener may use all descriptors: if waiting callers filled them, the results that
// those callers wait for could not arrive on the other listener.
func (d *Descriptors) newSet(limit int, evicted func(net.Addr)) *connSet {
	set := &connSet{
		shared:  d,
		limit:   min(limit, d.limit-d.limit/8),
		evicted: evicted,
		conns:   map[net.Conn]*trackedConn{},
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sets[set] = struct{}{}
	return set
}

// admit is the server's ConnContext hook. It runs before the next connection is accepted.
func (s *connSet) admit(ctx context.Context, conn net.Conn) context.Context {
	c := &trackedConn{conn: conn, set: s}
	s.shared.mu.Lock()
	s.conns[conn] = c
	c.moveTo(&s.anonymous)
	victim := s.chooseVictim()
	if victim != nil {
		victim.forget()
	}
	s.shared.mu.Unlock()

	if victim != nil {
		victim.set.evicted(victim.conn.RemoteAddr())
		victim.close()
	}
	return context.WithValue(ctx, connKey{}, c)
}

// chooseVictim returns the connection to close, or nil if no limit is exceeded. If all others are in use, that
// is the connection which has just arrived.
func (s *connSet) chooseVictim() *trackedConn {
	from := s
	if len(s.conns) <= s.limit {
		total := 0
		for other := range s.shared.sets {
			total += len(other.conns)
			if other.evictable() > from.evictable() {
				from = other
			}
		}
		if total <= s.shared.limit {
			return nil
		}
	}
	// Every caller is anonymous at first, so a few anonymous connections are kept in preference to idle ones.
	few := max(len(from.conns)/8, 1)
	if from.anonymous.Len() > few || from.idle.Len() == 0 {
		return from.anonymous.Front().Value.(*trackedConn)
	}
	return from.idle.Front().Value.(*trackedConn)
}

func (s *connSet) evictable() int { return s.anonymous.Len() + s.idle.Len() }

// track is the server's ConnState hook.
func (s *connSet) track(conn net.Conn, state http.ConnState) {
	s.shared.mu.Lock()
	defer s.shared.mu.Unlock()
	c := s.conns[conn]
	if c == nil {
		return
	}
	c.state = state
	switch {
	case state == http.StateClosed || state == http.StateHijacked:
		c.forget()
	case c.authenticated:
		c.moveTo(&s.idle)
	default:
		c.moveTo(&s.anonymous)
	}
}

// shutDown closes the connections that have not sent a request, which http.Server.Shutdown would wait for.
func (s *connSet) shutDown() {
	s.shared.mu.Lock()
	delete(s.shared.sets, s)
	var unused []*trackedConn
	for _, c := range s.conns {
		if c.state == http.StateNew {
			unused = append(unused, c)
		}
	}
	s.shared.mu.Unlock()
	for _, c := range unused {
		c.close()
	}
}

// moveTo puts the connection at the end of queue, or in no queue if that is nil.
func (c *trackedConn) moveTo(queue *list.List) {
	if c.queue != nil {
		c.queue.Remove(c.element)
	}
	c.queue = queue
	c.element = nil
	if queue != nil {
		c.element = queue.PushBack(c)
	}
}

func (c *trackedConn) forget() {
	c.moveTo(nil)
	delete(c.set.conns, c.conn)
}

// close skips the closing message of TLS, because writing it blocks if the other side does not read.
func (c *trackedConn) close() {
	conn := c.conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	conn.Close()
}
