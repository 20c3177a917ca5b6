package sqldb

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"time"

	"imdp/internal/platform/async"
)

const (
	maxBatch = 512
	// lazyDelay is how long ExecLater's statement waits for another's commit to share.
	lazyDelay = 50 * time.Millisecond
	// probeSize is large enough that a full disk cannot pass the probe on slack alone.
	probeSize = 256 << 10
)

// write is one statement or, if fn is set, one transaction.
type write struct {
	query   string
	args    []any
	fn      func(Tx) error
	changed int64
	// done is nil when nobody waits.
	done chan error
}

// Exec runs one statement durably and returns the number of rows that it changed.
// It takes no context: a caller that gave up would not know whether the write happened.
func (db *DB) Exec(query string, args ...any) (int64, error) {
	w := &write{query: query, args: args, done: make(chan error, 1)}
	if err := db.submit(w); err != nil {
		// The statement may have run, but it was not committed.
		return 0, err
	}
	return w.changed, nil
}

// ExecLater runs a statement soon, without a commit of its own if it can help it.
// It is for bookkeeping whose loss in a crash costs only a repeated message.
func (db *DB) ExecLater(query string, args ...any) {
	_ = db.submit(&write{query: query, args: args})
}

// Tx runs fn in a transaction and commits it durably. Fn may be run again after a
// rollback, so it must set, not add to, what it hands back. It should fail only when
// the database does: on SQLite a failure makes the writes beside it start over.
func (db *DB) Tx(fn func(Tx) error) error {
	w := &write{fn: fn, done: make(chan error, 1)}
	if db.Shared() {
		// Many round trips long, it would hold up the single statements.
		return db.observe(db.shared.transact(fn))
	}
	return db.submit(w)
}

func (db *DB) submit(w *write) error {
	db.gate.RLock()
	if db.closed {
		db.gate.RUnlock()
		return ErrClosed
	}
	db.writes <- w
	db.gate.RUnlock()
	if w.done == nil {
		return nil
	}
	return <-w.done
}

// writeLoop commits whatever queued up during the last commit. It never waits for company.
func (db *DB) writeLoop() {
	var batch []*write
	var overdue <-chan time.Time
	for open := true; open; {
		due := false
		select {
		case w := <-db.writes:
			if open = w != nil; open {
				batch = append(batch, w)
			}
		case <-overdue:
			due = true
		}
		// Those who are ready to run, and about to write, get their turn first.
		for queued := -1; queued != len(db.writes); runtime.Gosched() {
			queued = len(db.writes)
		}
		// The length is checked so that a closed queue yields no nils.
		batch = async.Drain(db.writes, batch, min(maxBatch, len(batch)+len(db.writes)))
		awaited := slices.ContainsFunc(batch, func(w *write) bool { return w.done != nil })
		switch {
		case len(batch) == 0:
		case awaited || due || !open || len(batch) >= maxBatch:
			db.commit(batch)
			clear(batch)
			batch, overdue = batch[:0], nil
		case overdue == nil:
			overdue = time.After(lazyDelay)
		}
	}
}

func (db *DB) commit(batch []*write) {
	err := db.engine.commit(batch)
	if err != nil && len(batch) > 1 && db.engine.rolledBack(err) {
		// One bad write must not fail its neighbours.
		for i := range batch {
			db.commit(batch[i : i+1])
		}
		return
	}
	err = db.observe(err)
	for _, w := range batch {
		if w.done != nil {
			w.done <- err
		}
	}
}

// observe marks the store as failing after an error; only checkHealth clears the mark.
func (db *DB) observe(err error) error {
	if err == nil {
		return nil
	}
	if db.healthySince.Swap(nil) != nil {
		db.log.Error().Err(err).Msg("the store is failing; nothing is acknowledged unless it is written")
	}
	return fmt.Errorf("the store failed: %w", err)
}

// Healthy reports whether the store is taking writes.
func (db *DB) Healthy() bool { return db.healthySince.Load() != nil }

// HealthyFor is how long this process has had the store without a failure.
func (db *DB) HealthyFor() time.Duration {
	if since := db.healthySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

func (db *DB) checkHealth(ctx context.Context) time.Duration {
	switch {
	case !db.Healthy():
		filler := make([]byte, probeSize)
		rand.Read(filler)
		if _, err := db.Exec(`UPDATE imdp_store SET probe = ?`, filler); err == nil {
			db.ExecLater(`UPDATE imdp_store SET probe = NULL`)
			db.healthySince.Store(new(time.Now()))
			db.Healed.Raise()
			db.log.Info().Msg("the store takes writes again")
		}
	case db.Shared():
		if err := db.shared.ping(ctx); ctx.Err() == nil {
			_ = db.observe(err)
		}
	}
	return 500 * time.Millisecond
}
