package sqldb

import "context"

// maxGroup is the most writes that share one commit.
const maxGroup = 512

// write is one statement or, if fn is set, one transaction.
type write struct {
	query string
	args  []any
	fn    func(Tx) error
	// changed is the number of rows that the statement changed.
	changed int64
}

// Exec runs one statement durably and returns the number of rows that it changed.
// It takes no context, because a caller that gave up would not know whether the write happened.
func (db *DB) Exec(query string, args ...any) (int64, error) {
	w := &write{query: query, args: args}
	if err := db.writes.Do(context.Background(), w, 1); err != nil {
		return 0, err
	}
	return w.changed, nil
}

// ExecLater runs a statement with the next commit, or after 50 ms if there is none, and does not wait for it.
// It saves a disk flush for bookkeeping whose loss in a crash only causes a message to be repeated.
func (db *DB) ExecLater(query string, args ...any) {
	db.writes.enqueue(&write{query: query, args: args}, 1)
}

// Tx runs fn in a transaction and commits it durably. If fn returns an error or panics, the transaction is rolled back
// and Tx returns an error; other transactions are not affected.
//
// The function may be run again after a rollback, so it must overwrite its results and not add to them. It should
// return an error only when the database does, because any error marks the store as failing for a moment.
func (db *DB) Tx(fn func(Tx) error) error {
	if db.Shared() {
		// A transaction takes several round trips, so it gets its own connection and does not delay other writes.
		return db.observe(db.postgres.transact(fn))
	}
	return db.writes.Do(context.Background(), &write{fn: fn}, 1)
}

// commit is the function of the store's group commit. When a group is rolled back, its writes are tried again one by
// one, and those results say whether the store is failing.
func (db *DB) commit(writes []*write) error {
	err := db.engine.commit(writes)
	if len(writes) > 1 && isRolledBack(err) {
		return err
	}
	return db.observe(err)
}
