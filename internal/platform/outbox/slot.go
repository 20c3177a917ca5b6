package outbox

import (
	"context"
	"errors"
	"net/http"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
)

// Slot is room in a lane for one try. It lets a new message be sent from memory, right after the commit that stores
// it, which saves a claim and a read. A nil *Slot stands for no room: the pump then sends the message later.
type Slot struct {
	pump *Pump
	lane *lane
	size int64
}

// Reserve returns a slot for a payload of the given size. It returns nil if the lane is full or tripped, or if older
// messages are waiting for a slot.
func (p *Pump) Reserve(name string, size int) *Slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.lane(name)
	slot := &Slot{pump: p, lane: l, size: min(int64(size), p.laneBytes)}
	if l.inFlight >= p.LaneSlots || l.backlogged || l.tripped() || !l.bytes.TryAcquire(slot.size) {
		return nil
	}
	l.inFlight++
	return slot
}

// SendAt returns the due time to store with a new message. With a slot, the message is stored as already claimed.
func (p *Pump) SendAt(s *Slot) time.Time {
	if s == nil {
		return p.box.Now()
	}
	return p.box.Now().Add(ClaimTime)
}

// Go runs try in the slot, or wakes the pump if the slot is nil. Try has the same duties as a Send. If it panics, its
// message stays claimed and is tried again when the claim expires.
func (p *Pump) Go(s *Slot, try func(context.Context) error) {
	if s == nil {
		p.Wake()
		return
	}
	started := p.group.Go(func(ctx context.Context) {
		err := async.Protect(func() error { return try(ctx) })
		if async.IsPanic(err) {
			p.log.Error().Str("lane", s.lane.name).Err(err).Msg("a bug in imdp stopped a message from being sent")
			err = ErrNotSent
		}
		if ctx.Err() != nil {
			err = ErrNotSent
		}
		s.finish(err)
	})
	if !started {
		s.Release()
	}
}

// Release gives up a slot that will not be used.
func (s *Slot) Release() {
	if s != nil {
		s.finish(ErrNotSent)
	}
}

// finish frees the slot, and counts the outcome of its try for or against the lane.
func (s *Slot) finish(err error) {
	p, l := s.pump, s.lane
	l.bytes.Release(s.size)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.inFlight--
	if l.backlogged || l.failures > 0 || err != nil {
		p.Wake()
	}
	l.backlogged = false
	switch {
	case err == nil:
		if l.tripped() {
			p.log.Info().Str("lane", l.name).Msg("messages are getting through again")
		}
		l.failures = 0
		l.nextProbe = time.Time{}
	case errors.Is(err, ErrNotSent), throttled(err):
	default:
		l.failures++
		if l.failures == 1 {
			p.log.Warn().Str("lane", l.name).Err(err).
				Msg("a message got no answer; it and those behind it will be tried again")
		}
	}
}

// throttled reports whether err is a 429. Recipients throttle only the messages that they would refuse, so a 429
// delays its own message and must not slow down the rest of the lane.
func throttled(err error) bool { return signedhttp.StatusOf(err) == http.StatusTooManyRequests }
