package decision

import (
	"context"
	"time"
)

// sweepPause is not longer than grace, so an ALLOW that is given during a pause cannot expire before the pause ends.
const sweepPause = grace

// sweep expires the ALLOWs and approvals that are overdue, deletes old orders to stop, and applies retention.
// It only reads unless there is work.
func (s *Service) sweep(ctx context.Context) time.Duration {
	pause, err := s.expireOverdue(ctx)
	if err == nil {
		err = s.opts.Ledger.PruneStops(ctx, s.opts.Clock())
	}
	if err == nil && s.opts.Retention > 0 {
		err = s.opts.Ledger.Prune(ctx, s.opts.Clock().Add(-s.opts.Retention))
		pause = min(pause, max(s.opts.Retention, time.Second))
	}
	if err != nil && ctx.Err() == nil {
		s.opts.Log.Warn().Err(err).Msg("cannot sweep the ledger; will try again")
		return 5 * time.Second
	}
	return pause
}

func (s *Service) expireOverdue(ctx context.Context) (pause time.Duration, _ error) {
	for {
		now := s.opts.Clock()
		keys, next, err := s.opts.Ledger.Overdue(ctx, now)
		switch {
		case err != nil:
			return 0, err
		case len(keys) == 0 && next.IsZero():
			return sweepPause, nil
		case len(keys) == 0:
			// Wait at least a second, so that ALLOWs which expire close together share a commit.
			return min(max(next.Sub(now), time.Second), sweepPause), nil
		}
		// Looking up an overdue delegation expires it.
		expire := step{keys: keys, apply: func(j *judge) {
			for _, key := range keys {
				j.find(key)
			}
		}}
		if err := s.commits.Do(ctx, []step{expire}, len(keys)); err != nil {
			return 0, err
		}
	}
}
