// Package store keeps a sidecar's delegations and tasks. The rows are the
// outbox, and every change of state is guarded in its SQL.
package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is a sidecar's store, on SQLite or PostgreSQL.
type Store struct {
	db        *sqldb.DB
	replica   *replica
	contracts sync.Map

	// Requests holds the REQUESTs, DELEGATEs and CANCELs that are owed, and Results the DELEGATE_RESULTs.
	Requests, Results *Outbox
}

// Open opens the store and joins it as a replica.
func Open(ctx context.Context, opts sqldb.Options) (*Store, error) {
	var err error
	if opts.Migrations, err = fs.Sub(migrations, "migrations"); err != nil {
		return nil, err
	}
	db, err := sqldb.Open(ctx, opts)
	if err != nil {
		return nil, err
	}
	s := &Store{db: db, Requests: &Outbox{db, "delegations"}, Results: &Outbox{db, "tasks"}}
	s.replica, err = join(db, opts, s.Requests, s.Results)
	if err != nil {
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

// HealthyFor is how long this process has had the store without a failure.
func (s *Store) HealthyFor() time.Duration { return s.db.HealthyFor() }

// Shared reports whether other replicas may be using the store.
func (s *Store) Shared() bool { return s.db.Shared() }

// Secret is known to all replicas of this store and to nobody else.
func (s *Store) Secret() []byte { return s.db.Secret() }

// Channel opens a channel of hints between replicas.
func (s *Store) Channel(name string, heard func(key string)) *sqldb.Channel {
	return s.db.Channel(name, heard)
}

// Now returns the time by the database's clock, which all replicas share. It is rounded down to the
// stored precision, so that a value reads back as it was written.
func (s *Store) Now() time.Time { return Now() }

// Until returns how long it is until t by the database's clock. Use it in place of time.Until for stored times.
func (s *Store) Until(t time.Time) time.Duration { return t.Sub(s.Now()) }

// Now is the time at the precision that is stored, so that a value reads back as it was written.
func Now() time.Time { return time.UnixMilli(time.Now().UnixMilli()).UTC() }

// execer is the store's writer or an open transaction.
type execer interface {
	Exec(query string, args ...any) (int64, error)
}

// changed reads the answer to a guarded statement: did the guard hold?
func changed(rows int64, err error) (bool, error) { return rows > 0 && err == nil, err }

// millis is t for a column; the zero time is NULL.
func millis(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}

func nullable(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// list is items for a JSON column; an empty list is NULL.
func list[T any](items []T) []byte {
	if len(items) == 0 {
		return nil
	}
	return protocol.Marshal(items)
}

// moment scans a time column, leaving the zero time for NULL.
type moment struct{ into *time.Time }

func (m moment) Scan(value any) error {
	if ms, ok := value.(int64); ok {
		*m.into = time.UnixMilli(ms).UTC()
	}
	return nil
}

// document scans a JSON column, leaving its target alone for NULL.
type document struct{ into any }

func (d document) Scan(value any) error {
	if data, ok := value.([]byte); ok {
		// Raw values share the input's memory, which the driver may use again.
		if err := protocol.Unmarshal(append([]byte(nil), data...), d.into); err != nil {
			return fmt.Errorf("a stored document is damaged: %s", err.Message)
		}
	}
	return nil
}

// first is the one row of a query by a unique key, or nil.
func first[T any](rows []*T, err error) (*T, error) {
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// overdue reads the open rows of a table whose time, in the given column, has come.
func overdue[T any](
	read sqldb.Querier,
	table, column, selection string,
	scan func(sqldb.Row) (T, error),
	limit int,
) (due []T, next time.Time, err error) {
	if _, err = sqldb.Get(
		read,
		[]any{moment{&next}},
		`SELECT MIN(`+column+`) FROM `+table+` WHERE ended_at IS NULL`,
	); err != nil {
		return nil, next, err
	}
	if now := Now(); !next.IsZero() && !next.After(now) {
		due, err = sqldb.Select(
			read,
			scan,
			selection+`WHERE ended_at IS NULL AND `+column+` <= ? ORDER BY `+column+` LIMIT ?`,
			millis(now),
			limit,
		)
	}
	return due, next, err
}
