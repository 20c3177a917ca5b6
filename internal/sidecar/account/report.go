package account

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// reporter sends the reports that accounts owe to governance, many in one message. A report is a running total, so
// it does no harm if two replicas send the same one.
type reporter struct {
	Options
	wake async.Signal
	// failures counts the failed tries since the last success.
	failures atomic.Int64
	// limit is the most reports in a message. It shrinks if governance finds a message too large.
	limit int
}

// send sends one message if a report is due, and returns the time until it should run again.
func (r *reporter) send(ctx context.Context) time.Duration {
	due, next, err := r.Store.DueReports(ctx, r.limit)
	switch {
	case err != nil:
		return pollInterval
	case len(due) > 0:
		if err := r.deliver(ctx, due); err != nil {
			// The pause is here, because a loop's own pause ends whenever a call is settled.
			async.Sleep(ctx, r.noteFailure(ctx, err))
		} else {
			r.failures.Store(0)
		}
		return 0
	case !next.IsZero():
		return min(max(r.Store.Until(next), time.Millisecond), pollInterval)
	case r.Store.Shared():
		return pollInterval
	}
	return idlePause
}

func (r *reporter) deliver(ctx context.Context, accounts []*store.Account) error {
	reports := make([]protocol.MeterReport, len(accounts))
	for i, a := range accounts {
		reports[i] = protocol.MeterReport{
			DelegationID: a.Ref.ID(), AppID: a.Originator,
			Models: protocol.List[protocol.ModelUsage](a.Spent), Final: a.Final(),
		}
	}
	receipt, err := r.Governance.Meter(ctx, reports)
	if err != nil {
		return err
	}
	for _, refused := range receipt.Refused {
		if refused.Index >= 0 && refused.Index < len(reports) && refused.Error != nil {
			r.Metrics.Abandoned(protocol.TypeMeter, 1)
			r.Log.Error().Str("delegation_id", string(reports[refused.Index].DelegationID)).Err(refused.Error.Brief()).
				Msg("governance refused a report of model calls, so it is not sent again")
		}
	}
	return r.Store.Reported(accounts)
}

// noteFailure returns the pause before the next try. Even a refusal of the whole message is tried again, because a
// governance server that does not know METER may be upgraded.
func (r *reporter) noteFailure(ctx context.Context, err error) time.Duration {
	if signedhttp.TooLarge(err) != nil {
		r.limit = max(r.limit/2, 1)
	}
	failures := r.failures.Add(1)
	r.Metrics.Retried(protocol.TypeMeter)
	if failures == 1 && ctx.Err() == nil {
		message := "cannot report model calls to governance; will try again"
		if signedhttp.StatusOf(err) == http.StatusNotFound {
			message = "governance does not know reports of model calls, and charges only what results say; upgrade it"
		}
		r.Log.Warn().Err(err).Msg(message)
	}
	return outbox.RetryDelay(int(failures), err)
}
