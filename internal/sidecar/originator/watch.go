package originator

import (
	"context"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// watchers holds the in-memory state of the delegations that some goroutine is sending or waiting for.
type watchers struct {
	mu   sync.Mutex
	byID map[protocol.ID]*watch
}

// watch is shared by all goroutines that are using one delegation. Each of them must close it once.
//
// Open the watch before reading the store, so that no change is missed between the two.
type watch struct {
	all *watchers
	id  protocol.ID
	// checkingResult lets one result at a time be validated, so that simultaneous repeats cost nothing.
	checkingResult sync.Mutex

	// all.mu guards these fields.
	users int
	// withdrawn means that the delegation was cancelled, timed out or ended with its parent.
	withdrawn bool
	// unsent holds the tries whose DELEGATE has not been written yet.
	unsent map[context.Context]context.CancelFunc
	// cached is the complete delegation without its context, or nil. It is set from creation until the first stored
	// change other than the end, so a quick delegation is never read back. That saves about 5% of its CPU time.
	cached *store.Delegation
	// next is closed at the next change.
	next chan struct{}
	// moreOutput, unless it is nil, is closed when the output grows.
	moreOutput chan struct{}
}

func (ws *watchers) open(id protocol.ID) *watch {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	if w == nil {
		w = &watch{all: ws, id: id, next: make(chan struct{}), unsent: map[context.Context]context.CancelFunc{}}
		ws.byID[id] = w
	}
	w.users++
	return w
}

// openNew opens the watch of a delegation that is about to be stored.
func (ws *watchers) openNew(d store.Delegation) *watch {
	d.Context = nil
	w := ws.open(d.ID)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.cached = &d
	return w
}

// changed wakes those who wait for a delegation. If the change was its end, and this process made it, ended is the
// delegation as the store returned it.
func (ws *watchers) changed(id protocol.ID, ended *store.Delegation) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[id]
	if w == nil {
		return
	}
	if w.cached != nil && ended != nil && ended.Size <= smallDelegation {
		complete := *ended
		complete.Withheld = w.cached.Withheld
		w.cached = &complete
	} else {
		w.cached = nil
	}
	close(w.next)
	w.next = make(chan struct{})
}

// withdraw aborts any try whose DELEGATE has not left, and any later try.
func (ws *watchers) withdraw(id protocol.ID) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil {
		w.withdrawn = true
		for _, cancel := range w.unsent {
			cancel()
		}
	}
}

// current returns the cached delegation, which may be nil, and a channel that is closed at the next change.
func (w *watch) current() (cached *store.Delegation, next <-chan struct{}) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return w.cached, w.next
}

// untilWithdrawn returns a context for sending the DELEGATE. A withdrawal cancels it, unless the request has been
// written by then: the peer's answer is still wanted, because a refusal shows that no tokens were used.
func (w *watch) untilWithdrawn(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	forget := func() {
		w.all.mu.Lock()
		defer w.all.mu.Unlock()
		delete(w.unsent, ctx)
	}
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	w.unsent[ctx] = cancel
	if w.withdrawn {
		cancel()
	}
	trace := &httptrace.ClientTrace{WroteRequest: func(info httptrace.WroteRequestInfo) {
		if info.Err == nil {
			forget()
		}
	}}
	return httptrace.WithClientTrace(ctx, trace), func() {
		forget()
		cancel()
	}
}

// endsWithin reports whether the delegation is known to end within the given time.
func (w *watch) endsWithin(ctx context.Context, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		cached, next := w.current()
		if cached != nil && cached.Status.Ended() {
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
	w.users--
	if w.users == 0 {
		delete(w.all.byID, w.id)
	}
}

// withdrawnNotice starts a notice which tells other replicas that a delegation was withdrawn. A notice with no
// prefix is the id of a delegation that has changed.
const withdrawnNotice = "withdrawn "

// notifyChanged tells waiters in this process and in other replicas of a committed change. See watchers.changed.
func (s *Service) notifyChanged(id protocol.ID, ended *store.Delegation) {
	s.watchers.changed(id, ended)
	s.replicas.Notify(string(id))
}

func (s *Service) heardFromReplica(notice string) {
	if id, ok := strings.CutPrefix(notice, withdrawnNotice); ok {
		s.watchers.withdraw(protocol.ID(id))
	} else if id, ok := strings.CutPrefix(notice, outputNotice); ok {
		s.watchers.outputGrew(protocol.ID(id))
	} else {
		s.watchers.changed(protocol.ID(notice), nil)
	}
}
