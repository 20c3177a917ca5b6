package originator

import (
	"context"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/store"
)

const (
	recordBatch = 256
	// recordPace is the least time between two RECORDs, which lets them gather under load. The first after a lull goes at once.
	recordPace = 25 * time.Millisecond
)

func (s *Service) wakeRecorder() {
	s.recording.Store(true)
	s.toRecord.Raise()
}

// record sends a RECORD for every delegation that ends (RFC 5.1, step 9).
func (s *Service) record(ctx context.Context) {
	// The poll finds what a replica that died has left.
	poll := time.NewTicker(time.Second)
	defer poll.Stop()
	for failures := 0; ctx.Err() == nil; {
		sent, err := s.recordOnce(ctx)
		if err != nil {
			if failures++; failures == 1 && ctx.Err() == nil {
				s.opts.Log.Warn().Err(err).Msg("cannot send RECORDs; they are kept and will be tried again")
			}
			s.opts.Metrics.Retried(protocol.TypeRecord)
			s.recording.Store(false)
			async.Sleep(ctx, time.Until(outbox.NextTry(failures, err)))
			continue
		}
		if failures = 0; sent == recordBatch {
			continue
		}
		s.recording.Store(len(s.toRecord) > 0)
		if sent > 0 {
			async.Sleep(ctx, recordPace)
		}
		select {
		case <-ctx.Done():
		case <-s.toRecord:
		case <-poll.C:
		}
	}
}

func (s *Service) recordOnce(ctx context.Context) (sent int, err error) {
	owed, err := s.store.Unrecorded(ctx, recordBatch)
	if len(owed) == 0 {
		return 0, err
	}
	records := make([]protocol.Record, len(owed))
	for i, d := range owed {
		records[i] = protocol.Record{
			DelegationID: d.ID,
			AppID:        d.Originator,
			Delegate:     d.Delegate,
			CapabilityID: d.CapabilityID,
			Status:       d.Status,
			ErrorCode:    d.ErrorCode(),
			DurationMS:   d.DurationMS,
			Tokens:       d.Tokens,
			ResultSHA256: d.ResultSHA256,
			Traceparent:  d.Terms.Span.Self,
		}
	}
	receipt, err := s.opts.Governance.Record(ctx, records)
	if refusal := protocol.AsError(err); refusal != nil {
		for _, d := range owed {
			s.recordRefused(d, refusal)
		}
	} else if err != nil {
		return 0, err
	} else {
		for _, refused := range receipt.Refused {
			if refused.Index >= 0 && refused.Index < len(owed) {
				s.recordRefused(owed[refused.Index], refused.Error)
			}
		}
	}
	return len(owed), s.store.Recorded(owed)
}

func (s *Service) recordRefused(d *store.Delegation, cause *protocol.Error) {
	s.opts.Metrics.Abandoned(protocol.TypeRecord, 1)
	s.logFor(s.opts.Log.Error(), d).Err(cause).Msg("governance refused a RECORD")
}
