package originator

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	maxRecordBatch = 256
	// recordPause follows each message that was not full, so that under load the next one carries more records.
	recordPause = 25 * time.Millisecond
	// recordPoll is how often the recorder looks for records that a dead replica has left.
	recordPoll = time.Second
	// maxSuspects bounds the records that are being retried alone.
	maxSuspects = 256
	// refusalsToGiveUp is how often governance must refuse a record that was sent alone before it is given up.
	refusalsToGiveUp = 3
)

// recorder sends one kind of RECORD (RFC 5.1, step 9), in batches.
//
// An error for a whole message does not say which record caused it, or whether any did. So the recorder halves the
// batch until one record fails alone. That record becomes a suspect: it is retried alone, and the others go on. It is
// given up only if governance keeps refusing it while accepting other records.
type recorder struct {
	kind store.RecordKind
	opts *Options
	wake async.Signal
	// busy is true from a wake-up until there is nothing left that can be sent now.
	busy    atomic.Bool
	retries outbox.Retries

	// Only step uses these fields.
	batchSize int
	suspects  map[protocol.ID]*suspect
	// postponed means that governance has asked, in this step, for a record to be sent again later.
	// storedAny means that it has taken one.
	postponed, storedAny bool
}

type suspect struct {
	failures int
	retryAt  time.Time
	// othersAccepted means that governance has accepted another record since this one became a suspect.
	othersAccepted bool
	// refusals counts the signed refusals of this record since then.
	refusals int
}

func newRecorder(kind store.RecordKind, opts *Options) *recorder {
	return &recorder{
		kind:      kind,
		opts:      opts,
		wake:      async.NewSignal(),
		retries:   outbox.Retries{Kind: protocol.TypeRecord, Metrics: opts.Metrics, Log: opts.Log},
		batchSize: maxRecordBatch,
		suspects:  map[protocol.ID]*suspect{},
	}
}

func (r *recorder) wakeUp() {
	r.busy.Store(true)
	r.wake.Raise()
}

// step sends what it can, and returns how long to wait if nothing wakes the recorder. The pauses that a wake-up must
// not shorten happen inside it.
func (r *recorder) step(ctx context.Context) time.Duration {
	r.busy.Store(!r.retries.Failing())
	var more bool
	r.postponed, r.storedAny = false, false
	err := async.Protect(func() (err error) {
		more, err = r.sendOwed(ctx)
		return err
	})
	if err != nil {
		r.busy.Store(false)
		r.retries.Pause(ctx, err, "cannot send RECORDs; they are kept and will be tried again")
		return 0
	}
	r.retries.Succeeded()
	r.busy.Store(more || r.postponed || len(r.wake) > 0)
	if !more {
		async.Sleep(ctx, recordPause)
	}
	if more || r.postponed {
		return 0
	}
	return recordPoll
}

// sendOwed sends one batch, and then one suspect that is due. It reports whether more can be sent at once.
func (r *recorder) sendOwed(ctx context.Context) (more bool, err error) {
	owed, err := r.opts.Store.Unrecorded(ctx, r.kind, r.batchSize+len(r.suspects))
	if err != nil {
		return false, err
	}
	maps.DeleteFunc(r.suspects, func(id protocol.ID, _ *suspect) bool {
		return !slices.ContainsFunc(owed, func(d *store.Delegation) bool { return d.ID == id })
	})
	var batch, due []*store.Delegation
	for _, d := range owed {
		suspect := r.suspects[d.ID]
		switch {
		case suspect == nil && len(batch) < r.batchSize:
			batch = append(batch, d)
		case suspect != nil && !time.Now().Before(suspect.retryAt):
			due = append(due, d)
		}
	}
	more = len(batch) == r.batchSize || len(due) > 1
	if len(batch) > 0 {
		err = r.send(ctx, batch)
		switch {
		case err == nil:
			r.batchSize = min(2*r.batchSize, maxRecordBatch)
		case !mayBeCausedByRecord(err):
			return false, err
		case len(batch) > 1:
			r.batchSize = len(batch) / 2
			return true, nil
		default:
			return false, errors.Join(err, r.retryAlone(batch[0], err))
		}
	}
	if len(due) > 0 {
		if err := r.send(ctx, due[:1]); err != nil {
			r.opts.Metrics.Retried(protocol.TypeRecord)
			return false, r.retryAlone(due[0], err)
		}
	}
	// A batch of records that governance postpones is not sent again without a pause.
	return more && r.storedAny, nil
}

// send sends one RECORD message, and stores what its receipt says.
func (r *recorder) send(ctx context.Context, batch []*store.Delegation) error {
	records := make([]protocol.Record, len(batch))
	for i, d := range batch {
		records[i] = recordOf(d)
	}
	receipt, err := r.opts.Governance.Record(ctx, records)
	if err != nil {
		return err
	}
	for _, suspect := range r.suspects {
		suspect.othersAccepted = true
	}
	for _, refused := range receipt.Refused {
		if refused.Index >= 0 && refused.Index < len(batch) {
			r.logGivenUp(batch[refused.Index], refused.Error)
		}
	}
	var taken []*store.Delegation
	for i, d := range batch {
		if slices.Contains(receipt.Later, i) {
			r.postponed = true
		} else {
			taken = append(taken, d)
		}
	}
	if len(taken) == 0 {
		return nil
	}
	r.storedAny = true
	return r.opts.Store.Recorded(taken)
}

// retryAlone schedules another try for a record that failed when it was sent alone, or gives it up.
func (r *recorder) retryAlone(d *store.Delegation, cause error) error {
	if r.suspects[d.ID] == nil {
		if len(r.suspects) == maxSuspects {
			return nil
		}
		r.suspects[d.ID] = &suspect{}
	}
	suspect := r.suspects[d.ID]
	suspect.failures++
	suspect.retryAt = time.Now().Add(outbox.RetryDelay(suspect.failures, cause))
	refusal := protocol.AsError(cause)
	if refusal == nil || refusal.Retryable || !suspect.othersAccepted {
		return nil
	}
	suspect.refusals++
	if suspect.refusals < refusalsToGiveUp {
		return nil
	}
	r.logGivenUp(d, refusal)
	return r.opts.Store.Recorded([]*store.Delegation{d})
}

func (r *recorder) logGivenUp(d *store.Delegation, cause *protocol.Error) {
	r.opts.Metrics.Abandoned(protocol.TypeRecord, 1)
	withDelegation(r.opts.Log.Error(), d).Err(cause).Msg("governance refused a RECORD")
}

// mayBeCausedByRecord reports whether a message might succeed without one of its records. It is false for an outage,
// a wrong key and a 429.
func mayBeCausedByRecord(err error) bool {
	if failed, ok := errors.AsType[*signedhttp.NoAnswer](err); ok {
		return slices.Contains([]int{
			http.StatusBadRequest, http.StatusForbidden, http.StatusRequestEntityTooLarge,
			http.StatusInternalServerError,
		}, failed.Status)
	}
	return protocol.AsError(err) != nil
}

func recordOf(d *store.Delegation) protocol.Record {
	return protocol.Record{
		DelegationID: d.ID,
		AppID:        d.Originator,
		Delegate:     d.Delegate,
		CapabilityID: d.CapabilityID,
		UserID:       d.Terms.UserID,
		Status:       d.Status,
		ErrorCode:    d.ErrorCode(),
		DurationMS:   d.DurationMS,
		Tokens:       d.Tokens,
		ResultSHA256: d.ResultSHA256,
		Traceparent:  d.Terms.Span.Self,
	}
}
