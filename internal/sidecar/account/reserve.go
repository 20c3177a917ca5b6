package account

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// waitPoll is how often a waiting call checks whether calls on other replicas have made room.
const waitPoll = 100 * time.Millisecond

// Ask describes a call that is about to be forwarded.
type Ask struct {
	// Model is the policy's name for the model.
	Model string
	// Input is the estimate of the call's input, and InputBound the most that the input can be. A call may start if
	// its estimate fits, but while it is in flight, it counts against other calls with its bound. So however many calls
	// run at once, a task overruns by no more than the error of one estimate.
	Input, InputBound int64
	// Output is the output that the call would like, and MinOutput the least that is of use to it.
	Output, MinOutput int64
}

// Reserve commits the reservation of a call by the agent of t. If the call fits only once the calls in flight are over,
// it waits for them. A refusal is a *protocol.Error with the code BUDGET_EXHAUSTED or TASK_ENDED. The caller must
// close the call.
func (s *Service) Reserve(ctx context.Context, t *store.Task, ask Ask) (*Call, error) {
	call := &Call{service: s, attempt: t.Attempt, stored: store.ModelCall{Ref: t.Ref, ID: rand.Int64()}}
	call.ctx, call.cancel = context.WithCancelCause(ctx)
	// The call joins before the commit, so that it cannot miss an end that follows the commit.
	task := s.join(call)
	reserved, err := s.tryReserve(t, ask, call)
	if !reserved && err == nil {
		err = s.awaitRoom(t, ask, call, task)
	}
	switch {
	case err == nil:
		return call, nil
	case call.stored.Held > 0:
		// The store failed, and the reservation may have been committed all the same.
		call.Release()
	default:
		s.leave(call)
	}
	call.cancel(nil)
	return nil, err
}

// awaitRoom repeats tryReserve until the call is reserved or refused. The waiting calls of a task take turns.
func (s *Service) awaitRoom(t *store.Task, ask Ask, call *Call, task *activeTask) error {
	select {
	case task.turn <- struct{}{}:
		defer func() { <-task.turn }()
	case <-call.ctx.Done():
		return context.Cause(call.ctx)
	}
	for {
		if reserved, err := s.tryReserve(t, ask, call); reserved || err != nil {
			return err
		}
		pause := pollInterval
		if s.store.Shared() {
			pause = waitPoll
		}
		select {
		case <-task.freed:
		case <-time.After(pause):
		case <-call.ctx.Done():
			return context.Cause(call.ctx)
		}
	}
}

// tryReserve reports false, with no error, if only the calls in flight are in the way.
func (s *Service) tryReserve(t *store.Task, ask Ask, call *Call) (reserved bool, err error) {
	var refusal *protocol.Error
	err = s.store.ReserveCall(t, func(a *store.Account) *store.ModelCall {
		call.Output, reserved, refusal = fit(ask, a, t.Terms.Governance.MaxTokens)
		if !reserved {
			return nil
		}
		call.stored.Reserved = protocol.ModelUsage{Model: ask.Model, Input: bounded(ask.Input), Output: call.Output}
		call.stored.Held = bounded(max(ask.Input, ask.InputBound)) + call.Output
		return &call.stored
	})
	if err == nil && refusal != nil {
		return false, refusal
	}
	return reserved && err == nil, err
}

// fit returns the output that a call may have, and whether there is room for it beside the calls in flight. Those do
// not shorten the output, because they seldom cost all that they hold.
func fit(ask Ask, a *store.Account, maxTokens *int64) (output int64, fitsNow bool, refusal *protocol.Error) {
	input, output := bounded(ask.Input), bounded(ask.Output)
	if maxTokens == nil {
		return output, true, nil
	}
	left := *maxTokens - a.Spent.Total() - a.Uncertain
	least := bounded(ask.MinOutput)
	var why string
	switch {
	case left <= 0:
		why = fmt.Sprintf("this task has spent its max_tokens of %d, so it can make no more model calls", *maxTokens)
	case input+least > left:
		why = fmt.Sprintf("this call needs about %d tokens of input and at least %d of output, "+
			"and the task has %d left of its max_tokens of %d", input, least, left, *maxTokens)
	default:
		output = min(output, left-input)
		return output, input+output <= left-a.Held, nil
	}
	if a.Uncertain > 0 {
		why += fmt.Sprintf("; calls that ended without usage may have cost %d tokens more than their charge, "+
			"and those count too", a.Uncertain)
	}
	return 0, false, protocol.Errorf(protocol.CodeBudgetExhausted, "%s", why)
}

// bounded keeps a count that came from an agent or a provider within the range in which sums cannot overflow.
func bounded(tokens int64) int64 { return min(max(tokens, 0), protocol.MaxTokenCount) }
