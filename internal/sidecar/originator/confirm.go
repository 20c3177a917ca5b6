package originator

import (
	"context"
	"slices"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

const (
	// maxUnconfirmed bounds the ids that are kept for one peer. A result that is not confirmed is only sent again.
	maxUnconfirmed = 1024
	// repostTime is how soon a peer posts a result that is not confirmed to the callback.
	repostTime = 1500 * time.Millisecond
)

// confirmations holds, for each peer, the results that came as the answer to a DELEGATE and have been stored. The
// next DELEGATEs to that peer list them, so that it need not post them to the callback.
type confirmations struct {
	mu     sync.Mutex
	byPeer map[string][]protocol.ID
	// lastAdded is when the newest of them came.
	lastAdded time.Time
}

func (c *confirmations) add(peer string, id protocol.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byPeer == nil {
		c.byPeer = map[string][]protocol.ID{}
	}
	if len(c.byPeer[peer]) < maxUnconfirmed {
		c.byPeer[peer] = append(c.byPeer[peer], id)
	}
	c.lastAdded = time.Now()
}

// remove forgets a result that its peer has posted to the callback.
func (c *confirmations) remove(peer string, id protocol.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.byPeer[peer], id); i >= 0 {
		c.byPeer[peer] = slices.Delete(c.byPeer[peer], i, i+1)
	}
}

// settled reports whether no peer is about to post a result that is not confirmed.
func (c *confirmations) settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ids := range c.byPeer {
		if len(ids) > 0 {
			// A peer may be down, or have posted to another replica.
			return time.Since(c.lastAdded) >= repostTime
		}
	}
	return true
}

// take removes and returns the oldest ids of a peer, as many as fit in room bytes of one DELEGATE.
func (c *confirmations) take(peer string, room int64) []protocol.ID {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := c.byPeer[peer]
	count := 0
	for ; count < min(len(ids), protocol.MaxStoredResults); count++ {
		if room -= int64(len(ids[count]) + len(`"",`)); room < 0 {
			break
		}
	}
	if count > 0 {
		c.byPeer[peer] = ids[count:]
	}
	return ids[:count:count]
}

// takeAnswer stores the result that a peer gave as its answer to a DELEGATE, and reports whether it did. If not, the
// peer still owes the result.
func (t *try) takeAnswer(ctx context.Context, result *protocol.DelegateResult) bool {
	if result == nil || t.Result(ctx, t.d.Delegate, result) != nil {
		return false
	}
	t.confirmations.add(t.d.Delegate, t.d.ID)
	return true
}

// AwaitUnconfirmed waits at a shutdown, when no DELEGATE will confirm the last quick results, until their peers have
// posted them to the callback or ctx ends. Otherwise the peers would owe them for as long as this sidecar is down.
func (s *Service) AwaitUnconfirmed(ctx context.Context) { async.Await(ctx, s.confirmations.settled) }
