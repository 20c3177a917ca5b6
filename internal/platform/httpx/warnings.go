package httpx

import (
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
)

const (
	warningBurst      = 50
	warningsPerSecond = 1
	// summaryPeriod is how often the number of omitted warnings is logged.
	summaryPeriod = 10 * time.Second
)

// Warnings logs the warnings that a caller without a key can cause. Each cause is logged at a bounded rate, and
// the warnings beyond it become one line with a count. A nil *Warnings logs nothing.
type Warnings struct {
	log      zerolog.Logger
	throttle *async.Throttle
}

// NewWarnings returns a throttled view of log. The caller must Close it.
func NewWarnings(log zerolog.Logger) *Warnings {
	summarise := func(cause string, count int) {
		log.Warn().Str("cause", cause).Int("count", count).Msg("more warnings with this cause were left out of the log")
	}
	return &Warnings{log: log, throttle: async.NewThrottle(warningsPerSecond, warningBurst, summaryPeriod, summarise)}
}

// Warn starts a warning. The cause must be a constant, never text from a caller. Over the rate, Warn returns a
// nil event, whose methods do nothing.
func (w *Warnings) Warn(cause string) *zerolog.Event {
	if w == nil || !w.throttle.Allow(cause) {
		return nil
	}
	return w.log.Warn().Str("cause", cause)
}

// Close logs the last counts.
func (w *Warnings) Close() { w.throttle.Close() }
