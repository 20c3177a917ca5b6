package store

import (
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Ending describes how a task ends.
type Ending struct {
	Guard Guard
	// Answered means that the agent's own answer ends the task.
	Answered bool
	// Cause is for this sidecar's operator, and is not stored with a SUCCESS. If it is empty and the agent gave no
	// answer, the stored cause stays.
	Cause string
	// State is stored for the next turn if ReplacesState is set, even if it is nil.
	State         protocol.Raw
	ReplacesState bool
	// SendAt is when the result is due to be sent.
	SendAt time.Time
	// Seal builds the DELEGATE_RESULT from the task's children. It returns the outcome and the encoded message.
	Seal func(children []protocol.SubDelegation) (protocol.Outcome, []byte)
	// Metered is called before Seal if the task has made model calls, with what they cost.
	Metered func(protocol.Metered)

	// waitedForCalls says that the model calls in flight have had their time to be settled.
	waitedForCalls bool
}

// EndTask ends a task, cancels its open children and schedules its result, all in one commit.
// It returns the ended task, or nil if the guard did not hold, and the children that it cancelled.
func (s *Store) EndTask(t *Task, e Ending) (ended *Task, cancelled []*Delegation, err error) {
	// Most tasks have no children and no model calls, and need only one statement.
	ended, err = s.writeEnding(s.db, t, e, e.Guard.and(`children = 0 AND metered = 0`), nil)
	if ended != nil || err != nil {
		return ended, nil, err
	}
	var mustWait bool
	err = s.db.Tx(func(tx sqldb.Tx) error {
		// The transaction may be retried.
		mustWait = false
		ended = nil
		cancelled = nil
		var metered bool
		lock := `SELECT metered = 1 FROM tasks WHERE ref = ?` + e.Guard.sql + s.db.ForUpdate()
		holds, err := sqldb.Get(tx, []any{&metered}, lock, append([]any{string(t.Ref)}, e.Guard.args...)...)
		if !holds || err != nil {
			return err
		}
		if metered {
			if mustWait, err = s.closeAccount(tx, t.Ref, e); mustWait || err != nil {
				return err
			}
		}
		query := selectBrief + `WHERE parent = ? ORDER BY seq` + s.db.ForUpdate()
		children, err := sqldb.Select(tx, scanBrief, query, string(t.Ref))
		if err != nil {
			return err
		}
		summaries := make([]protocol.SubDelegation, len(children))
		for i, child := range children {
			if !child.Status.Ended() {
				cause := protocol.Errorf(protocol.CodeCancelled, "the task that made this delegation has ended")
				child, err = s.endInTx(tx, child, protocol.Failed(cause), true)
				if err != nil {
					return err
				}
				s.notifyEnd(tx, child)
				cancelled = append(cancelled, child)
			}
			summaries[i] = protocol.SubDelegation{
				DelegationID: child.ID,
				Delegate:     child.Delegate,
				CapabilityID: child.CapabilityID,
				Status:       child.Status,
				DurationMS:   child.DurationMS,
				Tokens:       child.Tokens,
				Error:        child.ErrorForParent(),
			}
		}
		ended, err = s.writeEnding(tx, t, e, e.Guard, summaries)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if mustWait {
		s.awaitCalls(t.Ref)
		e.waitedForCalls = true
		return s.EndTask(t, e)
	}
	s.wakeNotifications()
	return ended, cancelled, nil
}

func (s *Store) writeEnding(
	to execer, open *Task, e Ending, guard Guard, children []protocol.SubDelegation,
) (*Task, error) {
	outcome, message := e.Seal(children)
	t := *open
	t.State = agentapi.TaskEnded
	t.Status = outcome.Status
	t.Failure = outcome.Error
	t.Answered = e.Answered
	t.SendAt = e.SendAt
	t.Payload = message

	if outcome.Status == protocol.StatusSuccess {
		e.Cause = ""
	}
	const set = `state = 'ended', status = ?, failure = ?, answered = ?, ended_at = ?, send_at = ?, payload = ?,
		cause = COALESCE(?, CASE WHEN ? = 0 THEN cause END)`
	args := []any{
		string(t.Status), failureColumn(t.Failure), flag(t.Answered),
		millis(s.Now()), millis(t.SendAt), message, causeColumn(e.Cause), flag(t.Answered),
	}
	moreSet, moreArgs := e.forNextTurn(open, outcome.Question, s.Now())
	written, err := guard.update(to, t.Ref, set+moreSet, append(args, moreArgs...)...)
	if !written {
		return nil, err
	}
	return &t, nil
}

// SettleTask accepts one late answer for a task that ended without an answer. If the answer reports tokens, the
// result is sent again with them. It returns the task, or nil if the answer is not accepted.
func (s *Store) SettleTask(t *Task, tokens *protocol.Tokens) (settled *Task, err error) {
	const query = `UPDATE tasks SET answered = 1
		WHERE ref = ? AND state = 'ended' AND answered = 0 AND attempt = ? AND owner = ? RETURNING ` + wholeTaskColumns
	err = s.db.Tx(func(tx sqldb.Tx) (err error) {
		settled, err = first(sqldb.Select(tx, scanWholeTask, query, string(t.Ref), t.Attempt, t.Owner))
		if settled == nil || tokens == nil {
			return err
		}
		var result protocol.DelegateResult
		if err := (document{&result}).Scan(settled.Payload); err != nil {
			return err
		}
		if metered := result.Tokens; metered != nil {
			if metered.Used() > tokens.Used() {
				return nil
			}
			if err := s.addUnmetered(tx, t.Ref, tokens.Used()-metered.Used()); err != nil {
				return err
			}
		}
		result.Tokens = tokens
		tx.Queue(`UPDATE tasks SET send_at = ?, payload = ? WHERE ref = ?`,
			millis(s.Now()), result.Encode(), string(t.Ref))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return settled, nil
}

// sameResult holds unless SettleTask has replaced t's result since t was read.
func sameResult(t *Task) Guard {
	return Guard{}.and(`answered = ? AND payload IS NOT NULL`, flag(t.Answered))
}

// PostponeResult sets the time of the next try at delivering a result.
func (s *Store) PostponeResult(t *Task, at time.Time) error {
	_, err := sameResult(t).update(s.db, t.Ref, `send_at = ?, tries = tries + 1`, millis(at))
	return err
}

// ReplaceResult stores another result for a task whose own cannot be delivered. It is due at once.
func (s *Store) ReplaceResult(t *Task, result protocol.DelegateResult) error {
	_, err := sameResult(t).update(s.db, t.Ref, `status = ?, failure = ?, send_at = ?, payload = ?`,
		string(result.Status), failureColumn(result.Error), millis(s.Now()), result.Encode())
	return err
}

// Delivered stores that a result needs no further try. The result of a task without an answer is small, and is kept
// because SettleTask may add tokens to it.
func (s *Store) Delivered(t *Task) {
	s.db.ExecLater(`UPDATE tasks SET send_at = NULL, payload = CASE answered WHEN 0 THEN payload END
		WHERE ref = ? AND answered = ?`, string(t.Ref), flag(t.Answered))
}
