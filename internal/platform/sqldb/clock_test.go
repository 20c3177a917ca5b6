package sqldb

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheClockMovesOnlyAsFarAsAReadingProves(t *testing.T) {
	const roundTrip = 2 * time.Second
	for name, c := range map[string]struct{ reading, offset time.Duration }{
		"a reading within the round trip": {reading: time.Second, offset: 0},
		"a server that is ahead":          {reading: 150 * time.Second, offset: 148 * time.Second},
		"a server that is behind":         {reading: -150 * time.Second, offset: -150 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			sent := time.Now()
			clock := serverClock{start: sent}
			for range 2 {
				clock.adjust(sent.Round(0).Add(c.reading), sent, sent.Add(roundTrip))
				assert.Equal(t, time.Hour+c.offset, clock.at(sent.Add(time.Hour)).Sub(sent))
			}
		})
	}
}
