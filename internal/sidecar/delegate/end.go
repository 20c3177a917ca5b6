package delegate

import (
	"cmp"
	"context"
	"errors"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

// Result takes the body that an agent posted with the task's token. One answer is accepted, even after the task has
// ended. A body that cannot be read leaves the task open, so that the agent can post a better one.
func (s *Service) Result(ctx context.Context, t *store.Task, body []byte) (*agentapi.ResultReceipt, error) {
	answer, unreadable := backend.DecodeAnswer(body)
	if unreadable != nil {
		return nil, unreadable
	}
	backend.RedactAnswer(s.runOf(t.CapabilityID), answer)
	return s.takePosted(ctx, t, answer)
}

// ResultTooLarge ends a task whose agent posted more than limits.max_body, so that the sender learns why at once.
func (s *Service) ResultTooLarge(ctx context.Context, t *store.Task) error {
	_, err := s.takePosted(ctx, t, backend.TooLarge(s.opts.Limits.MaxBody))
	return err
}

func (s *Service) takePosted(
	ctx context.Context, t *store.Task, answer *agentapi.Answer,
) (receipt *agentapi.ResultReceipt, err error) {
	capability, err := s.store.Contract(ctx, t.Terms.Contract)
	switch {
	case errors.Is(err, store.ErrContractDeleted):
		receipt, err = s.takeLate(t, answer)
	case err == nil:
		backend.ReadData(answer, capability.OutputSchema())
		receipt, err = s.takeAnswer(t, capability, store.InAttempt(t), answer)
	}
	if receipt == nil && err == nil {
		return nil, store.ErrAttemptOver()
	}
	return receipt, err
}

// takeAnswer ends the task with its agent's answer. If the task has already ended without one, it takes only the
// answer's tokens. The receipt is nil if it did neither.
func (s *Service) takeAnswer(
	t *store.Task, capability *manifest.Capability, guard store.Guard, answer *agentapi.Answer,
) (*agentapi.ResultReceipt, error) {
	outcome := capability.CheckOutcome(outcomeOf(answer, capability), s.opts.Limits.MaxNesting)
	outcome.Tokens = answer.Tokens.ReportedAgainst(t.Terms.Governance.MaxTokens)
	ending := store.Ending{Guard: guard, Answered: true, Cause: answer.Cause}
	s.keepState(t, answer.State, &ending, &outcome)
	ended, err := s.end(t, ending, outcome)
	if err != nil {
		return nil, err
	}
	if ended == nil {
		return s.takeLate(t, answer)
	}
	return &agentapi.ResultReceipt{Status: ended.Status, Error: ended.Failure}, nil
}

// takeLate takes the tokens of the first answer for a task that ended without one. Otherwise the receipt is nil.
func (s *Service) takeLate(t *store.Task, answer *agentapi.Answer) (*agentapi.ResultReceipt, error) {
	tokens := answer.Tokens.ReportedAgainst(t.Terms.Governance.MaxTokens)
	if s.opts.Peers.Peers.Find(t.Ref.Sender()) == nil {
		// The sender has been removed, so there is nobody to send the tokens to.
		tokens = nil
	}
	settled, err := s.store.SettleTask(t, tokens)
	if settled == nil {
		return nil, err
	}
	s.pump.Wake()
	s.opts.MeteredTaskEnded(t.Ref)
	return &agentapi.ResultReceipt{Status: settled.Status, Error: settled.Failure, Late: true}, nil
}

// outcomeOf converts an agent's answer, apart from its tokens. Its error is not marked as a sidecar's, so it
// travels one hop only.
func outcomeOf(answer *agentapi.Answer, capability *manifest.Capability) protocol.Outcome {
	o := protocol.Outcome{
		Status: cmp.Or(answer.Status, protocol.StatusSuccess),
		Result: capability.Result(answer.Data),
		Error:  answer.Error,
	}
	switch {
	case o.Status == protocol.StatusInputRequired:
		// CheckOutcome refuses a question without a message.
		return protocol.Asked(cmp.Or(answer.Question, &protocol.Question{}))
	case !o.Status.Ended() || o.Status == protocol.StatusTimeout:
		o.Status = protocol.StatusFailed
		o.Result = nil
		o.Error = protocol.Invalid("/status",
			`must be SUCCESS, PARTIAL, FAILED, REJECTED or INPUT_REQUIRED, and the result belongs under "data"`)
		o.Error.Code = protocol.CodeResultInvalid
	case o.Error == nil && (o.Status == protocol.StatusFailed || o.Status == protocol.StatusRejected):
		o.Error = protocol.Errorf(protocol.CodeAgentError, "the agent answered %s and gave no error", o.Status)
	}
	return o
}

// withKnownUsage reports zero tokens for a task that its agent never began, so that the originator is not charged.
func withKnownUsage(t *store.Task, outcome protocol.Outcome) protocol.Outcome {
	if t.Attempt == 0 {
		outcome.Tokens = &protocol.Tokens{}
	}
	return outcome
}

// end ends a task if the ending's guard holds. It then stops the agent and the task's children, and sends the result.
// It returns the ended task, or nil. The caller leaves out the ending's SendAt and Seal.
func (s *Service) end(t *store.Task, ending store.Ending, outcome protocol.Outcome) (*store.Task, error) {
	way := s.prepareDelivery(t.Ref, ending.Answered, outcome.Result)
	ending.SendAt = way.sendAt
	ending.Seal = func(children []protocol.SubDelegation) (protocol.Outcome, []byte) {
		return s.encodeResult(t, outcome, children)
	}
	metered := false
	ending.Metered = func(usage protocol.Metered) {
		metered = true
		outcome.Tokens = atLeastMetered(outcome.Tokens, usage)
	}
	ended, children, err := s.endWithOutput(t, ending, &outcome)
	if ended == nil {
		way.release()
		return nil, err
	}
	// This comes first, so that no DELEGATE of a cancelled child leaves after the end is announced.
	s.opts.ChildrenCancelled(children)
	s.startDelivery(way, ended)
	s.abort(t.Ref)
	if metered {
		s.opts.MeteredTaskEnded(t.Ref)
	}
	if epoch, _ := s.store.Epoch(); t.Owner != epoch || !ending.Answered {
		s.replicas.Notify(string(t.Ref))
	}
	s.observeEnd(ended)
	return ended, nil
}

// observeEnd logs, counts and traces the end or the refusal of a task.
func (s *Service) observeEnd(t *store.Task) {
	code := (&protocol.Outcome{Error: t.Failure}).ErrorCode()
	age := s.age(t)
	s.opts.Metrics.TaskEnded(t.Ref.Sender(), t.CapabilityID, t.Status, code, age)
	s.opts.Tracer.Close(telemetry.Span(t.Terms.Span), telemetry.SpanEnd{
		Name:         "task",
		Start:        time.Now().Add(-age),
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
