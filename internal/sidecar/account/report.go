package account

import (
	"context"
	"net/http"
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
	wake    async.Signal
	retries outbox.Retries
	// limit is the most reports in a message. It shrinks if governance finds a message too large.
	limit int
}

func newReporter(opts Options) *reporter {
	return &reporter{
		Options: opts,
		wake:    async.NewSignal(),
		retries: outbox.Retries{Kind: protocol.TypeMeter, Metrics: opts.Metrics, Log: opts.Log},
		limit:   batchSize,
	}
}

// send sends one message if a report is due, and returns the time until it should run again.
func (r *reporter) send(ctx context.Context) time.Duration {
	due, next, err := r.Store.DueReports(ctx, r.limit)
	switch {
	case err != nil:
		return pollInterval
	case len(due) > 0:
		if err := r.deliver(ctx, due); err != nil {
			r.pauseAfter(ctx, err)
		} else {
			r.retries.Succeeded()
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

// pauseAfter waits until the next try is due. Even a refusal of the whole message is tried again, because a governance
// server that does not know METER may be upgraded.
func (r *reporter) pauseAfter(ctx context.Context, err error) {
	if signedhttp.TooLarge(err) != nil {
		r.limit = max(r.limit/2, 1)
	}
	warning := "cannot report model calls to governance; will try again"
	if signedhttp.StatusOf(err) == http.StatusNotFound {
		warning = "governance does not know reports of model calls, and charges only what results say; upgrade it"
	}
	r.retries.Pause(ctx, err, warning)
}
