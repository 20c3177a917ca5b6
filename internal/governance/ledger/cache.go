package ledger

import "imdp/internal/governance/audit"

// maxCached is the most items in each map of a cache. What does not fit is read again when it is needed.
const maxCached = 8192

// cache holds what this process has recently written, which saves up to four queries for each decision. Every change
// to the ledger adds an audit entry, so the cache is valid for as long as the log's head equals the cache's head.
type cache struct {
	head audit.Head
	// open holds the open ALLOWs, which their VERIFY and their RECORD will need.
	open  map[Key]*Delegation
	used  map[Window]int64
	users map[string]audit.User
	// suspensions is nil until they are needed.
	suspensions []Suspension
}

func newCache() *cache {
	return &cache{open: map[Key]*Delegation{}, used: map[Window]int64{}, users: map[string]audit.User{}}
}

// update takes over the head and the delegations of a batch that has been committed.
func (c *cache) update(b *Batch) {
	c.head = b.head
	for key, row := range b.rows {
		if row.current != nil && row.current.Open() {
			remember(c.open, key, row.current)
		} else {
			delete(c.open, key)
		}
	}
}

func remember[K comparable, V any](cached map[K]V, key K, value V) {
	if len(cached) >= maxCached {
		clear(cached)
	}
	cached[key] = value
}
