package store

import (
	"context"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// TaskRef names a task. It holds the sender, so no peer can reach another's task.
type TaskRef string

// NewTaskRef names the task that sender asked for under id.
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
	// Status and Failure are set at the end.
	Status  protocol.Status
	Failure *protocol.Error
	// Attempt counts the times that the agent may have begun.
	Attempt int
	Owner   int64
	// Answered means that the agent's own answer has been taken, in time or late.
	Answered  bool
	CreatedAt time.Time
	Deadline  time.Time
	// SendAt is when its result is next due; the zero time means that none is owed.
	SendAt time.Time
	Tries  int
	Terms  TaskTerms
	// Payload is the context or, at the end, the DELEGATE_RESULT. Only a whole read fills it.
	Payload []byte
}

// TaskTerms are fixed when a DELEGATE is first answered.
type TaskTerms struct {
	// Fingerprint tells a repeat of the DELEGATE from other content. It is empty if a CANCEL came first.
	Fingerprint string              `json:"fingerprint,omitzero"`
	Contract    string              `json:"contract,omitzero"`
	CallbackURL string              `json:"callback,omitzero"`
	Governance  protocol.Governance `json:"governance,omitzero"`
	Span        Span                `json:"span,omitzero"`
}

// Chain lists the apps from the originator to the sender.
func (t *Task) Chain() protocol.Chain { return t.Ref.ID().Chain(t.Originator) }

// WithAgent reports whether an attempt is under way.
func (t *Task) WithAgent() bool {
	return t.State == agentapi.TaskStarted || t.State == agentapi.TaskDetached
}

// Open reports whether the task was accepted and has not ended.
func (t *Task) Open() bool { return t.State == agentapi.TaskQueued || t.WithAgent() }

const (
	taskColumns = `seq, ref, originator, capability_id, state, status, failure, attempt, owner, answered = 1, created_at, deadline, send_at, tries, terms`
	selectTask  = `SELECT ` + taskColumns + ` FROM tasks `
	withAgent   = ` AND state IN ('started', 'detached')`
)

func (t *Task) columns() []any {
	return []any{
		&t.Seq,
		(*string)(&t.Ref),
		&t.Originator,
		&t.CapabilityID,
		(*string)(&t.State),
		(*string)(&t.Status),
		document{&t.Failure},
		&t.Attempt,
		&t.Owner,
		&t.Answered,
		moment{&t.CreatedAt},
		moment{&t.Deadline},
		moment{&t.SendAt},
		&t.Tries,
		document{&t.Terms},
	}
}

func scanTask(row sqldb.Row) (*Task, error) {
	t := &Task{}
	return t, row.Scan(t.columns()...)
}

func scanWholeTask(row sqldb.Row) (*Task, error) {
	t := &Task{}
	return t, row.Scan(append(t.columns(), &t.Payload)...)
}

// Task reads one task without its payload. It is nil if there is none.
func (s *Store) Task(ctx context.Context, ref TaskRef) (*Task, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanTask, selectTask+`WHERE ref = ?`, string(ref)))
}

// WholeTask reads one task with its payload. It is nil if there is none.
func (s *Store) WholeTask(ctx context.Context, ref TaskRef) (*Task, error) {
	return first(
		sqldb.Select(
			s.db.Read(ctx),
			scanWholeTask,
			`SELECT `+taskColumns+`, payload FROM tasks WHERE ref = ?`,
			string(ref),
		),
	)
}

const queued = ` FROM tasks WHERE ended_at IS NULL AND state = 'queued'`

// QueuedCapabilities lists the capabilities that have tasks waiting.
func (s *Store) QueuedCapabilities(ctx context.Context) ([]string, error) {
	var all []string
	for last := ""; ; all = append(all, last) {
		found, err := sqldb.Get(
			s.db.Read(ctx),
			[]any{&last},
			`SELECT capability_id`+queued+` AND capability_id > ? ORDER BY capability_id LIMIT 1`,
			last,
		)
		if !found || err != nil {
			return all, err
		}
	}
}

// Queue lists the first tasks that wait for a capability's agent.
func (s *Store) Queue(ctx context.Context, capabilityID string, limit int) ([]Item, error) {
	return sqldb.Select(
		s.db.Read(ctx),
		scanItem,
		`SELECT ref, COALESCE(length(payload), 0)`+queued+` AND capability_id = ? ORDER BY turn LIMIT ?`,
		capabilityID,
		limit,
	)
}

// QueueLength counts the tasks that wait for a capability's agent.
func (s *Store) QueueLength(ctx context.Context, capabilityID string) (n int, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&n}, `SELECT COUNT(*)`+queued+` AND capability_id = ?`, capabilityID)
	return n, err
}

// DueTasks lists up to limit open tasks whose deadline or heartbeat has passed.
// Next is the earliest such time of any open task, or the zero time.
func (s *Store) DueTasks(ctx context.Context, limit int) (due []*Task, next time.Time, err error) {
	return overdue(s.db.Read(ctx), "tasks", "wake_at", selectTask, scanTask, limit)
}

// Owned lists the tasks that are with the agent under the given epoch.
func (s *Store) Owned(ctx context.Context, epoch int64) ([]TaskRef, error) {
	return sqldb.Select(
		s.db.Read(ctx),
		sqldb.Column[TaskRef],
		`SELECT ref FROM tasks WHERE ended_at IS NULL`+withAgent+` AND owner = ?`,
		epoch,
	)
}

// ErrAttemptOver is the error for a task token whose attempt is no longer running.
func ErrAttemptOver() *protocol.Error {
	return protocol.Errorf(
		protocol.CodeTaskEnded,
		"the task that this token belongs to has ended, or has moved on to another attempt; stop working on it",
	)
}
