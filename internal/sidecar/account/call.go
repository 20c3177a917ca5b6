package account

import (
	"context"
	"sync"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Call is a model call whose reservation is committed. The first of Settle, Release, Forfeit and Close decides its
// cost. None of them waits for the store.
type Call struct {
	// Output is the most output that the provider may be asked for.
	Output int64

	service *Service
	stored  store.ModelCall
	attempt int
	ctx     context.Context
	cancel  context.CancelCauseFunc
	charged sync.Once
}

// Context returns the context under which to forward the call. When the task or its attempt ends, so does the context,
// and its cause is then a *protocol.Error with the code TASK_ENDED.
func (c *Call) Context() context.Context { return c.ctx }

// Settle charges what the provider has counted.
func (c *Call) Settle(usage protocol.ModelUsage) { c.charge(usage, store.KnownAll) }

// Release charges nothing, for a call on which the provider has certainly done no work.
func (c *Call) Release() { c.charge(protocol.ModelUsage{}, store.KnownAll) }

// Forfeit charges the reservation, for a call that broke off or whose usage cannot be read. If the provider had
// already reported more input or output than that, the figure in seen is charged.
func (c *Call) Forfeit(seen protocol.ModelUsage) {
	known := store.KnownNothing
	if max(seen.Input, seen.CachedInput, seen.CacheWrite) > 0 {
		known = store.KnownInput
	}
	reserved := c.stored.Reserved
	seen.Input = max(seen.Input, reserved.Input-bounded(seen.CachedInput)-bounded(seen.CacheWrite))
	seen.Output = max(seen.Output, reserved.Output)
	c.charge(seen, known)
}

// Close charges the reservation unless the call has a cost already, and ends its context.
func (c *Call) Close() {
	c.Forfeit(protocol.ModelUsage{})
	c.cancel(nil)
}

// charge stores the cost in the background, and repeats the write until it succeeds. If the process stops first, the
// call costs its reservation.
func (c *Call) charge(usage protocol.ModelUsage, known store.Known) {
	cost := protocol.ModelUsage{
		Model: c.stored.Reserved.Model, Input: bounded(usage.Input), CachedInput: bounded(usage.CachedInput),
		CacheWrite: bounded(usage.CacheWrite), Output: bounded(usage.Output),
	}
	s := c.service
	c.charged.Do(func() {
		s.group.Go(func(ctx context.Context) {
			defer s.leave(c)
			for failures := 1; s.store.SettleCall(&c.stored, cost, known) != nil; failures++ {
				if !async.Sleep(ctx, min(async.Backoff(failures), pollInterval)) {
					return
				}
			}
			s.reporter.wake.Raise()
		})
	})
}
