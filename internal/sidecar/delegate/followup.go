package delegate

import (
	"context"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/store"
)

const (
	// questionPoll is how often the store is checked for questions that have expired.
	questionPoll = 10 * time.Second
	// questionBatch is how many of them are closed at once. Each is read with its agent's state.
	questionBatch = 32
)

// earlierTurn is what a follow-up must agree with. It is nil for the first turn of a conversation.
type earlierTurn struct {
	terms protocol.Governance
	// answer is set if the follow-up carries one.
	answer *scope.Input
}

// continueTurn finds the task that a follow-up continues, and gives t its place after it and its state. It does not
// trust the sender to have checked anything.
func (s *Service) continueTurn(
	ctx context.Context, m Arrival, t *store.Task,
) (turn *earlierTurn, refusal *protocol.Error, err error) {
	if m.Continues == "" {
		return nil, nil, nil
	}
	if refusal = m.Validate(); refusal != nil {
		return nil, refusal, nil
	}
	if err = s.checkReplicasContinue(ctx); err != nil {
		return nil, nil, err
	}
	earlier, err := s.store.EarlierTask(ctx, store.NewTaskRef(m.Sender.AppID, m.Continues))
	switch {
	case err != nil:
		return nil, nil, err
	case earlier == nil || earlier.State == agentapi.TaskRefused ||
		earlier.Originator != m.Originator || earlier.CapabilityID != m.CapabilityID:
		return nil, errNoSuchTurn(), nil
	case earlier.Open():
		// The sender has ended it, and its CANCEL is on the way.
		return nil, nil, protocol.Errorf(protocol.CodeUnavailable, "the earlier turn has not ended yet").RetryAfter(1)
	case earlier.Terms.TurnsBefore+1 >= protocol.MaxTurns:
		return nil, protocol.ErrTooManyTurns(), nil
	}
	turn = &earlierTurn{terms: earlier.Terms.Governance}
	if m.arrived.members.Has(protocol.AnswerType) {
		if turn.answer, refusal = s.answerInput(earlier); refusal != nil {
			return nil, refusal, nil
		}
	}
	t.Terms.Turn = earlier.Terms.Next(m.Continues, turn.answer != nil)
	t.AgentState = earlier.AgentState
	return turn, nil, nil
}

// checkReplicasContinue has a follow-up wait while a replica of the first release is running. That replica could take
// it from the queue, and would run it as new work.
func (s *Service) checkReplicasContinue(ctx context.Context) error {
	old, err := s.store.HasFirstReleaseReplica(ctx)
	if old {
		return protocol.Errorf(protocol.CodeUnavailable,
			"a replica of %s is too old to run a follow-up; upgrade them all", s.opts.AppID).RetryAfter(1)
	}
	return err
}

// answerInput returns the input for the answer to a task's question, if that is open. The commit that admits the answer
// checks this again.
func (s *Service) answerInput(asking *store.EarlierTask) (*scope.Input, *protocol.Error) {
	if !asking.Asks() {
		return nil, protocol.Errorf(protocol.CodeCannotContinue, "the earlier turn asked no question")
	}
	if closed := asking.Asked.CheckOpen(s.store.Now()); closed != nil {
		return nil, closed
	}
	input, refusal := manifest.AnswerInput(asking.Schema)
	return &input, refusal
}

// errNoSuchTurn is the same whether or not the task exists.
func errNoSuchTurn() *protocol.Error {
	return protocol.Errorf(protocol.CodeCannotContinue,
		"the delegate has no task with this id for this originator, user and capability; "+
			"one that has ended is kept only for its `retention`")
}

// inputs returns what the context of the next turn may hold.
func (e *earlierTurn) inputs(capability *manifest.Capability) []scope.Input {
	if e == nil || e.answer == nil {
		return capability.ScopeInputs()
	}
	return capability.InputsWith(*e.answer)
}

// checkUser refuses a next turn that governance has allowed for another user.
func (e *earlierTurn) checkUser(granted *protocol.Governance) *protocol.Error {
	if e != nil && (e.terms.UserID != granted.UserID || e.terms.UserVerified != granted.UserVerified) {
		return errNoSuchTurn()
	}
	return nil
}

// keepState has an ending store the state that came with an answer. A state beyond the limits makes the outcome a
// failure. A failure that brings no state leaves that of the turn before, so that the turn can be tried again.
func (s *Service) keepState(t *store.Task, state protocol.Raw, ending *store.Ending, outcome *protocol.Outcome) {
	if fault := protocol.First(
		protocol.Require(len(state) <= protocol.MaxStateBytes, "/state", "may take at most 256 KiB"),
		state.CheckNesting("state", s.opts.Limits.MaxNesting, 0),
	); fault != nil {
		fault.Code = protocol.CodeResultInvalid
		*outcome = protocol.Outcome{Status: protocol.StatusFailed, Error: fault, Tokens: outcome.Tokens}
		return
	}
	succeeded := outcome.Result != nil || outcome.Question != nil
	ending.State = state
	ending.ReplacesState = state != nil || succeeded && t.Terms.Continues != ""
}

// expireQuestion closes the question of a task that was cancelled after it had ended, if it has one.
func (s *Service) expireQuestion(t *store.Task) error {
	if !t.Asks() {
		return nil
	}
	defer s.toCloseQuestions.Raise()
	return s.store.ExpireQuestion(t.Ref)
}

// closeQuestions tells the agents whose questions have expired, and returns the time until it should run again.
func (s *Service) closeQuestions(ctx context.Context) time.Duration {
	expired, _ := s.store.ExpiredQuestions(ctx, questionBatch)
	concurrently(s, expired, func(t *store.EarlierTask) {
		s.stopWaiting(ctx, t)
		if ctx.Err() == nil {
			// If this fails, the next run finds the task again.
			_ = s.store.CloseQuestion(t.Ref)
		}
	})
	if len(expired) == questionBatch && s.store.Healthy() {
		return 0
	}
	return questionPoll
}

// stopWaiting tells an agent that holds work open that its question will get no answer.
func (s *Service) stopWaiting(ctx context.Context, t *store.EarlierTask) {
	agent := s.holdBackend(t.CapabilityID)
	if agent == nil {
		return
	}
	defer agent.calls.Done()
	waiter, waits := agent.Backend.(backend.Waiter)
	if !waits {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, backend.CancelTime)
	defer cancel()
	if !retry(ctx, func() error { return waiter.StopWaiting(ctx, t.AgentState) }) {
		s.logUnconfirmed(&t.Task)
	}
}

// holdBackend returns the back end of a capability, or nil if there is none. The caller must mark its call as done.
func (s *Service) holdBackend(capabilityID string) *countedBackend {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holdBackendLocked(s.laneLocked(capabilityID))
}
