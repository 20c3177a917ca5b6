// Package outbox sends the messages that a store holds as undelivered, and retries them. Each recipient has a lane
// with its own limits and backoff, so a recipient that is down or slow delays no other.
//
// The package claims rows in the store. It does not know what the messages are: its caller sends them.
package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
)

const (
	// laneSlots is the default of Pump.LaneSlots.
	laneSlots = 256
	// ClaimTime is how long a message is not due while it is being sent. If a try takes longer, the message is sent
	// twice, which is harmless.
	ClaimTime = 30 * time.Second
	// After failuresToTrip failed tries in a row, a lane is tripped. It then sends one message at a time as a probe,
	// at most maxProbePause apart, until one gets through.
	failuresToTrip = 8
	maxProbePause  = time.Second
	// pollInterval is how often the pump looks for messages that other replicas have left.
	pollInterval = time.Second
	// claimPause follows each claim, so that under load the next one takes several messages in one commit.
	claimPause = 2 * time.Millisecond
)

// ErrNotSent is the error of a try that did not call the lane's recipient, for example because the message was no
// longer needed. Such a try counts neither for nor against the lane.
var ErrNotSent = errors.New("the message was not sent")

// Send makes one try at a row's message and stores the outcome. If the try got no answer, Send stores the time of the
// next one and returns the error.
type Send func(ctx context.Context, lane, ref string) error

// Box holds the messages. A *sqldb.Outbox is one, and describes the methods.
type Box interface {
	Now() time.Time
	Lanes(ctx context.Context) ([]sqldb.Lane, error)
	Claim(lane string, limit int, until time.Time) ([]sqldb.Item, error)
}

// Pump sends the due messages of one outbox.
type Pump struct {
	// LaneSlots is how many messages one lane may have in flight. It may be changed before Start.
	LaneSlots int

	box       Box
	send      Send
	laneBytes int64
	log       zerolog.Logger
	group     *async.Group
	wake      async.Signal

	// mu guards the map and the fields of its lanes.
	mu    sync.Mutex
	lanes map[string]*lane
}

type lane struct {
	name     string
	bytes    *semaphore.Weighted
	inFlight int
	// backlogged means that a due message found no free slot.
	backlogged bool
	// failures counts the failed tries since the last success.
	failures  int
	nextProbe time.Time
	// pausedUntil is set by Pause.
	pausedUntil time.Time
}

func (l *lane) tripped() bool { return l.failures >= failuresToTrip }

// New makes a pump whose lanes each hold at most laneBytes of payloads in memory.
func New(box Box, send Send, laneBytes int64, log zerolog.Logger) *Pump {
	return &Pump{
		LaneSlots: laneSlots,
		box:       box,
		send:      send,
		laneBytes: laneBytes,
		log:       log,
		group:     async.NewGroup(),
		wake:      async.NewSignal(),
		lanes:     map[string]*lane{},
	}
}

// Start begins to send, first whatever was undelivered when the store was last closed.
func (p *Pump) Start() { p.group.Loop(p.wake, p.startDue) }

// Wake tells the pump that a message is due, or will be due sooner than the pump expects.
func (p *Pump) Wake() { p.wake.Raise() }

// Close aborts the tries in flight. Their messages stay in the store.
func (p *Pump) Close() { p.group.Close() }

// Idle reports whether no try is in flight, other than to recipients whose last try failed.
func (p *Pump) Idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.lanes {
		if l.inFlight > 0 && l.failures == 0 {
			return false
		}
	}
	return len(p.wake) == 0
}

// Tripped reports whether a lane has failed so often that it sends only probes.
func (p *Pump) Tripped(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lane(name).tripped()
}

// Pause keeps the pump from claiming a lane's messages for the given time.
func (p *Pump) Pause(name string, d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lane(name)
	if until := time.Now().Add(d); until.After(l.pausedUntil) {
		l.pausedUntil = until
	}
}

// lane returns the lane of the given name, and creates it if needed. The caller holds mu.
func (p *Pump) lane(name string) *lane {
	if p.lanes[name] == nil {
		p.lanes[name] = &lane{name: name, bytes: semaphore.NewWeighted(p.laneBytes)}
	}
	return p.lanes[name]
}

// startDue starts a try for the messages that are due, and returns how long to wait before looking again.
func (p *Pump) startDue(ctx context.Context) time.Duration {
	stored, err := p.box.Lanes(ctx)
	if err != nil {
		return pollInterval
	}
	pause := pollInterval
	for _, next := range stored {
		free, wait := p.freeSlots(next)
		if free == 0 {
			pause = min(pause, wait)
			continue
		}
		items, err := p.box.Claim(next.Name, free, p.box.Now().Add(ClaimTime))
		if err != nil {
			return pollInterval
		}
		for _, item := range items {
			p.startClaimed(next.Name, item)
		}
		pause = min(pause, claimPause)
	}
	return pause
}

// freeSlots returns how many of a lane's messages may start now. If none may, it also returns how long to wait.
func (p *Pump) freeSlots(stored sqldb.Lane) (free int, wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lane(stored.Name)
	wait = max(stored.Due.Sub(p.box.Now()), time.Until(l.nextProbe), time.Until(l.pausedUntil))
	if wait > 0 {
		return 0, wait
	}
	free = max(p.LaneSlots-l.inFlight, 0)
	if l.tripped() {
		// The next probe does not wait for this one to finish, so a probe that hangs does not delay recovery.
		free = min(free, 1)
		l.nextProbe = time.Now().Add(min(async.Backoff(l.failures-failuresToTrip+1), maxProbePause))
	}
	l.backlogged = free == 0
	return free, pollInterval
}

// startClaimed starts a try that first waits until the lane has room for the message's payload.
func (p *Pump) startClaimed(name string, item sqldb.Item) {
	p.mu.Lock()
	slot := &Slot{pump: p, lane: p.lane(name)}
	slot.lane.inFlight++
	p.mu.Unlock()
	p.Go(slot, func(ctx context.Context) error {
		size := min(item.Size, p.laneBytes)
		if err := slot.lane.bytes.Acquire(ctx, size); err != nil {
			return ErrNotSent
		}
		slot.size = size
		return p.send(ctx, name, item.Ref)
	})
}
