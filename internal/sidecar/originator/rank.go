package originator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// failurePenalty is how long a peer is ranked after the others once it has failed at a capability.
	failurePenalty = 30 * time.Second
	// maxFailures bounds the failures that are remembered.
	maxFailures = 4096
	// countLifetime is how long a count of open delegations is used. Counting reads every open row, which takes a
	// millisecond for 3,000 of them, so between counts this replica adds and subtracts its own.
	countLifetime = time.Second
)

// ranking orders the peers that offer a capability (RFC 6.1). Each replica learns of failures for itself.
type ranking struct {
	store *store.Store
	peers *signedhttp.Directory

	mu       sync.Mutex
	open     map[string]int
	counted  time.Time
	failedAt *simplelru.LRU[offerKey, time.Time]
}

type offerKey struct{ peer, capabilityID string }

func newRanking(store *store.Store, peers *signedhttp.Directory) *ranking {
	// NewLRU fails only for a size below one.
	failedAt, _ := simplelru.NewLRU[offerKey, time.Time](maxFailures, nil)
	return &ranking{store: store, peers: peers, open: map[string]int{}, failedAt: failedAt}
}

// health is the first criterion of the ranking. Lower is better.
type health int

const (
	healthy health = iota
	failedRecently
	unreachable
)

// sort orders offers by health, and then by the number of open delegations.
func (r *ranking) sort(ctx context.Context, offers []agentapi.Offer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.counted) > countLifetime {
		if open, err := r.store.OpenByDelegate(ctx); err == nil {
			r.open = open
			r.counted = time.Now()
		}
	}
	healthOf := map[string]health{}
	for _, offer := range offers {
		healthOf[offer.AppID] = r.health(offer)
	}
	slices.SortStableFunc(offers, func(a, b agentapi.Offer) int {
		return cmp.Or(
			cmp.Compare(healthOf[a.AppID], healthOf[b.AppID]),
			cmp.Compare(r.open[a.AppID], r.open[b.AppID]),
		)
	})
}

func (r *ranking) health(offer agentapi.Offer) health {
	if peer := r.peers.Find(offer.AppID); peer == nil || peer.Down() {
		return unreachable
	}
	if at, ok := r.failedAt.Peek(offerKey{offer.AppID, offer.ID}); ok && time.Since(at) < failurePenalty {
		return failedRecently
	}
	return healthy
}

// add changes the number of a peer's open delegations. Those that wait for approval do not count.
func (r *ranking) add(peer string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[peer] += n
}

func (r *ranking) ended(d *store.Delegation) {
	if d.NeverApproved() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[d.Delegate]--
	key := offerKey{d.Delegate, d.CapabilityID}
	if d.Status == protocol.StatusSuccess {
		r.failedAt.Remove(key)
	} else if anotherPeerMightSucceed(d) {
		r.failedAt.Add(key, time.Now())
	}
}

// anotherPeerMightSucceed reports whether a delegation failed because of the state of its delegate, and not because of
// the request or of governance.
func anotherPeerMightSucceed(d *store.Delegation) bool {
	if d.Error == nil || d.RecordOwed == store.RecordUnallowed {
		return false
	}
	return d.Error.Retryable || d.Status == protocol.StatusTimeout || d.Error.Code == protocol.CodeExecutionInterrupted
}
