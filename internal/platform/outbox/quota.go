package outbox

import (
	"sync"
	"time"
)

// countLifetime is how long a Quota relies on one count. It is short because other replicas add to the queue too.
const countLifetime = time.Second

// Quota bounds a queue that lives in the store, without counting its rows for every arrival. Between counts it
// assumes that nothing leaves the queue, so it counts again before it refuses. Its zero value is ready to use.
type Quota struct {
	mu sync.Mutex
	// used is an upper bound on the length of the queue.
	used int
	// arriving is the part of used that may not be stored yet.
	arriving int
	counted  time.Time
}

// Take reserves a place if the queue is shorter than limit, and reports whether it did. If so, the caller must call
// Done once the new row is stored or given up.
func (q *Quota) Take(limit int, count func() (int, error)) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used >= limit || time.Since(q.counted) > countLifetime {
		stored, err := count()
		if err != nil {
			return false, err
		}
		q.used = stored + q.arriving
		q.counted = time.Now()
	}
	if q.used >= limit {
		return false, nil
	}
	q.used++
	q.arriving++
	return true, nil
}

// Done must follow each Take that reserved a place.
func (q *Quota) Done() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arriving--
}
