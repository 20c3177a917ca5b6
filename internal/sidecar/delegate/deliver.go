package delegate

import (
	"cmp"
	"context"
	"time"

	"imdp/internal/platform/outbox"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

// encodeResult builds the DELEGATE_RESULT (RFC 6.3). One that is over limits.max_body becomes a failure.
func (s *Service) encodeResult(
	t *store.Task, outcome protocol.Outcome, children []protocol.SubDelegation,
) (protocol.Outcome, []byte) {
	outcome.DurationMS = s.age(t).Milliseconds()
	outcome.SubDelegations = children
	result := protocol.DelegateResult{
		Envelope:     protocol.NewEnvelope(protocol.TypeDelegateResult),
		DelegationID: t.Ref.ID(),
		Delegate:     s.opts.AppID,
		Originator:   t.Originator,
		CapabilityID: t.CapabilityID,
		Outcome:      outcome,
	}
	message := result.Encode()
	if int64(len(message)) > s.opts.Limits.MaxBody && result.Result != nil {
		result.Status = protocol.StatusFailed
		result.Result = nil
		result.Error = backend.TooLarge(s.opts.Limits.MaxBody).Error
		message = result.Encode()
	}
	return result.Outcome, message
}

// delivery is the way that a result will take once it is committed: as the answer to its DELEGATE if reply is set, and
// otherwise to the callback.
type delivery struct {
	reply *reply
	slot  *outbox.Slot
	size  int
	// sendAt is the due time to store with the result.
	sendAt time.Time
}

// prepareDelivery chooses the way for the result of a task that is about to end. The caller must then call
// startDelivery or release.
func (s *Service) prepareDelivery(ref store.TaskRef, answered bool, result *protocol.Result) (way delivery) {
	if result != nil {
		way.size = len(result.Data)
	}
	waiting, reported := s.takeReply(ref)
	if waiting != nil && answered && way.size <= maxReply && !reported {
		way.reply = waiting
		way.sendAt = s.store.Now().Add(confirmWait)
		return way
	}
	waiting.give(nil)
	way.slot = s.pump.Reserve(ref.Sender(), way.size)
	way.sendAt = s.pump.SendAt(way.slot)
	return way
}

func (way delivery) release() {
	way.slot.Release()
	way.reply.give(nil)
}

// startDelivery sends the result of a task whose end is committed.
func (s *Service) startDelivery(way delivery, ended *store.Task) {
	if way.reply != nil {
		if ended.HasOutput {
			// The output must arrive first, and deliver sees to that.
			way.reply.give(nil)
		} else if way.reply.give(ended.Payload) {
			return
		}
		way.slot = s.pump.Reserve(ended.Ref.Sender(), way.size)
	}
	s.pump.Go(way.slot, func(ctx context.Context) error { return s.deliver(ctx, ended) })
}

// resend tries to deliver a result that the pump found due.
func (s *Service) resend(ctx context.Context, _, ref string) error {
	t, err := s.store.WholeTask(ctx, store.TaskRef(ref))
	if t == nil || t.SendAt.IsZero() {
		return cmp.Or(err, outbox.ErrNotSent)
	}
	return s.deliver(ctx, t)
}

// deliver posts a result to its callback (RFC 5.1, step 8).
func (s *Service) deliver(ctx context.Context, t *store.Task) error {
	s.flushOutput(ctx, t)
	err := s.opts.Peers.Result(ctx, t.Ref.Sender(), t.Terms.CallbackURL, t.Ref.ID(), t.Payload, t.Terms.Span.Self)
	if tooLarge := signedhttp.TooLarge(err); tooLarge != nil {
		if smaller, ok := smallerResult(t.Payload, tooLarge); ok {
			logFor(s.opts.Log.Warn(), t).Int("bytes", len(t.Payload)).
				Msg("the result was refused as too large, so a failure is sent in its place")
			defer s.pump.Wake()
			return s.store.ReplaceResult(t, smaller)
		}
	}
	if refusal := protocol.AsError(err); refusal != nil {
		s.opts.Metrics.Abandoned(protocol.TypeDelegateResult, 1)
		// The refusal's message stays out of the log, because it may name the keys of the agent's data.
		logFor(s.opts.Log.Error(), t).Str("code", string(refusal.Code.Public())).
			Msg("the sender refused the result, so it is not sent again")
		err = nil
	}
	if err == nil {
		s.store.Delivered(t)
		return nil
	}
	s.opts.Metrics.Retried(protocol.TypeDelegateResult)
	logFor(s.opts.Log.Debug(), t).Err(err).Msg("the result got no answer; will try again")
	// If this write fails, all results become due again when the store recovers.
	_ = s.store.PostponeResult(t, s.store.Now().Add(outbox.RetryDelay(t.Tries+1, err)))
	return err
}

// smallerResult returns the next thing to try after a result was refused as too large: first a failure with the same
// tokens and sub-delegations, and then one without the sub-delegations. It reports false if that is no smaller.
func smallerResult(message []byte, tooLarge *protocol.Error) (result protocol.DelegateResult, ok bool) {
	if protocol.Unmarshal(message, &result) != nil {
		return result, false
	}
	replaced := result.ErrorAuthor == protocol.AuthorSidecar && result.ErrorCode() == protocol.CodeLimitExceeded
	if !replaced {
		result.Status = protocol.StatusFailed
		result.Result = nil
		result.Question = nil
		result.Error = protocol.Errorf(protocol.CodeLimitExceeded,
			"the result could not be delivered: %s", tooLarge.Brief().Message)
		result.ErrorAuthor = protocol.AuthorSidecar
	}
	if len(result.Encode()) >= len(message) {
		result.SubDelegations = nil
	}
	return result, len(result.Encode()) < len(message)
}
