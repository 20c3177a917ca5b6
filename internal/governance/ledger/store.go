// Package ledger is governance's store: delegations and their charges, budget and
// rate windows, hourly usage and the audit log, on SQLite or PostgreSQL.
package ledger

import (
	"context"
	"embed"
	"io/fs"
	"sync"

	"imdp/internal/platform/sqldb"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open ledger.
type Store struct {
	db *sqldb.DB

	// writing guards memory, which is nil after a failed update.
	writing sync.Mutex
	memory  *memory
}

// Open opens the ledger, creating and migrating it as needed. It supplies opts.Migrations.
func Open(ctx context.Context, opts sqldb.Options) (_ *Store, err error) {
	if opts.Migrations, err = fs.Sub(migrations, "migrations"); err != nil {
		return nil, err
	}
	db, err := sqldb.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	return &Store{db: db}, nil
}

// Healthy reports whether the store is taking writes.
func (s *Store) Healthy() bool { return s.db.Healthy() }

// Close closes the store.
func (s *Store) Close() { s.db.Close() }
