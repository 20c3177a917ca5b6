package outbox

import (
	"context"
	"errors"
	"time"

	"imdp/internal/sidecar/store"
)

// Slot is room in a lane for one try. It lets a message go out straight after the
// commit that made it owed, from memory. A nil Slot leaves the message to the pump.
type Slot struct {
	pump *Pump
	lane *lane
	size int64
}

// Reserve returns a slot for a payload of the given size, or nil if the lane is full.
func (p *Pump) Reserve(name string, size int) *Slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot := &Slot{pump: p, lane: p.lane(name), size: min(int64(size), p.laneBytes)}
	if slot.lane.busy >= laneSlots || slot.lane.starved || !slot.lane.bytes.TryAcquire(slot.size) {
		return nil
	}
	slot.lane.busy++
	return slot
}

// SendAt is the due time to store with the message: now, unless the slot's holder is about to send it.
func (s *Slot) SendAt() time.Time {
	if s == nil {
		return store.Now()
	}
	return store.Now().Add(claimTime)
}

// Go makes the try in the slot, or wakes the pump if there is none. Try is as a Send.
func (p *Pump) Go(s *Slot, try func(context.Context) error) {
	if s == nil {
		p.Wake()
	} else if !p.group.Go(func(ctx context.Context) { s.finish(try(ctx)) }) {
		s.Release()
	}
}

// Release gives up a slot that will not be used.
func (s *Slot) Release() {
	if s != nil {
		s.finish(context.Canceled)
	}
}

func (s *Slot) finish(err error) {
	p, l := s.pump, s.lane
	l.bytes.Release(s.size)
	p.mu.Lock()
	defer p.mu.Unlock()
	l.busy--
	wake := l.starved || err != nil
	l.starved = false
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		if l.failures++; l.failures == 1 {
			p.log.Warn().
				Str("lane", l.name).
				Err(err).
				Msg("a message got no answer; it and those behind it will be tried again")
		}
	case l.failures > 0:
		if l.failures >= failuresToTrip {
			p.log.Info().Str("lane", l.name).Msg("messages are getting through again")
		}
		l.failures, l.notBefore, wake = 0, time.Time{}, true
	}
	if wake {
		p.Wake()
	}
}
