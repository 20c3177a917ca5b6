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

// replica is this process's lease. Its epoch marks the tasks that it runs, and
// guards its writes to them. A lease that has lapsed and been removed is never revived.
type replica struct {
	db       *sqldb.DB
	outboxes []*Outbox
	term     time.Duration
	log      zerolog.Logger
	group    *async.Group
	current  atomic.Pointer[lease]
}

type lease struct {
	epoch int64
	// renewed is when the last renewal was sent, and unbroken when the present run of renewals began.
	renewed, unbroken time.Time
}

// Epoch identifies this replica's lease, and held reports whether it is sure to be in force.
func (s *Store) Epoch() (epoch int64, held bool) {
	current := s.replica.current.Load()
	return current.epoch, !s.Shared() || time.Since(current.renewed) < s.replica.term
}

func join(db *sqldb.DB, opts sqldb.Options, outboxes ...*Outbox) (*replica, error) {
	r := &replica{db: db, outboxes: outboxes, term: opts.Lease, log: opts.Log, group: async.NewGroup()}
	if !db.Shared() {
		// The file's lock shows that whoever came before is gone.
		if err := r.remove(`TRUE`); err != nil {
			return nil, err
		}
	}
	if err := r.enrol(); err != nil {
		return nil, err
	}
	if db.Shared() {
		r.group.Loop(nil, r.renew)
	}
	r.group.Go(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-db.Healed:
				// A try whose outcome could not be stored has left its message claimed. If this fails too, the store heals again.
				_ = db.Tx(r.releaseClaims)
			}
		}
	})
	return r, nil
}

func (r *replica) enrol() error {
	now := time.Now()
	fresh := &lease{epoch: 1 + rand.Int64N(1<<62), renewed: now, unbroken: now}
	_, err := r.db.Exec(
		`INSERT INTO replicas (epoch, expires_at) VALUES (?, `+r.db.Now()+` + ?)`,
		fresh.epoch,
		r.term.Milliseconds(),
	)
	if err == nil {
		r.current.Store(fresh)
	}
	return err
}

// renew ignores errors: the store has logged them, and the next turn tries again.
func (r *replica) renew(context.Context) time.Duration {
	current, now := *r.current.Load(), time.Now()
	var alive bool
	// A transaction has its own connection, so a renewal never queues behind the work.
	err := r.db.Tx(func(tx sqldb.Tx) (err error) {
		alive, err = changed(
			tx.Exec(
				`UPDATE replicas SET expires_at = `+r.db.Now()+` + ? WHERE epoch = ?`,
				r.term.Milliseconds(),
				current.epoch,
			),
		)
		return err
	})
	switch {
	case err != nil:
	case !alive:
		r.log.Warn().Msg("this replica's lease lapsed and its work was taken over; joining again")
		_ = r.enrol()
	default:
		if time.Since(current.renewed) > r.term/2 {
			current.unbroken = now
		}
		current.renewed = now
		r.current.Store(&current)
		// After an outage of the database every lease has lapsed. The others get time to renew theirs.
		if now.Sub(current.unbroken) >= r.term/2 {
			_ = r.remove(`expires_at < ` + r.db.Now())
		}
	}
	return r.term / 5
}

// remove ends leases, whose holders may have been sending anything.
func (r *replica) remove(where string, args ...any) error {
	return r.db.Tx(func(tx sqldb.Tx) error {
		if removed, err := changed(tx.Exec(`DELETE FROM replicas WHERE `+where, args...)); !removed {
			return err
		}
		return r.releaseClaims(tx)
	})
}

// releaseClaims makes all that is owed fall due at once, which is safe because every message is idempotent.
func (r *replica) releaseClaims(tx sqldb.Tx) error {
	for _, outbox := range r.outboxes {
		outbox.release(tx)
	}
	return nil
}

func (r *replica) leave() {
	r.group.Close()
	if r.db.Shared() && r.db.Healthy() {
		// If this fails, the lease lapses by itself.
		_ = r.remove(`epoch = ?`, r.current.Load().epoch)
	}
}
