// Package outbox sends what a store owes. Each recipient has a lane with its
// own bounds and back-off, so one that is dead or slow delays nobody else.
package outbox

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/sidecar/store"
)

const (
	// laneSlots is how many messages one lane may have under way.
	laneSlots = 256
	// claimTime is how long a message that is being sent is not due. It outlasts an ordinary try;
	// if it does not, the message is sent twice, which is harmless.
	claimTime = 30 * time.Second
	// After failuresToTrip failed tries in a row, a lane sends one message at a time, at most maxProbePause apart.
	failuresToTrip = 8
	maxProbePause  = time.Second
	// poll finds what other replicas have left.
	poll = time.Second
)

// Send makes one try at a row's message and stores what came of it. It returns the
// error of a try that got no answer, having set the time of the next.
type Send func(ctx context.Context, lane, ref string) error

// Pump sends the due messages of one outbox.
type Pump struct {
	box       *store.Outbox
	send      Send
	laneBytes int64
	log       zerolog.Logger
	group     *async.Group
	wake      async.Signal

	mu    sync.Mutex
	lanes map[string]*lane
}

type lane struct {
	name  string
	bytes *semaphore.Weighted
	busy  int
	// starved means that something is due which had no slot.
	starved   bool
	failures  int
	notBefore time.Time
}

// New makes a pump whose lanes each hold at most laneBytes of payloads in memory.
func New(box *store.Outbox, send Send, laneBytes int64, log zerolog.Logger) *Pump {
	return &Pump{
		box:       box,
		send:      send,
		laneBytes: laneBytes,
		log:       log,
		group:     async.NewGroup(),
		wake:      async.NewSignal(),
		lanes:     map[string]*lane{},
	}
}

// Start begins with whatever was owed when the store was last closed.
func (p *Pump) Start() { p.group.Loop(p.wake, p.pass) }

// Wake tells the pump that something has fallen due, or will sooner than it knew.
func (p *Pump) Wake() { p.wake.Raise() }

// Close aborts the tries under way. What they owed stays in the store.
func (p *Pump) Close() { p.group.Close() }

// Idle reports whether no try is under way, other than to recipients that are down.
func (p *Pump) Idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		if l.busy > 0 && l.failures == 0 {
			return false
		}
	}
	return len(p.wake) == 0
}

// NextTry is when to try again after the given number of failed tries, the last of which ended in err.
func NextTry(failures int, err error) time.Time {
	return time.Now().Add(max(async.Backoff(failures), signedhttp.RetryAfter(err)))
}

// lane must be called with mu held.
func (p *Pump) lane(name string) *lane {
	if p.lanes[name] == nil {
		p.lanes[name] = &lane{name: name, bytes: semaphore.NewWeighted(p.laneBytes)}
	}
	return p.lanes[name]
}

// pass starts what is due, and returns the time until more is.
func (p *Pump) pass(ctx context.Context) time.Duration {
	owing, err := p.box.Lanes(ctx)
	if err != nil {
		return poll
	}
	pause := poll
	for _, owed := range owing {
		l, room, wait := p.room(owed)
		if room == 0 {
			pause = min(pause, wait)
			continue
		}
		items, err := p.box.Claim(l.name, room, time.Now().Add(claimTime))
		if err != nil {
			return poll
		}
		// A short pause lets the next claim be a batch.
		pause = min(pause, 2*time.Millisecond)
		p.mu.Lock()
		l.busy += len(items)
		p.mu.Unlock()
		for _, item := range items {
			slot := &Slot{pump: p, lane: l}
			p.group.Go(func(ctx context.Context) {
				size := min(item.Size, p.laneBytes)
				if l.bytes.Acquire(ctx, size) == nil {
					slot.size = size
					slot.finish(p.send(ctx, l.name, item.Ref))
				}
			})
		}
	}
	return pause
}

// room is how many of a lane's messages may start now or, if none, how long to wait.
func (p *Pump) room(owed store.Lane) (l *lane, room int, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l = p.lane(owed.Name)
	if wait = max(time.Until(owed.Due), time.Until(l.notBefore)); wait > 0 {
		return l, 0, wait
	}
	if room = laneSlots - l.busy; l.failures >= failuresToTrip {
		// Probes go by the clock, so that one which hangs does not hold up the next.
		room, l.notBefore = min(room, 1), time.Now().Add(min(async.Backoff(l.failures-failuresToTrip+1), maxProbePause))
	}
	l.starved = room <= 0
	return l, max(room, 0), poll
}
