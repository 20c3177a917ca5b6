package outbox

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

// RetryDelay returns the pause after the given number of failed tries, the last of which ended in err.
func RetryDelay(failures int, err error) time.Duration {
	return max(async.Backoff(failures), signedhttp.RetryAfter(err))
}

// Retries paces a loop that sends many owed messages of one kind together, and so needs no Pump.
type Retries struct {
	Kind    protocol.MessageType
	Metrics *telemetry.Metrics
	Log     zerolog.Logger

	// failures counts the failed tries since the last success.
	failures atomic.Int64
}

// Failing reports whether the last try failed. Any goroutine may call it.
func (r *Retries) Failing() bool { return r.failures.Load() > 0 }

// Succeeded notes a try that got through.
func (r *Retries) Succeeded() { r.failures.Store(0) }

// Pause notes a try that failed with err, and waits until the next is due. It logs the warning once for each outage.
// The loop's own pause would not do, because new work ends that.
func (r *Retries) Pause(ctx context.Context, err error, warning string) {
	failures := r.failures.Add(1)
	if failures == 1 && ctx.Err() == nil {
		r.Log.Warn().Err(err).Msg(warning)
	}
	r.Metrics.Retried(r.Kind)
	async.Sleep(ctx, RetryDelay(int(failures), err))
}
