package a2a

import (
	"cmp"
	"context"
	"slices"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// longestWait is longer than any delegation that needs no approval can take.
const longestWait = 2 * protocol.MaxTimeoutSeconds * time.Second

// task is an A2A task. Its id is that of the delegation that began it, and each answer to a question adds a turn. The
// task has the state of its current turn, which is the newest that is not a refused answer.
type task struct {
	*agentapi.Delegation
	// refusal is why the newest answer to the open question was refused, or nil.
	refusal *protocol.Error
}

func taskID(turn *agentapi.Summary) sdk.TaskID {
	return sdk.TaskID(cmp.Or(turn.AnswerFor, turn.DelegationID))
}

func contextID(turn *agentapi.Summary) string {
	return cmp.Or(turn.Session, string(turn.ConversationID))
}

// TaskInfo implements sdk.TaskInfoProvider.
func (t *task) TaskInfo() sdk.TaskInfo {
	return sdk.TaskInfo{TaskID: taskID(&t.Summary), ContextID: contextID(&t.Summary)}
}

func (t *task) state() sdk.TaskState { return stateOf(&t.Summary) }

// stateOf returns the state of the task whose current turn this is.
func stateOf(turn *agentapi.Summary) sdk.TaskState {
	switch {
	case turn.WaitingFor == agentapi.WaitingForApproval:
		return sdk.TaskStateAuthRequired
	case turn.Status == protocol.StatusPending && turn.AnswerFor == "":
		return sdk.TaskStateSubmitted
	case !turn.Status.Ended():
		return sdk.TaskStateWorking
	case turn.Status == protocol.StatusSuccess, turn.Status == protocol.StatusPartial:
		return sdk.TaskStateCompleted
	case turn.Status == protocol.StatusRejected:
		return sdk.TaskStateRejected
	case turn.Question.Open():
		return sdk.TaskStateInputRequired
	case turn.Asks() && turn.Question.Status == agentapi.QuestionCancelled,
		turn.Error != nil && turn.Error.Code == protocol.CodeCancelled:
		return sdk.TaskStateCanceled
	}
	return sdk.TaskStateFailed
}

func isAnswered(turn *agentapi.Summary) bool {
	return turn.Asks() && turn.Question.Status == agentapi.QuestionAnswered
}

// mayBeRefusedAnswer reports whether the turn is an answer that failed. Only its question shows whether the answer was
// accepted first.
func mayBeRefusedAnswer(turn *agentapi.Summary) bool {
	return turn.AnswerFor != "" && turn.Error != nil && !turn.Asks()
}

// isCurrent reports whether a turn is the current one of its task. It looks for the turn's question among the known
// turns first.
func (c *call) isCurrent(ctx context.Context, turn *agentapi.Summary, known []agentapi.Summary) (bool, error) {
	if !mayBeRefusedAnswer(turn) {
		return !isAnswered(turn), nil
	}
	asker := findTurn(known, turn.Continues)
	if asker == nil {
		d, err := c.originator.Wait(ctx, c.caller, turn.Continues, 0)
		if protocol.HasCode(err, protocol.CodeNotFound) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
		asker = &d.Summary
	}
	return asker.Asks() && asker.Question.AnsweredBy == turn.DelegationID, nil
}

func findTurn(turns []agentapi.Summary, id protocol.ID) *agentapi.Summary {
	if at := slices.IndexFunc(turns, func(turn agentapi.Summary) bool { return turn.DelegationID == id }); at >= 0 {
		return &turns[at]
	}
	return nil
}

// isElsewhere reports whether a turn was sent to another agent.
func (c *call) isElsewhere(turn *agentapi.Summary) bool {
	return turn.Delegate != c.delegate || turn.CapabilityID != c.capabilityID
}

// turnsOfTask returns at least one turn, oldest first.
func (c *call) turnsOfTask(ctx context.Context, id sdk.TaskID) ([]agentapi.Summary, error) {
	if id == "" {
		return nil, protocol.Invalid("/id", "is required")
	}
	turns, err := c.originator.TurnWithAnswers(ctx, c.caller, protocol.ID(id))
	isAnotherTask := err == nil && (c.isElsewhere(&turns[0]) || taskID(&turns[0]) != id)
	if isAnotherTask || protocol.HasCode(err, protocol.CodeNotFound) {
		return nil, errNoSuchTask()
	}
	return turns, err
}

// turnsOfContext returns the turns that have a contextId, oldest first. The id is either that of a conversation, or a
// name that the client chose. Each user has names of their own, so a name covers only the request's user, unless
// ofAnyUser is set.
func (c *call) turnsOfContext(ctx context.Context, id string, ofAnyUser bool) ([]agentapi.Summary, error) {
	like := &originator.Submission{Request: c.request(), Session: id}
	named, err := c.originator.TurnsOfSession(ctx, c.caller, like, ofAnyUser)
	if err != nil {
		return nil, err
	}
	turns, err := c.originator.TurnsOfConversation(ctx, c.caller, protocol.ID(id))
	turns = slices.DeleteFunc(turns, func(turn agentapi.Summary) bool {
		return c.isElsewhere(&turn) || turn.Session != "" || contextID(&turn) != id
	})
	turns = append(turns, named...)
	slices.SortStableFunc(turns, func(a, b agentapi.Summary) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return turns, err
}

// findTask loads a task with its result.
func (c *call) findTask(ctx context.Context, id sdk.TaskID) (*task, error) {
	turns, err := c.turnsOfTask(ctx, id)
	if err != nil {
		return nil, err
	}
	var refusal *protocol.Error
	for _, turn := range slices.Backward(turns) {
		current, err := c.isCurrent(ctx, &turn, turns)
		if err != nil {
			return nil, err
		}
		if !current {
			refusal = cmp.Or(refusal, turn.Error)
			continue
		}
		d, err := c.originator.Wait(ctx, c.caller, turn.DelegationID, 0)
		if err != nil {
			return nil, err
		}
		if isAnswered(&d.Summary) || !turn.Status.Ended() && mayBeRefusedAnswer(&d.Summary) {
			// The task has moved on between the two reads.
			return c.findTask(ctx, id)
		}
		return &task{Delegation: d, refusal: refusal}, nil
	}
	return nil, errNoSuchTask()
}

// taskOf returns the task that a delegation belongs to. Mostly that needs no read.
func (c *call) taskOf(ctx context.Context, d *agentapi.Delegation) (*task, error) {
	if isAnswered(&d.Summary) || mayBeRefusedAnswer(&d.Summary) {
		return c.findTask(ctx, taskID(&d.Summary))
	}
	return &task{Delegation: d}, nil
}

// await returns the task once it has ended, asks a question or waits for approval, which may take a person hours. If
// the wait fails, it returns the task as it last saw it, because the caller must still learn the id.
func (c *call) await(ctx context.Context, t *task) *task {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for !t.Status.Ended() {
		d, err := c.originator.Follow(ctx, c.caller, t.DelegationID, longestWait, func(d *agentapi.Delegation) {
			t = &task{Delegation: d}
			if d.WaitingFor == agentapi.WaitingForApproval {
				stop()
			}
		})
		if err != nil || !d.Status.Ended() {
			break
		}
		later, err := c.taskOf(ctx, d)
		if err != nil {
			break
		}
		t = later
	}
	return t
}

func (c *call) cancel(ctx context.Context, t *task) (*task, error) {
	d, err := c.originator.Cancel(ctx, c.caller, t.DelegationID)
	if err != nil {
		return nil, err
	}
	return c.taskOf(ctx, d)
}
