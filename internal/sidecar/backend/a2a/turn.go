package a2a

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// turnState is what one turn of a conversation leaves for the next, as the task's state.
type turnState struct {
	// Handle names the agent and the turn's A2A task.
	Handle    string `json:"handle"`
	ContextID string `json:"context_id,omitzero"`
	// Asked identifies the status with which the task asked its question, if that is possible.
	Asked string `json:"asked,omitzero"`
	// HasArtifacts means that the task has had artifacts, which the stream of a later turn need not repeat.
	HasArtifacts bool `json:"has_artifacts,omitzero"`
}

// earlierTurn is how a turn goes on from the one before it. It is zero for the first.
type earlierTurn struct {
	turnState
	// isAnswer means that the turn continues the A2A task. Otherwise it only shares the context.
	isAnswer bool
	taskID   string
}

// earlierTurnOf fails if the state comes from another agent, which the manifest named at that time.
func (b *Backend) earlierTurnOf(task *agentapi.Task) (earlierTurn, error) {
	earlier := earlierTurn{isAnswer: task.Answer() != nil}
	if task.State == nil && !earlier.isAnswer {
		return earlier, nil
	}
	// A state of another form has no handle.
	_ = protocol.Unmarshal(task.State, &earlier.turnState)
	saved, _ := url.ParseQuery(earlier.Handle)
	if saved.Get("agent") != b.identity() {
		failure := backend.SetupFault("the capability's `run` has changed since the earlier turn; begin again")
		failure.Answer.Error.Code = protocol.CodeCannotContinue
		return earlier, failure
	}
	if earlier.isAnswer {
		earlier.taskID = saved.Get("task")
	}
	return earlier, nil
}

// StopWaiting implements backend.Waiter. It cancels the task that has asked.
func (b *Backend) StopWaiting(ctx context.Context, state protocol.Raw) error {
	var left turnState
	// A state of another form has no handle.
	_ = protocol.Unmarshal(state, &left)
	if saved, _ := url.ParseQuery(left.Handle); saved.Get("task") == "" {
		return nil
	}
	if err := b.Cancel(ctx, left.Handle); !errors.Is(err, errTaskLost) {
		return err
	}
	return nil
}

// canContinue reports whether the agent's ids are short enough to be stored for the next turn.
func (c *call) canContinue() bool { return !c.handleTooLong && len(c.task.contextID) <= maxHandle }

// asks reports whether the task has stopped with a question that can be answered.
func (c *call) asks() bool { return c.task.state == sdk.TaskStateInputRequired && c.canContinue() }

// answer maps the task, which has stopped, and adds the state for the next turn.
func (c *call) answer() *agentapi.Answer {
	t := &c.task
	b := c.client.backend
	state := turnState{
		Handle:    b.handle(c.endpoint.Path, t.id),
		ContextID: cmp.Or(t.contextID, t.earlier.ContextID),
	}
	if c.asks() {
		state.Asked = t.asked
		state.HasArtifacts = t.hasArtifact() || t.earlier.isAnswer && t.earlier.HasArtifacts
		question := protocol.Question{Message: backend.Redact(b.run, t.question())}
		return agentapi.Ask(question, protocol.Marshal(&state))
	}
	answer := t.answer(b.schema)
	if state.ContextID != "" && c.canContinue() {
		answer.State = protocol.Marshal(&state)
	}
	return answer
}

// question returns the agent's words, followed by the JSON of any data parts, which may be a form or a tool call.
// A2A has no schema for the answer.
func (t *task) question() string {
	said := &t.said
	if len(said.parts) == 0 {
		said = &t.lastWords
	}
	lines := []string{said.prose()}
	for _, p := range said.parts {
		if p.Data != nil {
			lines = append(lines, string(p.Data))
		}
	}
	return cmp.Or(strings.TrimSpace(strings.Join(lines, "\n")), "The A2A agent needs more input, and did not say what.")
}

// fingerprint tells a status from the task's other ones. It is empty if the agent gives nothing to tell them by.
func (s *status) fingerprint() string {
	if s.Timestamp == nil && s.Message.ID == nil {
		return ""
	}
	return protocol.Raw(protocol.Marshal([]protocol.Raw{s.Timestamp, s.Message.ID, s.Message.parts()})).SHA256()
}

// fetchEarlierArtifacts reads a completed task again if it had artifacts before its question, because they are part
// of its result.
func (c *call) fetchEarlierArtifacts(ctx context.Context) error {
	t := &c.task
	if !t.earlier.isAnswer || !t.earlier.HasArtifacts || t.id == "" || c.polled {
		return nil
	}
	// The agent's store may be behind its stream, so this polls until the task has completed there too.
	t.state = sdk.TaskStateWorking
	return c.poll(ctx)
}
