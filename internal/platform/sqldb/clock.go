package sqldb

import (
	"sync/atomic"
	"time"
)

// Time returns the time on the database's clock, without a round trip. Replicas agree on it even when their own
// clocks differ, so every time that is stored, or compared with a stored time, must come from here. On SQLite it is
// the system's time.
//
// Do not pass such a time to time.Until, time.Since or context.WithDeadline, which use the system's clock. Subtract
// Time from it and use the duration.
func (db *DB) Time() time.Time {
	if db.Shared() {
		return db.postgres.clock.now()
	}
	return time.Now()
}

// serverClock estimates a server's time from this process's monotonic clock, so that a change to the system's time
// has no effect on it.
type serverClock struct {
	start time.Time
	// offset is the server's time at start minus the system's time at start, in nanoseconds.
	offset atomic.Int64
}

func (c *serverClock) now() time.Time { return c.at(time.Now()) }

// at converts a result of time.Now to the server's time.
func (c *serverClock) at(local time.Time) time.Time {
	elapsed := local.Sub(c.start)
	return c.start.Round(0).Add(elapsed + time.Duration(c.offset.Load()))
}

// adjust takes a reading that the server made between the local times sent and received. It moves the estimate only
// as far as the reading proves it wrong, so a slow round trip does not make the clock jump.
func (c *serverClock) adjust(reading, sent, received time.Time) {
	if behind := reading.Sub(c.at(received)); behind > 0 {
		c.offset.Add(int64(behind))
	} else if ahead := c.at(sent).Sub(reading); ahead > 0 {
		c.offset.Add(-int64(ahead))
	}
}
