package watch

import (
	"context"
	"maps"
	"slices"
	"time"

	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

const (
	// policyPause is how long a watch waits for this replica's part of the policy if it arrives with another. Policies
	// have no order, so without it a sidecar would go back and forth at full speed while two replicas differ.
	policyPause = time.Second
	// partsRoom bounds the bytes of the parts that are being sent. A watch that finds no room looks again after
	// roomPause, and can bring orders to stop in the meantime.
	partsRoom = 8 * protocol.MaxPolicyPart
	roomPause = 100 * time.Millisecond
)

// SetPolicy makes p the policy whose parts the watches bring. It wakes only the apps whose part has changed.
func (h *Hub) SetPolicy(p *policy.Policy) {
	old := h.policy.Swap(p)
	h.mu.Lock()
	appIDs := slices.Collect(maps.Keys(h.held))
	h.mu.Unlock()
	for _, appID := range appIDs {
		if old == nil || old.PartDigest(appID) != p.PartDigest(appID) {
			h.wakeApp(appID)
		}
	}
}

// partWait is one watch's wait for its part of the policy.
type partWait struct {
	hub   *Hub
	appID string
	watch *protocol.Watch
	// arrived is when the watch came, and first is the policy of that moment.
	arrived time.Time
	first   *policy.Policy
	// again fires when it is time to call take again. It is nil if only a reload can change anything.
	again <-chan time.Time
}

func (h *Hub) newPartWait(appID string, w *protocol.Watch) *partWait {
	return &partWait{hub: h, appID: appID, watch: w, arrived: time.Now(), first: h.policy.Load()}
}

// take returns the part if it is to be sent now, and otherwise nil. The part holds its room until ctx ends.
func (pw *partWait) take(ctx context.Context) *protocol.PolicyPart {
	pw.again = nil
	w, current := pw.watch, pw.hub.policy.Load()
	if !w.WantsPolicy || current == nil || current.PartDigest(pw.appID) == w.PolicyDigest {
		return nil
	}
	mayBeOlder := current == pw.first && w.PolicyDigest != "" && !w.NoWait
	if left := policyPause - time.Since(pw.arrived); mayBeOlder && left > 0 {
		pw.again = time.After(left)
		return nil
	}
	size := int64(current.PartSize(pw.appID))
	if !pw.hub.partsRoom.TryAcquire(size) {
		pw.again = time.After(roomPause)
		return nil
	}
	context.AfterFunc(ctx, func() { pw.hub.partsRoom.Release(size) })
	return current.Part(pw.appID)
}
