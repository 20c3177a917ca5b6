package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	driver "modernc.org/sqlite"

	"imdp/internal/platform/async"
)

const (
	ownerOnly   = 0o600
	busyTimeout = "busy_timeout(10000)"
)

var (
	writerPragmas = []string{
		// Pages of 8 KiB store a large payload a quarter faster than the default, and do not slow a small one.
		"page_size(8192)",
		"synchronous(FULL)",
		"fullfsync(ON)",
		// Deleted payloads are overwritten with zeros wherever that needs no extra write.
		"secure_delete(FAST)",
		"journal_size_limit(67108864)",
	}
	readerPragmas = []string{"query_only(ON)"}
)

// sqliteSizes say how much memory a store may use. The driver keeps the memory that it has once used.
type sqliteSizes struct{ readers, readerCacheKiB, writerCacheKiB int }

var (
	// Each commit empties the readers' caches, so these help only a query that reads many pages.
	sizesForLookups = sqliteSizes{readers: 4, readerCacheKiB: 64, writerCacheKiB: 1024}
	sizesForReports = sqliteSizes{readers: 8, readerCacheKiB: 512, writerCacheKiB: 2048}
)

// sqlite is the engine for SQLite. It has one connection for the group commit's writes, and a pool for reads.
type sqlite struct {
	writer, readers statements
	checkpoints     checkpoints
	// resources are closed in reverse order.
	resources []io.Closer
}

func openSQLite(ctx context.Context, opts Options) (*sqlite, []byte, error) {
	s := &sqlite{}
	secret, err := s.open(ctx, opts)
	if err != nil {
		s.close()
		return nil, nil, fmt.Errorf("%s: %w", opts.Source, err)
	}
	return s, secret, nil
}

func (s *sqlite) open(ctx context.Context, opts Options) (secret []byte, err error) {
	path, err := createFile(opts.Source)
	if err != nil {
		return nil, err
	}
	lock := flock.New(path+".lock", flock.SetPermissions(ownerOnly))
	s.resources = append(s.resources, lock)
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, errors.New("another process is using it: stop that one, or give replicas a postgres:// store")
	}

	// fdatasync is as durable as fsync but skips the file's timestamps. Systems without it keep fsync.
	_, _ = driver.Fdatasync(true)
	sizes := sizesForLookups
	if opts.ServesReports {
		sizes = sizesForReports
	}
	writerPool, err := s.connect(path, sizes.writerCacheKiB, writerPragmas)
	if err != nil {
		return nil, err
	}
	types := strings.NewReplacer("SERIAL_KEY", "INTEGER PRIMARY KEY", "BYTES", "BLOB", "UNLOGGED TABLE", "TABLE")
	secret, err = prepare(ctx, writerPool, goose.DialectSQLite3, types, opts)
	if err != nil {
		return nil, err
	}
	writerConn, err := writerPool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	s.resources = append(s.resources, writerConn)
	if opts.Erases {
		if _, err := writerConn.ExecContext(ctx, "PRAGMA secure_delete = ON"); err != nil {
			return nil, err
		}
	}
	s.writer.prepare = writerConn.PrepareContext
	s.checkpoints.conn = writerConn

	readerPool, err := s.connect(path, sizes.readerCacheKiB, readerPragmas)
	if err != nil {
		return nil, err
	}
	readerPool.SetMaxOpenConns(sizes.readers)
	readerPool.SetMaxIdleConns(sizes.readers)
	readerPool.SetConnMaxIdleTime(time.Minute)
	s.readers.prepare = readerPool.PrepareContext
	return secret, nil
}

// createFile creates the store's file if it is new, and makes it private; SQLite gives its journals the same mode.
// It returns the path without symbolic links, so that every name for the file leads to the same lock.
func createFile(path string) (string, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// An existing file is not opened, because closing it would release this process's SQLite locks on it.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, ownerOnly)
	if err == nil {
		file.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return "", err
	}
	path, err = realPath(path)
	if err != nil {
		return "", err
	}
	// A restored copy may be readable by others. The mode of a file that another user owns cannot be changed.
	for _, suffix := range []string{"", "-wal", "-shm"} {
		err := os.Chmod(path+suffix, ownerOnly)
		if err != nil && !errors.Is(err, os.ErrPermission) && !errors.Is(err, os.ErrNotExist) {
			return "", err
		}
	}
	return path, nil
}

// realPath returns the absolute path of an existing file, without symbolic links.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (s *sqlite) connect(path string, cacheKiB int, pragmas []string) (*sql.DB, error) {
	cache := fmt.Sprintf("cache_size(-%d)", cacheKiB)
	// The driver applies _journal_mode after the pragmas. That order matters for a new file's page size.
	pool, err := sql.Open("sqlite", sqliteURL(path, url.Values{
		"_journal_mode": {"WAL"},
		"_pragma":       append([]string{busyTimeout, "temp_store(MEMORY)", cache}, pragmas...),
	}))
	if err == nil {
		s.resources = append(s.resources, pool)
	}
	return pool, err
}

func sqliteURL(path string, options url.Values) string {
	return (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String()
}

func (s *sqlite) query(each func(Row) error, query string, args []any) error {
	return s.readers.Query(each, query, args...)
}

func (s *sqlite) commit(writes []*write) error {
	s.checkpoints.wait()
	tx := &sqliteTx{statements: &s.writer}
	tx.Queue("BEGIN IMMEDIATE")
	for _, w := range writes {
		if w.fn == nil {
			w.changed, _ = tx.Exec(w.query, w.args...)
		} else if tx.err == nil {
			err := async.Protect(func() error { return w.fn(tx) })
			tx.err = cmp.Or(tx.err, err)
		}
	}
	if tx.blobBytes >= largeCommit {
		startCheckpoint := s.checkpoints.postpone()
		defer startCheckpoint()
	}
	tx.Queue("COMMIT")
	if tx.err == nil {
		return nil
	}
	// This fails if the error made SQLite roll back by itself.
	_, _ = s.writer.Exec("ROLLBACK")
	return rolledBackError{tx.err}
}

// close closes the statements first. SQLite would otherwise keep the file open, and not merge its journal into it.
func (s *sqlite) close() {
	s.checkpoints.wait()
	s.readers.close()
	s.writer.close()
	for _, resource := range slices.Backward(s.resources) {
		resource.Close()
	}
}

// sqliteTx runs no statement after its first error. SQLite may have rolled back by then, and a later statement would
// be committed alone.
type sqliteTx struct {
	statements *statements
	err        error
	// blobBytes is the size of the binary arguments so far.
	blobBytes int
}

func (tx *sqliteTx) Exec(query string, args ...any) (changed int64, _ error) {
	for _, arg := range args {
		blob, _ := arg.([]byte)
		tx.blobBytes += len(blob)
	}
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

// statements prepares each query once. Queries are constants or are built from a few, so the cache is bounded.
// They run without a context, for which the driver would start a goroutine each time.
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
	first, loaded := s.cache.LoadOrStore(query, stmt)
	if loaded {
		stmt.Close()
	}
	return first.(*sql.Stmt), nil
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
	rows, err := stmt.Query(args...) //nolint:rowserrcheck // eachRow checks it.
	if err != nil {
		return err
	}
	defer rows.Close()
	return eachRow(rows, each)
}
