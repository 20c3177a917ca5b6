package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	// ReportPause is how long the cost of a call may wait to be reported to governance while its task runs.
	ReportPause = 5 * time.Second
	// settleTime is how long an agent's answer waits for the calls that are still in flight.
	settleTime = time.Second
)

// Account is what the model calls of one task have cost. All its attempts and all replicas share it.
//
// A transaction that locks both a task and its account locks the task first.
type Account struct {
	Ref        TaskRef
	Originator string
	// Spent is the usage of the calls that are over.
	Spent protocol.Metered
	// Calls counts those calls, and Forfeited the ones that cost their reservation.
	Calls, Forfeited int64
	// InFlight counts the other calls, and Held is the most that they can cost.
	InFlight, Held int64
	// Uncertain is what the forfeited calls may have cost beyond their charge. It counts against max_tokens, and is not
	// charged.
	Uncertain int64
	// Ended says that the task has ended.
	Ended bool
	// ReportAt is when the next report to governance is due. It is the zero time if none is owed.
	ReportAt time.Time

	version int64
}

// Final reports whether no call is in flight or can follow.
func (a *Account) Final() bool { return a.Ended && a.InFlight == 0 }

const selectAccount = `SELECT ref, originator, spent, calls, forfeited, in_flight, held, uncertain, ended = 1,
	report_at, version FROM accounts `

func scanAccount(row sqldb.Row) (*Account, error) {
	a := &Account{}
	return a, row.Scan((*string)(&a.Ref), &a.Originator, document{&a.Spent}, &a.Calls, &a.Forfeited,
		&a.InFlight, &a.Held, &a.Uncertain, &a.Ended, moment{&a.ReportAt}, &a.version)
}

// Account reads the account of a task. It returns nil if the task has made no model call.
func (s *Store) Account(ctx context.Context, ref TaskRef) (*Account, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanAccount, selectAccount+`WHERE ref = ?`, string(ref)))
}

func (s *Store) lockAccount(tx sqldb.Tx, ref TaskRef) (*Account, error) {
	return first(sqldb.Select(tx, scanAccount, selectAccount+`WHERE ref = ?`+s.db.ForUpdate(), string(ref)))
}

// saveAccount writes a locked account and makes a report owed, unless nothing has been spent.
func (s *Store) saveAccount(tx sqldb.Tx, a *Account) {
	if a.Spent.Total() > 0 {
		a.version++
		if a.Ended {
			a.ReportAt = s.Now()
		} else if a.ReportAt.IsZero() {
			a.ReportAt = s.Now().Add(ReportPause)
		}
	}
	tx.Queue(`UPDATE accounts SET spent = ?, calls = ?, forfeited = ?, in_flight = ?, held = ?, uncertain = ?,
		ended = ?, report_at = ?, version = ? WHERE ref = ?`,
		jsonList(a.Spent), a.Calls, a.Forfeited, a.InFlight, a.Held, a.Uncertain, flag(a.Ended),
		millis(a.ReportAt), a.version, string(a.Ref))
}

// closeAccount notes that a task is ending, and passes its usage to e.Metered. Each call in flight counts with its
// reservation, because the end cuts it off. If the ending should first wait for those calls, it changes nothing.
func (s *Store) closeAccount(tx sqldb.Tx, ref TaskRef, e Ending) (mustWait bool, _ error) {
	a, err := s.lockAccount(tx, ref)
	if a == nil {
		return false, err
	}
	if a.InFlight > 0 && e.Answered && !e.waitedForCalls {
		return true, nil
	}
	calls, err := sqldb.Select(tx, scanModelCall, selectModelCall+`WHERE ref = ?`, string(ref))
	a.Ended = true
	s.saveAccount(tx, a)
	tx.Queue(`UPDATE accounts SET ends_at = ? WHERE ref = ?`, millis(s.Now()), string(ref))
	usage := a.Spent
	for _, call := range calls {
		usage = usage.Plus(call.Reserved)
	}
	e.Metered(usage)
	return false, err
}

// addUnmetered adds to a task's account, if it has one, the tokens that a late answer reports beyond the metered ones.
// They reach governance in the next report, because the sender records only the first tokens that it gets.
func (s *Store) addUnmetered(tx sqldb.Tx, ref TaskRef, tokens int64) error {
	a, err := s.lockAccount(tx, ref)
	if a != nil && tokens > 0 {
		a.Spent = a.Spent.Plus(protocol.ModelUsage{Output: tokens})
		s.saveAccount(tx, a)
	}
	return err
}

// awaitCalls waits up to settleTime until a task has no call in flight. An agent can answer before the cost of its last
// call is committed, perhaps by another replica, and that call must not count with its reservation.
func (s *Store) awaitCalls(ref TaskRef) {
	ctx, cancel := context.WithTimeout(context.Background(), settleTime)
	defer cancel()
	for pause := time.Millisecond; async.Sleep(ctx, pause); pause += pause / 2 {
		if a, _ := s.Account(ctx, ref); a == nil || a.InFlight == 0 {
			return
		}
	}
}

// DueReports lists up to limit accounts whose report is due. Next is when the first of all owed reports is due, or the
// zero time if none is owed.
func (s *Store) DueReports(ctx context.Context, limit int) (due []*Account, next time.Time, err error) {
	read, now := s.db.Read(ctx), s.Now()
	_, err = sqldb.Get(read, []any{moment{&next}}, `SELECT MIN(report_at) FROM accounts WHERE report_at IS NOT NULL`)
	if err != nil || next.IsZero() || next.After(now) {
		return nil, next, err
	}
	const where = `WHERE report_at IS NOT NULL AND report_at <= ? ORDER BY report_at LIMIT ?`
	due, err = sqldb.Select(read, scanAccount, selectAccount+where, millis(now), limit)
	return due, next, err
}

// Reported stores that governance has answered the reports of these accounts. An account that has changed since it was
// read still owes one.
func (s *Store) Reported(accounts []*Account) error {
	// Replicas lock the rows in the same order, so that they cannot deadlock.
	accounts = slices.SortedFunc(slices.Values(accounts), func(a, b *Account) int { return cmp.Compare(a.Ref, b.Ref) })
	return s.db.Tx(func(tx sqldb.Tx) error {
		for _, a := range accounts {
			tx.Queue(`UPDATE accounts SET report_at = CASE WHEN ended = 1 THEN report_at ELSE ? END
				WHERE ref = ? AND version > ? AND report_at IS NOT NULL`,
				millis(s.Now().Add(ReportPause)), string(a.Ref), a.version)
			tx.Queue(`UPDATE accounts SET report_at = NULL WHERE ref = ? AND version = ?`, string(a.Ref), a.version)
		}
		return nil
	})
}

// purgeAccounts deletes the accounts of the tasks that ended before cutoff.
func (s *Store) purgeAccounts(ctx context.Context, cutoff time.Time, abandoned func(Abandoned)) error {
	const old = `ends_at < ? AND in_flight = 0`
	for {
		accounts, err := sqldb.Select(s.db.Read(ctx), scanAccount,
			selectAccount+`WHERE `+old+` LIMIT ?`, millis(cutoff), purgeBatch)
		if err != nil || len(accounts) == 0 {
			return err
		}
		in, args := refsIn(accounts, func(a *Account) string { return string(a.Ref) })
		if _, err := s.db.Exec(`DELETE FROM accounts WHERE ref`+in, args...); err != nil {
			return err
		}
		for _, a := range accounts {
			if !a.ReportAt.IsZero() {
				abandoned(Abandoned{Kind: protocol.TypeMeter, ID: a.Ref.ID()})
			}
		}
	}
}
