// Package store keeps a sidecar's delegations and tasks in SQLite or PostgreSQL. Each row also says which message is
// still to be sent for it, so no queue lives in memory. Every change of state is guarded in its SQL.
//
// The package touches only the database. It sends nothing and imports no transport.
package store

import (
	"context"
	"embed"
	"io/fs"
	"sync"
	"time"

	"imdp/internal/platform/notify"
	"imdp/internal/platform/sqldb"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is one process's handle on a sidecar's database.
type Store struct {
	// Requests holds the REQUESTs, DELEGATEs and CANCELs that are still to be sent.
	Requests *sqldb.Outbox
	// Approvals holds the REQUESTs that are to be repeated for the delegations that wait for approval.
	Approvals *sqldb.Outbox
	// Results holds the DELEGATE_RESULTs that are still to be sent.
	Results *sqldb.Outbox
	// Notifications holds the webhooks that are still to be posted.
	Notifications *notify.Queue

	db        *sqldb.DB
	replica   *replica
	contracts *contractCache

	tasks, wholeTasks lookup[Task]
	briefs            lookup[Delegation]
	// largeContexts has the ids of the open delegations whose context this process has stored apart.
	largeContexts sync.Map
}

// Open opens the store and registers this process as one of its replicas.
func Open(ctx context.Context, opts sqldb.Options) (*Store, error) {
	// Sub fails only for a malformed name.
	opts.Migrations, _ = fs.Sub(migrations, "migrations")
	db, err := sqldb.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &Store{
		Requests:      db.Outbox("delegations"),
		Approvals:     db.OutboxBy("delegations", "ask_at", awaitsApproval),
		Results:       db.Outbox("tasks"),
		Notifications: notify.NewQueue(db),
		db:            db,
		contracts:     newContractCache(),

		tasks:      lookup[Task]{db: db, selection: selectTask, scan: scanTask, refOf: refOfTask},
		wholeTasks: lookup[Task]{db: db, selection: selectWholeTask, scan: scanWholeTask, refOf: refOfTask},
		briefs:     lookup[Delegation]{db: db, selection: selectBrief, scan: scanBrief, refOf: refOfDelegation},
	}
	s.Requests.Size, s.Approvals.Size = payloadSize, payloadSize
	if s.replica, err = join(db, opts); err != nil {
		db.Close()
		return nil, err
	}
	return s, nil
}

// Close hands this replica's work to the others, and closes the store.
func (s *Store) Close() {
	s.replica.leave()
	s.db.Close()
}

// Healthy reports whether the store is taking writes.
func (s *Store) Healthy() bool { return s.db.Healthy() }

// HealthyFor returns how long this process has used the store without a failure.
func (s *Store) HealthyFor() time.Duration { return s.db.HealthyFor() }

// Shared reports whether other replicas may be using the store.
func (s *Store) Shared() bool { return s.db.Shared() }

// Secret returns random bytes that all replicas of this store know, and nobody else.
func (s *Store) Secret() []byte { return s.db.Secret() }

// Channel opens a channel for notices between replicas. A notice may be lost.
func (s *Store) Channel(name string, heard func(key string)) *sqldb.Channel {
	return s.db.Channel(name, heard)
}

// Now returns the time by the database's clock, which all replicas share. It is rounded down to the
// stored precision, so that a value reads back as it was written.
func (s *Store) Now() time.Time { return s.db.Time().Truncate(time.Millisecond).UTC() }

// Until returns how long it is until t by the database's clock. Use it in place of time.Until for stored times.
func (s *Store) Until(t time.Time) time.Duration { return t.Sub(s.db.Time()) }
