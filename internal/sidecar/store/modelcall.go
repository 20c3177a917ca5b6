package store

import (
	"cmp"
	"context"
	"slices"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// ModelCall is a call to a model that has been reserved and is not over.
type ModelCall struct {
	Ref TaskRef
	// ID is chosen by the caller, and is unique within the task.
	ID int64
	// Reserved is what the call costs if its real usage is never known.
	Reserved protocol.ModelUsage
	// Held is the most that the call can cost.
	Held int64
}

const selectModelCall = `SELECT ref, id, model, input_tokens, output_tokens, held FROM model_calls `

func scanModelCall(row sqldb.Row) (*ModelCall, error) {
	c := &ModelCall{}
	return c, row.Scan((*string)(&c.Ref), &c.ID, &c.Reserved.Model, &c.Reserved.Input, &c.Reserved.Output, &c.Held)
}

// ReserveCall shows the account of t to admit, and commits the call that admit returns, which may be nil. The function
// may be run more than once. If t's attempt is over, the error is ErrAttemptOver.
func (s *Store) ReserveCall(t *Task, admit func(*Account) *ModelCall) error {
	guard := InAttempt(t).and(`deadline > ?`, millis(s.Now()))
	lock := `SELECT 1 FROM tasks WHERE ref = ?` + guard.sql + s.db.ForUpdate()
	ref := string(t.Ref)
	var running bool
	err := s.db.Tx(func(tx sqldb.Tx) (err error) {
		running, err = sqldb.Get(tx, []any{new(int)}, lock, append([]any{ref}, guard.args...)...)
		if !running || err != nil {
			return err
		}
		stored, err := s.lockAccount(tx, t.Ref)
		if err != nil {
			return err
		}
		call := admit(cmp.Or(stored, &Account{}))
		if call == nil {
			return nil
		}
		if stored == nil {
			tx.Queue(`UPDATE tasks SET metered = 1 WHERE ref = ?`, ref)
			tx.Queue(`INSERT INTO accounts (ref, originator, ends_at) VALUES (?, ?, ?)`,
				ref, t.Originator, millis(t.Deadline))
		}
		epoch, _ := s.Epoch()
		tx.Queue(`UPDATE accounts SET in_flight = in_flight + 1, held = held + ? WHERE ref = ?`, call.Held, ref)
		tx.Queue(`INSERT INTO model_calls (ref, id, owner, model, input_tokens, output_tokens, held)
			VALUES (?, ?, ?, ?, ?, ?, ?)`,
			ref, call.ID, epoch, call.Reserved.Model, call.Reserved.Input, call.Reserved.Output, call.Held)
		return nil
	})
	if err == nil && !running {
		return ErrAttemptOver()
	}
	return err
}

// Known says how much of a call's usage the provider has reported. A call is forfeited unless that is all of it.
type Known int

// The parts of the usage that can be known.
const (
	KnownNothing Known = iota
	KnownInput
	KnownAll
)

// toleratedForfeits is how many of a task's first forfeited calls add nothing to Account.Uncertain. The vendors' SDKs
// retry twice, and the bound of one call with a file would otherwise leave no room for a retry.
const toleratedForfeits = 2

// SettleCall replaces the reservation of a call with its cost. If the call is no longer in flight, because another
// replica took its owner for dead, only the cost beyond its reservation is added.
func (s *Store) SettleCall(call *ModelCall, cost protocol.ModelUsage, known Known) error {
	return s.db.Tx(func(tx sqldb.Tx) error {
		a, err := s.lockAccount(tx, call.Ref)
		if a == nil {
			return err
		}
		inFlight, err := changed(tx.Exec(`DELETE FROM model_calls WHERE ref = ? AND id = ?`, string(call.Ref), call.ID))
		if err != nil {
			return err
		}
		if inFlight {
			a.InFlight--
			a.Held -= call.Held
		}
		switch excess := cost.Total() - call.Reserved.Total(); {
		case inFlight && cost.Total() > 0:
			a.Spent = a.Spent.Plus(cost)
			a.Calls++
			a.Forfeited += int64(flag(known != KnownAll))
			// Without this, an agent that leaves each call early would have any input for the price of its estimate.
			if known == KnownNothing && a.Forfeited > toleratedForfeits {
				a.Uncertain = min(a.Uncertain+max(call.Held-cost.Total(), 0), protocol.MaxTokenCount)
			}
		case excess > 0:
			a.Spent = a.Spent.Plus(protocol.ModelUsage{Model: cost.Model, Input: excess})
		}
		s.saveAccount(tx, a)
		return nil
	})
}

// OrphanedCalls lists up to limit calls whose replica has lost its lease.
func (s *Store) OrphanedCalls(ctx context.Context, limit int) ([]*ModelCall, error) {
	const where = `WHERE owner NOT IN (SELECT epoch FROM replicas) LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), scanModelCall, selectModelCall+where, limit)
}

// RunningAttempts returns the number of the attempt that is in progress, for those of the tasks that have one.
func (s *Store) RunningAttempts(ctx context.Context, refs []TaskRef) (map[TaskRef]int, error) {
	attempts := map[TaskRef]int{}
	for some := range slices.Chunk(refs, sqldb.MaxInList) {
		in, args := refsIn(some, func(ref TaskRef) string { return string(ref) })
		err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
			var ref string
			var attempt int
			err := row.Scan(&ref, &attempt)
			attempts[TaskRef(ref)] = attempt
			return err
		}, `SELECT ref, attempt FROM tasks WHERE ref`+in+withAgent, args...)
		if err != nil {
			return nil, err
		}
	}
	return attempts, nil
}
