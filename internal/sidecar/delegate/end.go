package delegate

import (
	"cmp"
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/outbox"
	"imdp/internal/sidecar/store"
)

// Result takes the answer of an agent that holds the task's token. One answer is taken, even after the end.
func (s *Service) Result(ctx context.Context, t *store.Task, answer *agentapi.Answer) (*agentapi.ResultReceipt, error) {
	receipt, err := s.answer(ctx, t, store.InAttempt(t), answer)
	if receipt == nil && err == nil {
		return nil, store.ErrAttemptOver()
	}
	return receipt, err
}

// answer ends the task or, if it has ended without an answer, settles its usage. The receipt is nil if it did neither.
func (s *Service) answer(
	ctx context.Context,
	t *store.Task,
	guard store.Guard,
	answer *agentapi.Answer,
) (*agentapi.ResultReceipt, error) {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	if err != nil {
		return nil, err
	}
	outcome := outcomeOf(answer)
	if outcome.ErrorCode() != protocol.CodeResultInvalid {
		outcome.Result = &protocol.Result{
			ContextType:   capability.Output.ContextType,
			SchemaVersion: capability.Output.SchemaVersion,
			Data:          answer.Data,
		}
	}
	outcome = capability.CheckOutcome(outcome, s.opts.Limits.MaxNesting)
	ended, err := s.end(t, guard, outcome, true)
	late := ended == nil && err == nil
	if late {
		if ended, err = s.store.SettleTask(t, outcome.Tokens); ended != nil {
			s.pump.Wake()
		}
	}
	if ended == nil {
		return nil, err
	}
	return &agentapi.ResultReceipt{Status: ended.Status, Error: ended.Failure, Late: late}, nil
}

// outcomeOf reads all of an answer but its data.
func outcomeOf(answer *agentapi.Answer) protocol.Outcome {
	o := protocol.Outcome{Status: cmp.Or(answer.Status, protocol.StatusSuccess), Error: answer.Error}
	o.Tokens = answer.Tokens.Reported()
	var fault *protocol.Error
	if !o.Status.Ended() || o.Status == protocol.StatusTimeout {
		fault = protocol.Invalid(
			"/status",
			`must be SUCCESS, PARTIAL, FAILED or REJECTED, and the result belongs under "data"`,
		)
	}
	switch {
	case fault != nil:
		fault.Code = protocol.CodeResultInvalid
		o.Status, o.Error = protocol.StatusFailed, fault
	case o.Error == nil && (o.Status == protocol.StatusFailed || o.Status == protocol.StatusRejected):
		o.Error = protocol.Errorf(protocol.CodeAgentError, "the agent answered %s and gave no error", o.Status)
	case o.Error != nil && o.Error.Code == "":
		o.Error.Code = protocol.CodeAgentError
	}
	return o
}

// Cancel takes a peer's CANCEL. If its DELEGATE has yet to come, that will be refused.
func (s *Service) Cancel(ctx context.Context, sender string, m *protocol.Cancel) error {
	cause := protocol.Errorf(protocol.CodeCancelled, "%s cancelled the delegation", sender)
	t := &store.Task{
		Ref:        store.NewTaskRef(sender, m.DelegationID),
		Originator: m.DelegationID.Chain(sender)[0],
		CreatedAt:  store.Now(),
	}
	if stored, err := s.refuse(t, cause); stored || err != nil {
		return err
	}
	return s.stop(ctx, t.Ref, protocol.Failed(cause))
}

// stop ends a task from outside, whatever it is doing.
func (s *Service) stop(ctx context.Context, ref store.TaskRef, outcome protocol.Outcome) error {
	for {
		t, err := s.store.Task(ctx, ref)
		if t == nil || !t.Open() {
			return err
		}
		if ended, err := s.end(t, store.WhileOpen(t), outcome, false); ended != nil || err != nil {
			return err
		}
	}
}

