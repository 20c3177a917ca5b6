package store

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
)

// replica keeps this process's lease on the store. The lease has a random number, its epoch, which marks the tasks
// that this process runs and guards its writes to them. Once an expired lease is removed, its epoch is never used
// again: the process registers under a new one.
type replica struct {
	db      *sqldb.DB
	term    time.Duration
	log     zerolog.Logger
	group   *async.Group
	current atomic.Pointer[lease]
}

// lease holds times of this process's monotonic clock. The stored expiry follows the database's clock.
type lease struct {
	epoch int64
	// renewed is when the last successful renewal was sent.
	renewed time.Time
	// steadySince is when the renewals last resumed after a gap.
	steadySince time.Time
}

// Epoch returns the number of this replica's lease, and reports whether the lease is certainly still valid.
func (s *Store) Epoch() (epoch int64, held bool) {
	current := s.replica.current.Load()
	return current.epoch, !s.Shared() || time.Since(current.renewed) < s.replica.term
}

// HasFirstReleaseReplica reports whether a replica of the first release is running on this store.
func (s *Store) HasFirstReleaseReplica(ctx context.Context) (bool, error) {
	if !s.Shared() {
		return false, nil
	}
	query := `SELECT epoch FROM replicas WHERE marks_contracts = 0 AND expires_at > ` + s.db.Now() + ` LIMIT 1`
	return sqldb.Get(s.db.Read(ctx), []any{new(int64)}, query)
}

func join(db *sqldb.DB, opts sqldb.Options) (*replica, error) {
	r := &replica{db: db, term: opts.Lease, log: opts.Log, group: async.NewGroup()}
	if !db.Shared() {
		// This process holds the lock on the file, so every earlier process has ended.
		if err := r.removeLeases(`TRUE`); err != nil {
			return nil, err
		}
	}
	if err := r.register(); err != nil {
		return nil, err
	}
	if db.Shared() {
		r.group.Loop(nil, r.renew)
	}
	r.group.Go(r.retryAfterOutages)
	return r, nil
}

func (r *replica) register() error {
	now := time.Now()
	fresh := &lease{epoch: 1 + rand.Int64N(1<<62), renewed: now, steadySince: now}
	query := `INSERT INTO replicas (epoch, expires_at, marks_contracts) VALUES (?, ` + r.db.Now() + ` + ?, 1)`
	if _, err := r.db.Exec(query, fresh.epoch, r.term.Milliseconds()); err != nil {
		return err
	}
	r.current.Store(fresh)
	return nil
}

// renew extends the lease, and returns the time until the next renewal.
// It ignores errors, because the store has logged them and the next renewal tries again.
func (r *replica) renew(context.Context) time.Duration {
	current := *r.current.Load()
	now := time.Now()
	query := `UPDATE replicas SET expires_at = ` + r.db.Now() + ` + ? WHERE epoch = ?`
	var stillHeld bool
	// A transaction has its own connection, so a renewal never waits behind other writes.
	err := r.db.Tx(func(tx sqldb.Tx) (err error) {
		stillHeld, err = changed(tx.Exec(query, r.term.Milliseconds(), current.epoch))
		return err
	})
	switch {
	case err != nil:
	case !stillHeld:
		r.log.Warn().Msg("this replica's lease lapsed and its work was taken over; joining again")
		_ = r.register()
	default:
		if time.Since(current.renewed) > r.term/2 {
			current.steadySince = now
		}
		current.renewed = now
		r.current.Store(&current)
		// After an outage of the database, every lease has expired. Give the other replicas time to renew theirs.
		if now.Sub(current.steadySince) >= r.term/2 {
			_ = r.removeLeases(`expires_at < ` + r.db.Now())
		}
	}
	return r.term / 5
}

// removeLeases deletes the leases that match. Their holders may have been sending any message, so if there were
// any, all messages are scheduled for a retry.
func (r *replica) removeLeases(where string, args ...any) error {
	return r.db.Tx(func(tx sqldb.Tx) error {
		removed, err := changed(tx.Exec(`DELETE FROM replicas WHERE `+where, args...))
		if !removed {
			return err
		}
		return r.retryAll(tx)
	})
}

// retryAfterOutages schedules all messages for a retry each time the store recovers. During the outage, a try may
// have failed to store its outcome and left its message claimed.
func (r *replica) retryAfterOutages(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.db.Healed:
			// If this fails, the store is failing again, and its next recovery repeats it.
			_ = r.db.Tx(r.retryAll)
		}
	}
}

// retryAll makes every message due at once, even those that are claimed.
// That is safe because all messages are idempotent.
func (r *replica) retryAll(tx sqldb.Tx) error {
	now := millis(r.db.Time())
	tx.Queue(`UPDATE delegations SET send_at = ? WHERE send_at > ?`, now, now)
	tx.Queue(`UPDATE tasks SET send_at = ? WHERE send_at > ?`, now, now)
	// Routine repeats stay where they are, because there may be thousands.
	tx.Queue(`UPDATE delegations SET ask_at = ? WHERE ask_at > ? AND ask_at <= ? AND `+awaitsApproval,
		now, now, millis(r.db.Time().Add(askSoon)))
	return nil
}

func (r *replica) leave() {
	r.group.Close()
	if r.db.Shared() && r.db.Healthy() {
		// If this fails, the lease expires by itself.
		_ = r.removeLeases(`epoch = ?`, r.current.Load().epoch)
	}
}
