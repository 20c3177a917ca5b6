package originator

import (
	"context"
	"slices"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// ApplyStops carries out governance's orders for the delegations that this app sent, and ignores the others. It returns
// nil once all are stored. An order for a delegation that has ended costs one read.
func (s *Service) ApplyStops(ctx context.Context, stops []protocol.Stop) error {
	return async.Each(stops, endBatch, func(order protocol.Stop) error {
		if order.Sender() != s.opts.AppID {
			return nil
		}
		d, err := s.store.DelegationBrief(ctx, order.DelegationID)
		if d == nil || d.Originator != order.Originator {
			return err
		}
		// Governance stops only what it has allowed, or what waits for approval.
		return s.cancel(asAllowed(d), order.Cause())
	})
}

// DropApps cancels the open delegations to apps that have left the directory.
func (s *Service) DropApps(ctx context.Context, apps []string) error {
	open, err := s.store.OpenDelegations(ctx)
	if err != nil {
		return err
	}
	return async.Each(open, endBatch, func(d *store.Delegation) error {
		if !slices.Contains(apps, d.Delegate) {
			return nil
		}
		return s.cancel(d, protocol.LeftDirectory(d.Delegate))
	})
}
