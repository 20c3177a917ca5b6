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
	// waiting counts the waiting approvals of each originator.
	waiting map[string]int64
	// suspensions is nil until they are needed.
	suspensions      []Suspension
	labelsAreCurrent bool

	// labels and inputs are checked by other means than the head, so renewed keeps them.
	labels publishedLabels
	inputs map[capabilityKey]seenInputs
}

func newCache() *cache {
	return &cache{
		open: map[Key]*Delegation{}, used: map[Window]int64{}, users: map[string]audit.User{},
		inputs: map[capabilityKey]seenInputs{}, waiting: map[string]int64{},
	}
}

// renewed returns the cache to use after another replica has written. c may be nil.
func (c *cache) renewed() *cache {
	fresh := newCache()
	if c != nil {
		fresh.labels = c.labels
		fresh.inputs = c.inputs
	}
	return fresh
}

// update takes over the head and the delegations of a batch that has been committed.
func (c *cache) update(b *Batch) {
	c.head = b.head
	for key, row := range b.rows {
		if row.current != nil && row.current.Open() && !row.current.Waiting() {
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