// end ends a task if the guard holds, stops its agent and its children, and sends its result. It returns the task as it now is, or nil.
func (s *Service) end(t *store.Task, guard store.Guard, outcome protocol.Outcome, answered bool) (*store.Task, error) {
	size := 0
	if outcome.Result != nil {
		size = len(outcome.Result.Data)
	}
	if t.Attempt == 0 {
		// The agent never began, so the originator is not charged.
		outcome.Tokens = &protocol.Tokens{}
	}
	slot := s.pump.Reserve(t.Ref.Sender(), size)
	ended, children, err := s.store.EndTask(t, store.Ending{
		Guard:    guard,
		Answered: answered,
		SendAt:   slot.SendAt(),
		Seal: func(children []protocol.SubDelegation) (protocol.Outcome, []byte) {
			return s.seal(t, outcome, children)
		},
		Cancelled: protocol.Failed(
			protocol.Errorf(protocol.CodeCancelled, "the task that made this delegation has ended"),
		),
	})
	if ended == nil {
		slot.Release()
		return nil, err
	}
	s.pump.Go(slot, func(ctx context.Context) error { return s.deliver(ctx, ended) })
	s.abort(t.Ref)
	if epoch, _ := s.store.Epoch(); t.Owner != epoch || !answered {
		s.replicas.Notify(string(t.Ref))
	}
	s.opts.ChildrenCancelled(children)
	s.account(ended)
	return ended, nil
}

// seal makes the DELEGATE_RESULT (RFC 6.3).
func (s *Service) seal(
	t *store.Task,
	outcome protocol.Outcome,
	children []protocol.SubDelegation,
) (protocol.Outcome, []byte) {
	outcome.DurationMS, outcome.SubDelegations = max(time.Since(t.CreatedAt).Milliseconds(), 0), children
	message := protocol.DelegateResult{
		Envelope: protocol.NewEnvelope(protocol.TypeDelegateResult), DelegationID: t.Ref.ID(),
		Delegate: s.opts.AppID, Originator: t.Originator, CapabilityID: t.CapabilityID, Outcome: outcome,
	}.Encode()
	if int64(len(message)) > s.opts.Limits.MaxBody && outcome.Result != nil {
		outcome.Status, outcome.Result, outcome.Error = protocol.StatusFailed, nil, backend.TooLarge(
			s.opts.Limits.MaxBody,
		).Error
		return s.seal(t, outcome, children)
	}
	return outcome, message
}

// account logs and counts an end or a refusal.
func (s *Service) account(t *store.Task) {
	code := (&protocol.Outcome{Error: t.Failure}).ErrorCode()
	s.opts.Metrics.TaskEnded(t.Ref.Sender(), t.CapabilityID, t.Status, code, time.Since(t.CreatedAt))
	s.opts.Tracer.Close(telemetry.Span(t.Terms.Span), telemetry.SpanEnd{
		Name:         "task",
		Start:        t.CreatedAt,
		DelegationID: t.Ref.ID(),
		Peer:         t.Ref.Sender(),
		Capability:   t.CapabilityID,
		Outcome:      string(t.Status),
		Code:         string(code),
	})
	event := logFor(s.opts.Log.Info(), t).Str("status", string(t.Status)).Int("attempt", t.Attempt)
	if code != "" {
		event = event.Str("code", string(code))
	}
	event.Msg("task " + string(t.State))
}

// resend makes a try for a result that the pump found due.
func (s *Service) resend(ctx context.Context, _, ref string) error {
	t, err := s.store.WholeTask(ctx, store.TaskRef(ref))
	if t == nil || t.SendAt.IsZero() {
		return err
	}
	return s.deliver(ctx, t)
}

// deliver posts a result to its callback (RFC 5.1, step 8).
func (s *Service) deliver(ctx context.Context, t *store.Task) error {
	err := s.opts.Peers.Result(ctx, t.Ref.Sender(), t.Terms.CallbackURL, t.Ref.ID(), t.Payload, t.Terms.Span.Self)
	if refusal := protocol.AsError(err); refusal != nil {
		s.opts.Metrics.Abandoned(protocol.TypeDelegateResult, 1)
		logFor(s.opts.Log.Error(), t).Err(refusal.Brief()).Msg("the sender refused the result, so it is not sent again")
		err = nil
	}
	if err == nil {
		s.store.Delivered(t)
		return nil
	}
	s.opts.Metrics.Retried(protocol.TypeDelegateResult)
	logFor(s.opts.Log.Debug(), t).Err(err).Msg("the result got no answer; will try again")
	// If this is not stored, the claim is released when the store heals.
	_ = s.store.PostponeResult(t, outbox.NextTry(t.Tries+1, err))
	return err
}
