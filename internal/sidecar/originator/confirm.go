package originator

import (
	"context"
	"sync"

	"imdp/internal/protocol"
)

// maxUnconfirmed bounds the ids that are kept for one peer. A result that is not confirmed is only sent again.
const maxUnconfirmed = 1024

// confirmations holds, for each peer, the results that came as the answer to a DELEGATE and have been stored. The
// next DELEGATEs to that peer list them, so that it need not post them to the callback.
type confirmations struct {
	mu     sync.Mutex
	byPeer map[string][]protocol.ID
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
