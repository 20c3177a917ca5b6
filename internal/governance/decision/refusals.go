package decision

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// The audit log is kept for ever, and a refusal counts against no budget or rate of the policy. These limits stop one
// app from filling the disk with refusals. They apply to each signer, and to each of the two kinds of refusal.
const (
	defaultRefusalRate = 100 // per second
	refusalBurst       = protocol.MaxBatch
	// reportPeriod is how often the refusals that were over the rate are summed up in one entry.
	reportPeriod = 10 * time.Second
)

// ErrThrottled answers a message that would be stored as a refusal, when its signer is over the rate for those.
// Nothing is stored for the message, so it can be sent again.
var ErrThrottled = protocol.Errorf(protocol.CodeOverloaded,
	"this app has had too many refusals, and this would be another; try again later").RetryAfter(1)

// throttled answers a message whose denial is not stored, because its signer is over the rate for refusals. Work that
// is suspended is denied all the same, so that a busy app's delegations end and do not queue up behind that rate.
func throttled(denial *protocol.Decision) protocol.Ruling {
	if denial.ReasonCode == protocol.ReasonSuspended {
		return protocol.Ruling{Decision: denial}
	}
	return protocol.Ruling{Error: ErrThrottled}
}

// refusalLimits holds a throttle for each kind of refusal. They are separate so that a flood of denials cannot stop a
// sidecar from delivering its records.
type refusalLimits struct {
	// denials limits the REQUESTs and VERIFYs that are denied or in conflict.
	denials *async.Throttle
	// records limits the records that are refused, or whose delegation was never requested.
	records *async.Throttle
}

func (s *Service) newThrottle(what string) *async.Throttle {
	rate := cmp.Or(s.opts.RefusalRate, defaultRefusalRate)
	return async.NewThrottle(rate, refusalBurst, reportPeriod, func(signer string, count int) {
		reason := fmt.Sprintf("%d %s were over the rate for refusals, and were not stored", count, what)
		s.opts.Log.Warn().Str("peer", signer).Int("count", count).Msg(reason)
		report := step{apply: func(j *judge) {
			j.Append(audit.Entry{Event: audit.EventThrottled, Signer: signer, Reason: reason})
		}}
		if err := s.commits.Do(context.Background(), []step{report}, 1); err != nil {
			s.opts.Log.Warn().Err(err).Msg("cannot add a count of throttled messages to the audit log")
		}
	})
}
