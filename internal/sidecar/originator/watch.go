package originator

import (
	"context"
	"sync"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// watchers wakes those who wait on a delegation. It holds only delegations that somebody is watching.
type watchers struct {
	mu      sync.Mutex
	watched map[protocol.ID]*watch
}

// watch is shared by all who watch one delegation. Each of them closes it once.
type watch struct {
	all  *watchers
	id   protocol.ID
	refs int
	// current is the delegation whole, less its context, if this process knows that the store
	// says the same. It spares a short delegation every read.
	current *store.Delegation
	// next is closed at the next change.
	next chan struct{}
}

func (ws *watchers) watch(id protocol.ID) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.watched[id]
	if w == nil {
		if ws.watched == nil {
			ws.watched = map[protocol.ID]*watch{}
		}
		w = &watch{all: ws, id: id, next: make(chan struct{})}
		ws.watched[id] = w
	}
	w.refs++
	return w
}

// watchNew watches a delegation that is about to be stored.
func (ws *watchers) watchNew(d *store.Delegation) *watch {
	current := *d
	current.Context = nil
	w := ws.watch(d.ID)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.current = &current
	return w
}

// fresh is the delegation if it is known without a read, and otherwise nil.
func (ws *watchers) fresh(id protocol.ID) *store.Delegation {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.watched[id]; w != nil {
		return w.current
	}
	return nil
}

// changed follows a commit. Current is the delegation as it now is, or nil if it must be read.
func (ws *watchers) changed(id protocol.ID, current *store.Delegation) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.watched[id]; w != nil {
		close(w.next)
		w.current, w.next = current, make(chan struct{})
	}
}

// changed tells this process's watchers, and the other replicas', of a commit.
func (s *Service) changed(id protocol.ID, current *store.Delegation) {
	s.watchers.changed(id, current)
	s.replicas.Notify(string(id))
}

func (w *watch) look() (current *store.Delegation, next <-chan struct{}) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return w.current, w.next
}

// awaitEnd reports whether the delegation is known to have ended within the given time.
func (w *watch) awaitEnd(ctx context.Context, within time.Duration) bool {
	timer := time.NewTimer(within)
	defer timer.Stop()
	for {
		current, next := w.look()
		if current != nil && current.Status.Ended() {
			return true
		}
		select {
		case <-next:
		case <-timer.C:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func (w *watch) close() {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if w.refs--; w.refs == 0 {
		delete(w.all.watched, w.id)
	}
}
