package outbox

import (
	"sync"
	"time"
)

// Quota bounds a queue that lives in the store without counting it for every arrival. Between counts
// it assumes that nothing leaves, so it counts again before it refuses. Its zero value is ready.
type Quota struct {
	mu sync.Mutex
	// used is at least the queue's length, and arriving is the part that may not be stored yet.
	used, arriving int
	counted        time.Time
	// cost is how long the last count took. Counting gets at most a fifth of the time.
	cost time.Duration
}

// Take makes room for one arrival if the queue is shorter than limit. If so, call Done once it is stored or given up.
func (q *Quota) Take(limit int, count func() (int, error)) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Other replicas add to the queue too, so no count is trusted for long.
	if age := time.Since(
		q.counted,
	); age > time.Second ||
		q.used >= limit && (age > 4*q.cost || q.cost < time.Millisecond) {
		start := time.Now()
		stored, err := count()
		if err != nil {
			return false, err
		}
		q.used, q.counted, q.cost = stored+q.arriving, time.Now(), time.Since(start)
	}
	if q.used >= limit {
		return false, nil
	}
	q.used++
	q.arriving++
	return true, nil
}

// Done follows each Take that made room.
func (q *Quota) Done() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arriving--
}
