package store

import (
	"context"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// TaskRef identifies a task. It includes the sender, so that no peer can reach the task of another.
type TaskRef string

// NewTaskRef identifies the task that sender asked for under id.
func NewTaskRef(sender string, id protocol.ID) TaskRef { return TaskRef(string(id) + " " + sender) }

// ID is the task's delegation id.
func (r TaskRef) ID() protocol.ID {
	id, _, _ := strings.Cut(string(r), " ")
	return protocol.ID(id)
}

// Sender is the peer that sent the DELEGATE.
func (r TaskRef) Sender() string {
	_, sender, _ := strings.Cut(string(r), " ")
	return sender
}

// Task is work that a peer asked of this app.
type Task struct {
	Seq          int64
	Ref          TaskRef
	Originator   string
	CapabilityID string
	State        agentapi.TaskState
	// Status and Failure are set when the task ends.
	Status  protocol.Status
	Failure *protocol.Error
	// Attempt counts the calls in which the agent may have begun the work.
	Attempt int
	// Owner is the epoch of the replica that runs the current attempt.
	Owner int64
	// Answered means that the agent's own answer has been stored, in time or late.
	Answered bool
	// HasOutput means that an attempt has written output.
	HasOutput bool
	CreatedAt time.Time
	Deadline  time.Time
	// SendAt is when to send the result next. It is the zero time if there is no result to send.
	SendAt time.Time
	// Tries counts the failed tries at sending the result.
	Tries int
	// OwesVerify says that the task starts under a grant. It is written by Admit, and never read back.
	OwesVerify bool
	Terms      TaskTerms
	// Handle lets a back end find the work of the current attempt again. Most back ends give none.
	Handle []byte
	// Payload is the context while the task is open, and the DELEGATE_RESULT after it has ended.
	// Only WholeTask and Start read it.
	Payload []byte
	// ContextNotStored is set for a task that starts as it is admitted, and that no other process would run again.
	// Only its owner has the context, and stores it if the task has to be queued after all.
	ContextNotStored bool
	// AgentState is what the agent left in the turn before, until this task leaves another. It is read with Payload.
	AgentState protocol.Raw
}

// TaskTerms are fixed when a DELEGATE is first answered.
type TaskTerms struct {
	// Fingerprint distinguishes a repeated DELEGATE from a different one. It is empty if a CANCEL came first.
	Fingerprint string              `json:"fingerprint,omitzero"`
	Contract    string              `json:"contract,omitzero"`
	CallbackURL string              `json:"callback,omitzero"`
	Governance  protocol.Governance `json:"governance,omitzero"`
	Span        Span                `json:"span,omitzero"`
	// AcceptedBy is the epoch of the replica that accepted the task.
	AcceptedBy int64 `json:"accepted_by,omitzero"`
	Turn
}

// Chain lists the apps from the originator to the sender.
func (t *Task) Chain() protocol.Chain { return t.Ref.ID().Chain(t.Originator) }

// WithAgent reports whether an attempt is in progress.
func (t *Task) WithAgent() bool {
	return t.State == agentapi.TaskStarted || t.State == agentapi.TaskDetached
}

// Open reports whether the task was accepted and has not ended.
func (t *Task) Open() bool { return t.State == agentapi.TaskQueued || t.WithAgent() }

// ErrAttemptOver is the error for a task token whose attempt is over.
func ErrAttemptOver() *protocol.Error {
	return protocol.Errorf(protocol.CodeTaskEnded,
		"the task that this token belongs to has ended, or has moved on to another attempt; stop working on it")
}

const (
	taskColumns = `seq, ref, originator, capability_id, state, status, failure, attempt, owner, answered = 1,
		output_attempt > 0, created_at, deadline, send_at, tries, terms, handle`
	wholeTaskColumns = taskColumns + `, payload, agent_state`
	selectTask       = `SELECT ` + taskColumns + ` FROM tasks `
	selectWholeTask  = `SELECT ` + wholeTaskColumns + ` FROM tasks `
	withAgent        = ` AND state IN ('started', 'detached')`
	fromQueue        = ` FROM tasks WHERE ended_at IS NULL AND state = 'queued'`
)

func (t *Task) columns() []any {
	return []any{
		&t.Seq, (*string)(&t.Ref), &t.Originator, &t.CapabilityID, (*string)(&t.State), (*string)(&t.Status),
		document{&t.Failure}, &t.Attempt, &t.Owner, &t.Answered, &t.HasOutput,
		moment{&t.CreatedAt}, moment{&t.Deadline}, moment{&t.SendAt}, &t.Tries, document{&t.Terms}, &t.Handle,
	}
}

func refOfTask(t *Task) string { return string(t.Ref) }

func scanTask(row sqldb.Row) (*Task, error) {
	t := &Task{}
	return t, row.Scan(t.columns()...)
}

func scanWholeTask(row sqldb.Row) (*Task, error) {
	t := &Task{}
	return t, row.Scan(append(t.columns(), &t.Payload, (*[]byte)(&t.AgentState))...)
}

// Task reads one task without its payload. It returns nil if there is none.
func (s *Store) Task(ctx context.Context, ref TaskRef) (*Task, error) {
	return s.tasks.get(ctx, string(ref))
}

// WholeTask reads one task with its payload. It returns nil if there is none.
func (s *Store) WholeTask(ctx context.Context, ref TaskRef) (*Task, error) {
	return s.wholeTasks.get(ctx, string(ref))
}

// TaskCause reads why the last call to the task's agent failed or did not start.
func (s *Store) TaskCause(ctx context.Context, ref TaskRef) (string, error) {
	var cause []byte
	_, err := sqldb.Get(s.db.Read(ctx), []any{&cause}, `SELECT cause FROM tasks WHERE ref = ?`, string(ref))
	return string(cause), err
}

// QueuedCapabilities lists the capabilities that have queued tasks. It steps through the index from one
// capability to the next, so a long queue costs no more than a short one.
func (s *Store) QueuedCapabilities(ctx context.Context) ([]string, error) {
	const query = `SELECT capability_id` + fromQueue + ` AND capability_id > ? ORDER BY capability_id LIMIT 1`
	var all []string
	var last string
	for {
		found, err := sqldb.Get(s.db.Read(ctx), []any{&last}, query, last)
		if !found || err != nil {
			return all, err
		}
		all = append(all, last)
	}
}

// Queue lists the first tasks in a capability's queue.
func (s *Store) Queue(ctx context.Context, capabilityID string, limit int) ([]sqldb.Item, error) {
	const query = `SELECT ref, COALESCE(length(payload), 0)` + fromQueue + `
		AND capability_id = ? ORDER BY turn LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), sqldb.ScanItem, query, capabilityID, limit)
}

// QueueLength counts the tasks in a capability's queue.
func (s *Store) QueueLength(ctx context.Context, capabilityID string) (n int, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&n}, `SELECT COUNT(*)`+fromQueue+` AND capability_id = ?`, capabilityID)
	return n, err
}

// DueTasks lists up to limit open tasks whose deadline or heartbeat time has passed.
// Next is the earliest such time of any open task, or the zero time.
func (s *Store) DueTasks(ctx context.Context, limit int) (due []*Task, next time.Time, err error) {
	return selectDue(s.db.Read(ctx), s.Now(), "tasks", "wake_at", selectTask, scanTask, limit)
}

// OpenTasks reads all open tasks, without their payloads.
func (s *Store) OpenTasks(ctx context.Context) ([]*Task, error) {
	return sqldb.Select(s.db.Read(ctx), scanTask, selectTask+`WHERE ended_at IS NULL`)
}

// Owned lists the tasks that have an attempt in progress under the given epoch.
func (s *Store) Owned(ctx context.Context, epoch int64) ([]TaskRef, error) {
	const query = `SELECT ref FROM tasks WHERE ended_at IS NULL` + withAgent + ` AND owner = ?`
	return sqldb.Select(s.db.Read(ctx), sqldb.Column[TaskRef], query, epoch)
}

// EndedWithHandle lists the epoch's tasks that have ended while their agents may still be working.
func (s *Store) EndedWithHandle(ctx context.Context, epoch int64) ([]TaskRef, error) {
	const query = `SELECT ref FROM tasks WHERE handle IS NOT NULL AND owner = ? AND state = 'ended'`
	return sqldb.Select(s.db.Read(ctx), sqldb.Column[TaskRef], query, epoch)
}
