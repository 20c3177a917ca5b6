package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	driver "modernc.org/sqlite"
)

const (
	maxReaders = 8
	ownerOnly  = 0o600
)

// sqlite has one connection that writes, used by the write loop alone, and a pool that reads.
type sqlite struct {
	lock       *flock.Flock
	writerPool *sql.DB
	writerConn *sql.Conn
	writer     statements
	readerPool *sql.DB
	readers    statements
}

func openSQLite(ctx context.Context, opts Options) (_ *sqlite, secret []byte, err error) {
	path, err := create(opts.Source)
	if err != nil {
		return nil, nil, err
	}
	s := &sqlite{lock: flock.New(path+".lock", flock.SetPermissions(ownerOnly))}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, nil, err
	} else if !locked {
		return nil, nil, errors.New("another process is using it: stop that one, or give replicas a postgres:// store")
	}
	// As durable as fsync, less the file's timestamps. Where it is missing, fsync stays.
	_, _ = driver.Fdatasync(true)
	// secure_delete blanks deleted payloads wherever that costs no extra write. Pages of 8 KiB
	// store a large payload a quarter faster than the default, and cost a small one nothing.
	s.writerPool, err = connect(
		path,
		"page_size(8192)",
		"synchronous(FULL)",
		"fullfsync(ON)",
		"secure_delete(FAST)",
		"journal_size_limit(67108864)",
	)
	if err != nil {
		return nil, nil, err
	}
	types := strings.NewReplacer("SERIAL_KEY", "INTEGER PRIMARY KEY", "BYTES", "BLOB")
	if secret, err = prepare(ctx, s.writerPool, goose.DialectSQLite3, types, opts); err != nil {
		return nil, nil, err
	}
	if s.writerConn, err = s.writerPool.Conn(ctx); err != nil {
		return nil, nil, err
	}
	if s.readerPool, err = connect(path, "query_only(ON)", "cache_size(-512)"); err != nil {
		return nil, nil, err
	}
	s.readerPool.SetMaxOpenConns(maxReaders)
	s.readerPool.SetMaxIdleConns(maxReaders)
	s.readerPool.SetConnMaxIdleTime(time.Minute)
	s.writer.prepare, s.readers.prepare = s.writerConn.PrepareContext, s.readerPool.PrepareContext
	return s, secret, nil
}

// create makes the file if it is new, for its owner alone; SQLite gives its journals the
// same mode. It returns the file's one true path, so that every name for it takes the same lock.
func create(path string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// An existing file is not opened: closing it would drop this process's SQLite locks on it.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, ownerOnly); err == nil {
		file.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return "", err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	// A restored copy may have a looser mode. One that another user owns cannot be changed.
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Chmod(
			path+suffix,
			ownerOnly,
		); err != nil && !errors.Is(err, os.ErrPermission) &&
			!errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	return path, nil
}

func connect(path string, pragmas ...string) (*sql.DB, error) {
	// The driver sets _journal_mode after the pragmas, and a new file's page size must come first.
	options := url.Values{
		"_journal_mode": {"WAL"},
		"_pragma":       append([]string{"busy_timeout(10000)", "temp_store(MEMORY)"}, pragmas...),
	}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
}

func (s *sqlite) query(each func(Row) error, query string, args []any) error {
	return s.readers.Query(each, query, args...)
}

func (s *sqlite) commit(writes []*write) error {
	tx := &sqliteTx{statements: &s.writer}
	tx.Queue("BEGIN IMMEDIATE")
	for _, w := range writes {
		if w.fn == nil {
			w.changed, _ = tx.Exec(w.query, w.args...)
		} else if tx.err == nil {
			tx.fail(protect(func() error { return w.fn(tx) }))
		}
	}
	tx.Queue("COMMIT")
	if tx.err == nil {
		return nil
	}
	// This fails if the error made SQLite roll back by itself.
	_, _ = s.writer.Exec("ROLLBACK")
	return rolledBackError{tx.err}
}

// close finalizes the statements first. SQLite would otherwise keep the file open, and never fold its log into it.
func (s *sqlite) close() {
	s.readers.close()
	s.writer.close()
	if s.readerPool != nil {
		s.readerPool.Close()
	}
	if s.writerConn != nil {
		s.writerConn.Close()
	}
	if s.writerPool != nil {
		s.writerPool.Close()
	}
	s.lock.Close()
}

// sqliteTx runs nothing after its first error: SQLite may have rolled back by
// then, and a later statement would commit on its own.
type sqliteTx struct {
	statements *statements
	err        error
}

func (tx *sqliteTx) fail(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

func (tx *sqliteTx) Exec(query string, args ...any) (changed int64, _ error) {
	if tx.err == nil {
		changed, tx.err = tx.statements.Exec(query, args...)
	}
	return changed, tx.err
}

func (tx *sqliteTx) Queue(query string, args ...any) { _, _ = tx.Exec(query, args...) }

func (tx *sqliteTx) Query(each func(Row) error, query string, args ...any) error {
	if tx.err == nil {
		tx.err = tx.statements.Query(each, query, args...)
	}
	return tx.err
}

// statements prepares each query once. Queries are constants, or built from a few, so
// the cache is bounded. They run without a context, which would cost a goroutine each.
type statements struct {
	prepare func(context.Context, string) (*sql.Stmt, error)
	cache   sync.Map
}

func (s *statements) get(query string) (*sql.Stmt, error) {
	if stmt, ok := s.cache.Load(query); ok {
		return stmt.(*sql.Stmt), nil
	}
	stmt, err := s.prepare(context.Background(), query)
	if err != nil {
		return nil, err
	}
	if first, lost := s.cache.LoadOrStore(query, stmt); lost {
		stmt.Close()
		return first.(*sql.Stmt), nil
	}
	return stmt, nil
}

func (s *statements) close() {
	for _, stmt := range s.cache.Range {
		stmt.(*sql.Stmt).Close()
	}
}

func (s *statements) Exec(query string, args ...any) (int64, error) {
	stmt, err := s.get(query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.Exec(args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *statements) Query(each func(Row) error, query string, args ...any) error {
	stmt, err := s.get(query)
	if err != nil {
		return err
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
