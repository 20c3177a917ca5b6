package sidecar

import (
	"context"
	"errors"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// lastMessagesTime is how long the last CANCELs and results may take to reach an app that has left the directory.
const lastMessagesTime = time.Second

// applyStops carries out governance's orders.
func (s *sidecar) applyStops(ctx context.Context, orders []protocol.Stop) error {
	var stops, decided []protocol.Stop
	for _, order := range orders {
		if order.AskAgain {
			decided = append(decided, order)
		} else {
			stops = append(stops, order)
		}
	}
	return errors.Join(s.originator.AskAgain(decided), s.stop(ctx, stops))
}

// stop ends work. Tasks come first: an agent that saw its child end before its own task did could still answer, or
// delegate again.
func (s *sidecar) stop(ctx context.Context, stops []protocol.Stop) error {
	if len(stops) == 0 {
		return nil
	}
	return errors.Join(s.delegate.ApplyStops(ctx, stops), s.originator.ApplyStops(ctx, stops))
}

// dropApps ends all work that involves apps which have left the directory, and gives up the messages that they are
// owed. Call it while they are still peers: governance no longer talks to them, so only these messages tell them to
// stop. It may be repeated.
func (s *sidecar) dropApps(ctx context.Context, apps []string) error {
	if len(apps) == 0 {
		return nil
	}
	if err := errors.Join(s.delegate.DropApps(ctx, apps), s.originator.DropApps(ctx, apps)); err != nil {
		return err
	}
	var owed []string
	var err error
	sending, cancel := context.WithTimeout(ctx, lastMessagesTime)
	defer cancel()
	async.Await(sending, func() bool {
		owed, err = s.store.Owed(ctx, apps)
		return len(owed) == 0
	})
	for _, app := range owed {
		cancels, results, err := s.store.GiveUp(app)
		if err != nil {
			return err
		}
		s.Metrics.Abandoned(protocol.TypeCancel, cancels)
		s.Metrics.Abandoned(protocol.TypeDelegateResult, results)
		s.Log.Warn().Str("peer", app).Int("cancels", cancels).Int("results", results).
			Msg("gave up the messages for an app that was removed from the directory")
	}
	return err
}
