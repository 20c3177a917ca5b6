package decision

import (
	"context"
	"time"
)

// sweepPause is no longer than grace, so no ALLOW made during a pause can expire within it.
const sweepPause = grace

// sweep expires the ALLOWs that are overdue and applies retention. It only reads unless there is work.
func (s *Service) sweep(ctx context.Context) time.Duration {
	pause, err := s.expireOverdue(ctx)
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
			// At least a second, so that ALLOWs which expire close together share a commit.
			return min(max(next.Sub(now), time.Second), sweepPause), nil
		}
		err = s.submit(ctx, &job{size: len(keys), keys: keys, apply: func(t *turn) {
			for _, key := range keys {
				t.find(key)
			}
		}})
		if err != nil {
			return 0, err
		}
	}
}
