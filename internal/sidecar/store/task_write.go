package store

import (
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Admit stores the first answer to a DELEGATE: a task that is queued, started or refused.
// It reports false if the id had an answer already.
func (s *Store) Admit(t *Task) (bool, error) {
	var endedAt time.Time
	if t.State == agentapi.TaskRefused {
		endedAt = t.CreatedAt
	}
	return changed(s.db.Exec(
		`INSERT INTO tasks (ref, originator, capability_id, state, status, attempt, owner,
			created_at, deadline, turn, wake_at, ended_at, lane, terms, failure, payload)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
		string(t.Ref),
		t.Originator,
		t.CapabilityID,
		string(t.State),
		string(t.Status),
		t.Attempt,
		t.Owner,
		millis(
			t.CreatedAt,
		),
		millis(t.Deadline),
		t.CreatedAt.UnixMicro(),
		millis(t.Deadline),
		millis(endedAt),
		t.Ref.Sender(),
		protocol.Marshal(&t.Terms),
		failureColumn(t.Failure),
		t.Payload,
	))
}

func failureColumn(failure *protocol.Error) []byte {
	if failure == nil {
		return nil
	}
	return protocol.Marshal(failure)
}

// Start commits the next attempt at a queued task, before the agent is called. It returns the
// task whole, or nil if it is no longer queued, is out of time, or the epoch's lease is gone.
func (s *Store) Start(ref TaskRef, epoch int64) (t *Task, err error) {
	err = s.db.Tx(func(tx sqldb.Tx) (err error) {
		t, err = first(
			sqldb.Select(tx, scanWholeTask, `UPDATE tasks SET state = 'started', attempt = attempt + 1, owner = ?
			WHERE ref = ? AND state = 'queued' AND deadline > ? AND EXISTS (SELECT 1 FROM replicas WHERE epoch = ?)
			RETURNING `+taskColumns+`, payload`, epoch, string(ref), millis(Now()), epoch),
		)
		return err
	})
	return t, err
}

// Guard is the condition under which a task may change.
type Guard struct {
	sql  string
	args []any
}

// WhileOpen holds while t has not ended and has begun no other attempt.
func WhileOpen(t *Task) Guard {
	return Guard{` AND state IN ('queued', 'started', 'detached') AND attempt = ?`, []any{t.Attempt}}
}

// InAttempt holds while t's attempt is with the agent, whichever replica has it.
func InAttempt(t *Task) Guard { return Guard{withAgent + ` AND attempt = ?`, []any{t.Attempt}} }

// AsOwner holds while t's attempt is with the agent and no other replica has taken it over.
func AsOwner(t *Task) Guard {
	return Guard{withAgent + ` AND attempt = ? AND owner = ?`, []any{t.Attempt, t.Owner}}
}

// Silent holds while t's attempt has missed its heartbeat.
func Silent(t *Task) Guard {
	return Guard{withAgent + ` AND attempt = ? AND wake_at <= ?`, []any{t.Attempt, millis(Now())}}
}

func (g Guard) update(to execer, ref TaskRef, set string, args ...any) (bool, error) {
	return changed(
		to.Exec(`UPDATE tasks SET `+set+` WHERE ref = ?`+g.sql, append(append(args, string(ref)), g.args...)...),
	)
}

// Requeue puts a task at the back of its queue. An attempt that never began is not counted.
func (s *Store) Requeue(t *Task, guard Guard, began bool) (bool, error) {
	attempt := t.Attempt
	if !began {
		attempt--
	}
	return guard.update(
		s.db,
		t.Ref,
		`state = 'queued', attempt = ?, owner = 0, turn = ?, wake_at = deadline`,
		attempt,
		time.Now().UnixMicro(),
	)
}

// Detach notes that the agent answered 202. The context is kept only if the task may be run again.
func (s *Store) Detach(t *Task, wakeAt time.Time, keepContext bool) (bool, error) {
	set := `state = 'detached', wake_at = ?`
	if !keepContext {
		set += `, payload = NULL`
	}
	return AsOwner(t).update(s.db, t.Ref, set, millis(wakeAt))
}

// Heartbeat moves on the time by which a detached task must be heard from.
func (s *Store) Heartbeat(t *Task, wakeAt time.Time) error {
	_, err := Guard{
		` AND state = 'detached' AND attempt = ?`,
		[]any{t.Attempt},
	}.update(
		s.db,
		t.Ref,
		`wake_at = ?`,
		millis(wakeAt),
	)
	return err
}

// TakeOver gives the epoch every task that is with the agent of a replica whose lease is gone.
func (s *Store) TakeOver(epoch int64) error {
	return s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(
			`UPDATE tasks SET owner = ? WHERE ended_at IS NULL`+withAgent+` AND owner NOT IN (SELECT epoch FROM replicas)
			AND EXISTS (SELECT 1 FROM replicas WHERE epoch = ?)`,
			epoch,
			epoch,
		)
		return nil
	})
}

// Ending says how a task ends.
type Ending struct {
	Guard Guard
	// Answered means that the agent's own answer ends it.
	Answered bool
	// SendAt is when the result falls due.
	SendAt time.Time
	// Seal makes the DELEGATE_RESULT, given the task's children, and returns the outcome in it.
	Seal func(children []protocol.SubDelegation) (protocol.Outcome, []byte)
	// Cancelled is the outcome of the children that are still open.
	Cancelled protocol.Outcome
}

// EndTask ends a task, cancels its open children and owes its result, all in one commit. It returns
// the task as it now is, or nil if the guard did not hold, and the children that it cancelled.
func (s *Store) EndTask(t *Task, e Ending) (ended *Task, cancelled []*Delegation, err error) {
	// Most tasks have no children, and need only one statement.
	childless := Guard{e.Guard.sql + ` AND children = 0`, e.Guard.args}
	if ended, err = e.write(s.db, t, childless, nil); ended != nil || err != nil {
		return ended, nil, err
	}
	err = s.db.Tx(func(tx sqldb.Tx) error {
		ended, cancelled = nil, nil
		holds, err := sqldb.Get(tx, []any{new(int)}, `SELECT 1 FROM tasks WHERE ref = ?`+e.Guard.sql+s.db.ForUpdate(),
			append([]any{string(t.Ref)}, e.Guard.args...)...)
		if !holds || err != nil {
			return err
		}
		children, err := sqldb.Select(
			tx,
			scanBrief,
			selectBrief+`WHERE parent = ? ORDER BY seq`+s.db.ForUpdate(),
			string(t.Ref),
		)
		if err != nil {
			return err
		}
		subs := make([]protocol.SubDelegation, len(children))
		for i, child := range children {
			if !child.Status.Ended() {
				if child, err = s.end(tx, child, e.Cancelled, true); err != nil {
					return err
				}
				cancelled = append(cancelled, child)
			}
			subs[i] = protocol.SubDelegation{
				DelegationID: child.ID,
				Delegate:     child.Delegate,
				CapabilityID: child.CapabilityID,
				Status:       child.Status,
				DurationMS:   child.DurationMS,
				Tokens:       child.Tokens,
				Error:        child.ErrorForParent(),
			}
		}
		ended, err = e.write(tx, t, e.Guard, subs)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return ended, cancelled, nil
}

func (e Ending) write(to execer, open *Task, guard Guard, children []protocol.SubDelegation) (*Task, error) {
	t := *open
	outcome, message := e.Seal(children)
	t.State, t.Status, t.Failure, t.Answered, t.SendAt, t.Payload = agentapi.TaskEnded, outcome.Status, outcome.Error, e.Answered, e.SendAt, message
	won, err := guard.update(
		to,
		t.Ref,
		`state = 'ended', status = ?, failure = ?, answered = ?, ended_at = ?, send_at = ?, payload = ?`,
		string(t.Status),
		failureColumn(t.Failure),
		flag(t.Answered),
		millis(Now()),
		millis(t.SendAt),
		message,
	)
	if !won || err != nil {
		return nil, err
	}
	return &t, nil
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// SettleTask takes the one answer that may come after a task has ended without one. If it has tokens,
// the result is owed again with them. It returns the task, or nil if the answer is not that one.
func (s *Store) SettleTask(t *Task, tokens *protocol.Tokens) (settled *Task, err error) {
	err = s.db.Tx(func(tx sqldb.Tx) (err error) {
		settled, err = first(sqldb.Select(tx, scanWholeTask, `UPDATE tasks SET answered = 1
			WHERE ref = ? AND state = 'ended' AND answered = 0 AND attempt = ? AND owner = ? RETURNING `+taskColumns+`, payload`,
			string(t.Ref), t.Attempt, t.Owner))
		if settled == nil || tokens == nil {
			return err
		}
		var result protocol.DelegateResult
		if err := (document{&result}).Scan(settled.Payload); err != nil {
			return err
		}
		result.Tokens = tokens
		tx.Queue(
			`UPDATE tasks SET send_at = ?, payload = ? WHERE ref = ?`,
			millis(Now()),
			protocol.Marshal(&result),
			string(t.Ref),
		)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return settled, nil
}

// sameResult keeps what happened to one result from being taken for the later one that SettleTask owes.
const sameResult = ` WHERE ref = ? AND answered = ?`

// PostponeResult sets the next try at delivering a result.
func (s *Store) PostponeResult(t *Task, at time.Time) error {
	_, err := s.db.Exec(
		`UPDATE tasks SET send_at = ?, tries = tries + 1`+sameResult+` AND payload IS NOT NULL`,
		millis(at),
		string(t.Ref),
		flag(t.Answered),
	)
	return err
}

// Delivered notes that a result is no longer owed. One that SettleTask may still add to holds no data, and is kept.
func (s *Store) Delivered(t *Task) {
	s.db.ExecLater(
		`UPDATE tasks SET send_at = NULL, payload = CASE answered WHEN 0 THEN payload END`+sameResult,
		string(t.Ref),
		flag(t.Answered),
	)
}
