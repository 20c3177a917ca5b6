package async

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Throttle limits the rate of events for each key. It counts the events that were over the rate, and reports
// one count for each key and period. It never forgets a key, so keys must come from a bounded set, such as the
// configured apps.
type Throttle struct {
	rate   rate.Limit
	burst  int
	report func(key string, count int)
	group  *Group

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
	over     map[string]int
}

// NewThrottle returns a throttle that allows each key a burst of events, and then perSecond events a second.
// Once in each period it calls report for every key that was over its rate. The caller must Close it.
func NewThrottle(perSecond float64, burst int, period time.Duration, report func(key string, count int)) *Throttle {
	t := &Throttle{
		rate:     rate.Limit(perSecond),
		burst:    burst,
		report:   report,
		group:    NewGroup(),
		limiters: map[string]*rate.Limiter{},
		over:     map[string]int{},
	}
	t.group.Go(func(ctx context.Context) {
		for Sleep(ctx, period) {
			t.flush()
		}
	})
	return t
}

// Allow reports whether one more event is within the key's rate. If it is not, the event is counted.
func (t *Throttle) Allow(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limiters[key] == nil {
		t.limiters[key] = rate.NewLimiter(t.rate, t.burst)
	}
	allowed := t.limiters[key].Allow()
	if !allowed {
		t.over[key]++
	}
	return allowed
}

// Close stops the periodic reports, and reports the counts that are left.
func (t *Throttle) Close() {
	t.group.Close()
	t.flush()
}

func (t *Throttle) flush() {
	t.mu.Lock()
	over := t.over
	t.over = map[string]int{}
	t.mu.Unlock()
	for key, count := range over {
		t.report(key, count)
	}
}
