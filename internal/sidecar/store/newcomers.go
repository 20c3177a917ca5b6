package store

import (
	"maps"
	"slices"
	"sync"
)

// maxNewcomers bounds the refs that are remembered.
const maxNewcomers = 4096

// newcomers tells without a read that a task is not stored, which is the answer for nearly every DELEGATE.
// It remembers each ref above a mark. Ids that start with their time keep arriving above it; any other
// id costs a read, as does every id when other replicas write too, and then this is nil.
type newcomers struct {
	mu   sync.Mutex
	mark TaskRef
	seen map[TaskRef]struct{}
}

// add comes before the row is written.
func (n *newcomers) add(ref TaskRef) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if ref <= n.mark {
		return
	}
	if n.seen[ref] = struct{}{}; len(n.seen) > maxNewcomers {
		n.mark = slices.Sorted(maps.Keys(n.seen))[maxNewcomers/2]
		maps.DeleteFunc(n.seen, func(ref TaskRef, _ struct{}) bool { return ref <= n.mark })
	}
}

func (n *newcomers) neverStored(ref TaskRef) bool {
	if n == nil {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	_, seen := n.seen[ref]
	return ref > n.mark && !seen
}
