// Package ledger is governance's store, on SQLite or PostgreSQL. It holds the delegations and their charges, the
// budget and rate windows, hourly usage, suspensions, orders to stop work, and the audit log. It makes no decisions,
// and imports no transport.
package ledger

import (
	"context"
	"embed"
	"io/fs"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/notify"
	"imdp/internal/platform/sqldb"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open ledger.
type Store struct {
	db            *sqldb.DB
	notifications *notify.Queue

	// writing guards headMoved and cache, which is nil after a failed update.
	writing   sync.Mutex
	headMoved bool
	cache     *cache

	listeners    stopListeners
	stopNotices  *sqldb.Channel
	stopJobAdded async.Signal
	blockFilled  async.Signal
	group        *async.Group
}

// Open opens the ledger, creating and migrating it as needed. It supplies opts.Migrations.
func Open(ctx context.Context, opts sqldb.Options) (*Store, error) {
	// Sub fails only for a malformed name.
	opts.Migrations, _ = fs.Sub(migrations, "migrations")
	// Facts can fill whole pages, which SQLite would otherwise free without overwriting them.
	opts.Erases = true
	opts.ServesReports = true
	db, err := sqldb.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, stopJobAdded: async.NewSignal(), blockFilled: async.NewSignal(), group: async.NewGroup()}
	s.notifications = notify.NewQueue(db)
	s.stopNotices = db.Channel("stops", s.listeners.tell)
	s.group.Loop(s.blockFilled, s.indexFullBlocks)
	if db.Shared() {
		s.group.Loop(nil, s.pollStops)
	}
	return s, nil
}

// Healthy reports whether the store is taking writes.
func (s *Store) Healthy() bool { return s.db.Healthy() }

// Now returns the time by the database's clock, which all replicas share.
func (s *Store) Now() time.Time { return s.db.Time() }

// Secret returns random bytes that were made with the store, and are the same for all its replicas.
func (s *Store) Secret() []byte { return s.db.Secret() }

// Close closes the store.
func (s *Store) Close() {
	s.group.Close()
	s.db.Close()
}
