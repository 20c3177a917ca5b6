// Package sqldb runs one dialect of SQL, with ? for parameters, on SQLite and on PostgreSQL. A write returns only once
// it is durable, and writes that arrive together share a commit. The package also migrates a store, watches its health,
// follows its clock and backs it up. It knows no table but its own, imdp_store.
package sqldb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
)

// ErrClosed is the error of a write that comes after Close.
var ErrClosed = errors.New("the store is closed")

// Options say which store to open.
type Options struct {
	// Source is a SQLite path or a postgres:// URL.
	Source string
	// Owner is the app id that the store belongs to.
	Owner string
	// Migrations holds files named like 001_name.sql. In them, SERIAL_KEY stands
	// for a self-numbering primary key and BYTES for a binary column. On SQLite, an UNLOGGED TABLE is a plain one.
	Migrations fs.FS
	// Lease is how long a stalled process may keep a transaction open on PostgreSQL. Zero means for ever.
	Lease time.Duration
	// Erases makes SQLite overwrite all that is deleted, also where that needs an extra write.
	Erases bool
	// ServesReports gives SQLite more readers and a larger cache, for a store that has slow queries and scattered writes.
	ServesReports bool
	Log           zerolog.Logger
}

// Row is one row of a query's answer.
type Row interface{ Scan(dest ...any) error }

// Querier reads. Query calls each once for every row, and that function must not use the database.
type Querier interface {
	Query(each func(Row) error, query string, args ...any) error
}

// Tx is an open transaction.
type Tx interface {
	Querier
	// Exec runs a statement and returns the number of rows that it changed.
	Exec(query string, args ...any) (int64, error)
	// Queue runs a statement whose count is not needed. On PostgreSQL it is sent with the next statement or
	// with the commit, which saves a round trip. An error fails the transaction.
	Queue(query string, args ...any)
}

// engine is what differs between the two databases.
type engine interface {
	query(each func(Row) error, query string, args []any) error
	// commit applies the writes in one transaction.
	commit(writes []*write) error
	close()
}

// DB is an open store.
type DB struct {
	// Healed is raised when the store takes writes again after a failure.
	Healed async.Signal

	engine engine
	// postgres is the engine if that is PostgreSQL, and otherwise nil.
	postgres *postgres
	writes   *GroupCommit[*write]
	secret   []byte
	log      zerolog.Logger
	group    *async.Group

	// healthySince is nil while the store is failing, and failed is raised when it becomes nil.
	healthySince atomic.Pointer[time.Time]
	failed       async.Signal
}

// Open opens the store, creating and migrating it as needed.
func Open(ctx context.Context, opts Options) (*DB, error) {
	db := &DB{Healed: async.NewSignal(), failed: async.NewSignal(), log: opts.Log, group: async.NewGroup()}
	var err error
	if isPostgres(opts.Source) {
		db.postgres, db.secret, err = openPostgres(ctx, opts)
		db.engine = db.postgres
	} else {
		db.engine, db.secret, err = openSQLite(ctx, opts)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the store: %w", err)
	}
	db.healthySince.Store(new(time.Now()))
	db.writes = NewGroupCommit(maxGroup, db.commit)
	db.group.Loop(db.failed, db.probeUntilHealthy)
	if db.Shared() {
		db.group.Loop(nil, db.checkServer)
	}
	return db, nil
}

func isPostgres(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

// Shared reports whether other replicas may be using the store.
func (db *DB) Shared() bool { return db.postgres != nil }

// Secret returns 32 random bytes that were generated with the store. All its replicas get the same.
func (db *DB) Secret() []byte { return db.secret }

// ForUpdate ends a SELECT that must lock its rows. SQLite's one writer needs no lock.
func (db *DB) ForUpdate() string { return db.dialect("", " FOR UPDATE") }

// SkipLocked ends a SELECT that claims rows, so that replicas take different ones.
func (db *DB) SkipLocked() string { return db.dialect("", " FOR UPDATE SKIP LOCKED") }

// Now returns an SQL expression for the database's clock, in Unix milliseconds. Go code uses Time.
func (db *DB) Now() string {
	return db.dialect(
		"CAST(unixepoch('subsec') * 1000 AS INTEGER)",
		"(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
	)
}

func (db *DB) dialect(sqlite, postgres string) string {
	if db.Shared() {
		return postgres
	}
	return sqlite
}

// Read returns a Querier that sees everything committed before each of its queries.
func (db *DB) Read(ctx context.Context) Querier { return reader{ctx, db} }

type reader struct {
	ctx context.Context
	db  *DB
}

// Query checks the context only before it begins. To cancel a running query would need a goroutine on SQLite, and
// would close the connection on PostgreSQL.
func (r reader) Query(each func(Row) error, query string, args ...any) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	var callerErr error
	err := r.db.engine.query(func(row Row) error {
		callerErr = each(row)
		return callerErr
	}, query, args)
	if callerErr != nil {
		return callerErr
	}
	return r.db.observe(err)
}

// rows is what the two drivers' results have in common.
type rows interface {
	Row
	Next() bool
	Err() error
}

func eachRow(result rows, each func(Row) error) error {
	for result.Next() {
		if err := each(result); err != nil {
			return err
		}
	}
	return result.Err()
}

// Get scans the query's one row into dest, and reports whether there was a row.
func Get(q Querier, dest []any, query string, args ...any) (found bool, err error) {
	err = q.Query(func(row Row) error {
		found = true
		return row.Scan(dest...)
	}, query, args...)
	return found, err
}

// Select returns the result of scan for each row.
func Select[T any](q Querier, scan func(Row) (T, error), query string, args ...any) (all []T, err error) {
	err = q.Query(func(row Row) error {
		item, err := scan(row)
		all = append(all, item)
		return err
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Column scans a row of one column, for Select.
func Column[T any](row Row) (value T, err error) {
	err = row.Scan(&value)
	return value, err
}

// Close commits the writes that are queued and closes the store.
func (db *DB) Close() {
	db.group.Close()
	db.writes.Close()
	db.engine.close()
}
