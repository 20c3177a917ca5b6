package webhook

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

const (
	// giveUpAfter is how long a notification is tried.
	giveUpAfter = 24 * time.Hour
	// maxOwed is how many notifications a sweep leaves for one receiver.
	maxOwed    = 100_000
	sweepEvery = 10 * time.Second
)

// sweep gives up the notifications that are too old or too many. The bound is kept here, so that the commit of an
// event never has to count. The store logs its own failures, and the next sweep tries again.
func (s *Sender) sweep(ctx context.Context) time.Duration {
	queue := s.opts.Queue
	backlogs, _ := queue.Backlogs(ctx)
	s.problems.noteSweep(backlogs)
	cutoff := queue.Now().Add(-giveUpAfter)
	for _, b := range backlogs {
		if b.Oldest.Before(cutoff) {
			n, _ := queue.DropOlder(ctx, b.Lane, cutoff)
			s.reportGivenUp(b.Lane, n, fmt.Sprintf("not delivered within %.0f hours", giveUpAfter.Hours()))
		}
		if b.Count > s.maxOwed {
			n, _ := queue.DropExcess(ctx, b.Lane, s.maxOwed)
			s.reportGivenUp(b.Lane, n, fmt.Sprintf("more than %d were owed to the receiver", s.maxOwed))
		}
	}
	return sweepEvery
}

func (s *Sender) reportGivenUp(lane string, count int, reason string) {
	if count == 0 {
		return
	}
	r, _ := s.receiver(lane)
	s.problems.noteLoss(lane, count, reason)
	s.opts.Metrics.Abandoned(protocol.TypeNotification, count)
	s.opts.Log.Error().
		Str("receiver", cmp.Or(r.Name, "no longer in the config")).
		Int("count", count).
		Str("reason", reason).
		Msg("gave up notifications")
}

// owed sums up what is owed to the receivers of the config.
func (s *Sender) owed(ctx context.Context) (owed telemetry.Owed, err error) {
	backlogs, err := s.opts.Queue.Backlogs(ctx)
	for _, b := range backlogs {
		if _, known := s.receiver(b.Lane); known {
			owed.Count += b.Count
			owed.Oldest = max(owed.Oldest, s.opts.Queue.Now().Sub(b.Oldest))
		}
	}
	return owed, err
}
