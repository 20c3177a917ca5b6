package store

import (
	"slices"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// maxCauseLength is how many bytes of a task's cause are stored.
const maxCauseLength = 8192

// Admit stores the first answer to a DELEGATE: a task that is queued, started or refused.
// It reports false if the id has another answer.
func (s *Store) Admit(t *Task) (bool, error) {
	if t.Terms.IsAnswer() && t.State != agentapi.TaskRefused {
		return s.admitAnswer(t)
	}
	return insertTask(s.db, t)
}

func insertTask(to execer, t *Task) (bool, error) {
	payload := t.Payload
	if t.ContextNotStored {
		payload = nil
	}
	var endedAt time.Time
	if t.State == agentapi.TaskRefused {
		endedAt = t.CreatedAt
		t.AgentState = nil
	}
	return changed(to.Exec(
		`INSERT INTO tasks (ref, originator, capability_id, state, status, attempt, owner,
			created_at, deadline, turn, wake_at, ended_at, lane, terms, failure, verify_owed, payload, agent_state)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULLIF(?, 0), ?, ?) ON CONFLICT DO NOTHING`,
		string(t.Ref), t.Originator, t.CapabilityID, string(t.State), string(t.Status), t.Attempt, t.Owner,
		millis(t.CreatedAt), millis(t.Deadline), t.CreatedAt.UnixMicro(), millis(t.Deadline), millis(endedAt),
		t.Ref.Sender(), protocol.Marshal(&t.Terms), failureColumn(t.Failure), flag(t.OwesVerify), payload,
		[]byte(t.AgentState),
	))
}

// Start commits the next attempt at a queued task, and must be called before the agent is. It returns the task
// with its payload, or nil if the task is not queued, its deadline has passed, or the epoch's lease is gone.
func (s *Store) Start(ref TaskRef, epoch int64) (t *Task, err error) {
	const query = `UPDATE tasks SET state = 'started', attempt = attempt + 1, owner = ?, handle = NULL
		WHERE ref = ? AND state = 'queued' AND deadline > ? AND EXISTS (SELECT 1 FROM replicas WHERE epoch = ?)
		RETURNING ` + wholeTaskColumns
	err = s.db.Tx(func(tx sqldb.Tx) (err error) {
		t, err = first(sqldb.Select(tx, scanWholeTask, query, epoch, string(ref), millis(s.Now()), epoch))
		return err
	})
	return t, err
}

// Guard is the condition under which a task may change.
type Guard struct {
	sql  string
	args []any
}

// WhileOpen holds while t has not ended and no other attempt has begun.
func WhileOpen(t *Task) Guard {
	return Guard{` AND state IN ('queued', 'started', 'detached') AND attempt = ?`, []any{t.Attempt}}
}

// InAttempt holds while t's attempt is in progress, on any replica.
func InAttempt(t *Task) Guard { return Guard{withAgent + ` AND attempt = ?`, []any{t.Attempt}} }

// AsOwner holds while t's attempt is in progress and no other replica has taken it over.
func AsOwner(t *Task) Guard { return InAttempt(t).and(`owner = ?`, t.Owner) }

// Silent holds while t's attempt is in progress and its heartbeat was due by now.
func Silent(t *Task, now time.Time) Guard { return InAttempt(t).and(`wake_at <= ?`, millis(now)) }

func (g Guard) and(condition string, args ...any) Guard {
	return Guard{g.sql + ` AND ` + condition, slices.Concat(g.args, args)}
}

// update changes a task if the guard holds, and reports whether it did.
func (g Guard) update(to execer, ref TaskRef, set string, args ...any) (bool, error) {
	args = slices.Concat(args, []any{string(ref)}, g.args)
	return changed(to.Exec(`UPDATE tasks SET `+set+` WHERE ref = ?`+g.sql, args...))
}

// Requeue puts a task at the back of its queue, and stores why. An attempt that never began is not counted.
func (s *Store) Requeue(t *Task, guard Guard, began bool, cause string) (bool, error) {
	attempt := t.Attempt
	if !began {
		attempt--
	}
	var payload []byte
	if t.ContextNotStored {
		payload = t.Payload
	}
	const set = `state = 'queued', attempt = ?, owner = 0, turn = ?, wake_at = deadline, handle = NULL, cause = ?,
		payload = COALESCE(?, payload)`
	return guard.update(s.db, t.Ref, set, attempt, s.db.Time().UnixMicro(), causeColumn(cause), payload)
}

// Detach stores that the agent answered 202. The context needs to be kept only if the task may run again.
func (s *Store) Detach(t *Task, wakeAt time.Time, keepContext bool) (bool, error) {
	set := `state = 'detached', wake_at = ?`
	if !keepContext {
		set += `, payload = NULL`
	}
	return AsOwner(t).update(s.db, t.Ref, set, millis(wakeAt))
}

// Heartbeat sets the time by which the agent of a detached task must report again.
func (s *Store) Heartbeat(t *Task, wakeAt time.Time) error {
	_, err := InAttempt(t).and(`state = 'detached'`).update(s.db, t.Ref, `wake_at = ?`, millis(wakeAt))
	return err
}

// SetHandle stores the handle of t's attempt, and reports false if another attempt or another replica has the task.
// It does so even if the task has ended, because its work may still have to be cancelled.
func (s *Store) SetHandle(t *Task, handle []byte) (bool, error) {
	return Guard{}.and(`attempt = ? AND owner = ?`, t.Attempt, t.Owner).update(s.db, t.Ref, `handle = ?`, handle)
}

// DeleteHandle deletes the handle of t's attempt.
func (s *Store) DeleteHandle(t *Task) error {
	_, err := s.SetHandle(t, nil)
	return err
}

// TakeOver gives the epoch the tasks of replicas whose lease is gone, if their agents may still be working.
func (s *Store) TakeOver(epoch int64) error {
	const update = `UPDATE tasks SET owner = ? WHERE owner NOT IN (SELECT epoch FROM replicas)
		AND EXISTS (SELECT 1 FROM replicas WHERE epoch = ?)`
	return s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(update+` AND ended_at IS NULL`+withAgent, epoch, epoch)
		tx.Queue(update+` AND handle IS NOT NULL`, epoch, epoch)
		return nil
	})
}

func failureColumn(failure *protocol.Error) []byte {
	if failure == nil {
		return nil
	}
	return protocol.Marshal(failure)
}

func causeColumn(cause string) []byte {
	if cause == "" {
		return nil
	}
	return []byte(protocol.Clip(strings.ToValidUTF8(cause, "\uFFFD"), maxCauseLength))
}
