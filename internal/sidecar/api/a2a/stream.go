package a2a

import (
	"context"
	"iter"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// breakKey is the member of a part's metadata that says why the output is not continuous there.
const breakKey = "imdp/output_break"

// stream returns the events of the task that begin gives: the task itself, and then its updates until it has ended or
// asks a question. It stays open while the task waits for approval.
func stream(ctx context.Context, onlyText bool, begin func(*call) (*task, error)) iter.Seq2[sdk.Event, error] {
	return func(yield func(sdk.Event, error) bool) {
		t, err := answer(ctx, begin)
		if err != nil {
			yield(nil, err)
			return
		}
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		s := &updates{call: callOf(ctx), task: t, onlyText: onlyText, emit: func(event sdk.Event) {
			if ctx.Err() == nil && !yield(event, nil) {
				stop()
			}
		}}
		if err := s.run(ctx); err != nil && ctx.Err() == nil {
			yield(nil, s.call.public(err))
		}
	}
}

// updates turns the changes of a task into events.
type updates struct {
	call     *call
	onlyText bool
	emit     func(sdk.Event)
	// task is as the client was last told.
	task *task
	// hasOutput means that the artifact for the current turn's output has been sent, so more can be appended.
	hasOutput bool
}

func (u *updates) run(ctx context.Context) error {
	u.emit(u.call.show(u.task, u.onlyText))
	for !u.task.Status.Ended() {
		d, err := u.followTurn(ctx)
		if err != nil {
			return err
		}
		t, err := u.call.taskOf(ctx, d)
		if err != nil {
			return err
		}
		if result := u.call.resultArtifact(t, u.onlyText); result != nil {
			u.emitArtifact(&sdk.TaskArtifactUpdateEvent{Artifact: result, LastChunk: true})
		}
		u.emitStatus(t)
	}
	return nil
}

// followTurn passes on the changes and the output of the task's open turn, and returns the turn once it has ended.
func (u *updates) followTurn(ctx context.Context) (*agentapi.Delegation, error) {
	u.hasOutput = false
	follower := &originator.Follower{Changed: u.changed, Output: u.emitOutput}
	for {
		began := time.Now()
		d, err := u.call.originator.Stream(ctx, u.call.caller, u.task.DelegationID, longestWait, follower)
		if err != nil || d.Status.Ended() {
			return d, err
		}
		if time.Since(began) < longestWait {
			return nil, protocol.Errorf(protocol.CodeUnavailable,
				"this sidecar is shutting down; the task goes on, so subscribe to it again").RetryAfter(1)
		}
	}
}

func (u *updates) changed(d *agentapi.Delegation) {
	if t := (&task{Delegation: d}); t.state() != u.task.state() || t.describe() != u.task.describe() {
		u.emitStatus(t)
	}
}

func (u *updates) emitStatus(t *task) {
	u.task = t
	info := t.TaskInfo()
	u.emit(&sdk.TaskStatusUpdateEvent{
		TaskID:    info.TaskID,
		ContextID: info.ContextID,
		Status:    t.status(),
		Metadata:  t.metadata(),
	})
}

// emitOutput appends to the turn's own artifact. A break is an empty part, and that of a new attempt replaces the
// artifact.
func (u *updates) emitOutput(events []agentapi.OutputEvent) {
	for _, event := range events {
		piece := sdk.NewTextPart(event.Text)
		if event.Break != nil {
			piece.Metadata = map[string]any{breakKey: event.Break.Reason}
			u.hasOutput = u.hasOutput && event.Break.Reason != agentapi.BreakNewAttempt
		}
		id := sdk.ArtifactID("output-" + u.task.DelegationID)
		u.emitArtifact(&sdk.TaskArtifactUpdateEvent{
			Artifact: &sdk.Artifact{ID: id, Parts: sdk.ContentParts{piece}},
			Append:   u.hasOutput,
		})
		u.hasOutput = true
	}
}

func (u *updates) emitArtifact(event *sdk.TaskArtifactUpdateEvent) {
	info := u.task.TaskInfo()
	event.TaskID = info.TaskID
	event.ContextID = info.ContextID
	u.emit(event)
}
