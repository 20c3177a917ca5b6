package sqldb

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"imdp/internal/test/kit/dbtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	version1 = fstest.MapFS{
		"001_items.sql": {Data: []byte(`CREATE TABLE items (seq SERIAL_KEY, n BIGINT NOT NULL UNIQUE, data BYTES)`)},
	}
	version2 = fstest.MapFS{
		"001_items.sql": version1["001_items.sql"],
		"002_notes.sql": {Data: []byte(`ALTER TABLE items ADD COLUMN note TEXT`)},
	}
)

func open(t testing.TB, source string, migrations fstest.MapFS) *DB {
	t.Helper()
	db, err := Open(t.Context(), Options{Source: source, Owner: "a", Migrations: migrations})
	require.NoError(t, err)
	return db
}

func numbers(t *testing.T, db *DB) []int64 {
	t.Helper()
	all, err := Select(db.Read(t.Context()), Column[int64], `SELECT n FROM items ORDER BY n`)
	require.NoError(t, err)
	return all
}

func TestOneBadWriteFailsNoneBesideIt(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		db := open(t, newStore(), version1)
		defer db.Close()
		errs := make([]error, 200)
		var writers sync.WaitGroup
		for i := range errs {
			writers.Go(func() { _, errs[i] = db.Exec(`INSERT INTO items (n) VALUES (?)`, i/2) })
		}
		writers.Wait()
		for i := 0; i < len(errs); i += 2 {
			assert.NotEqual(t, errs[i] == nil, errs[i+1] == nil, "exactly one of each pair is stored")
		}
		assert.Len(t, numbers(t, db), 100)
		assert.Eventually(t, db.Healthy, time.Minute, 10*time.Millisecond)
	})
}

func TestTransactionsAreAllOrNothing(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		db := open(t, newStore(), version1)
		defer db.Close()
		insert := func(ns []int, result error) error {
			return db.Tx(func(tx Tx) error {
				for _, n := range ns {
					tx.Queue(`INSERT INTO items (n) VALUES (?)`, n)
				}
				return result
			})
		}
		gaveUp := errors.New("gave up")
		require.NoError(t, insert([]int{1, 2}, nil))
		require.Error(t, insert([]int{3, 2, 4}, nil))
		require.ErrorIs(t, insert([]int{5}, gaveUp), gaveUp)
		assert.Equal(t, []int64{1, 2}, numbers(t, db))
	})
}

func TestMigrationsKeepDataAndRefuseStrangers(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		source, data := newStore(), []byte("\x00\xff")
		db := open(t, source, version1)
		secret := db.Secret()
		db.ExecLater(`INSERT INTO items (n, data) VALUES (?, ?)`, 1, data)
		db.Close()
		_, err := db.Exec(`DELETE FROM items`)
		require.ErrorIs(t, err, ErrClosed)

		db = open(t, source, version2)
		var stored []byte
		_, err = Get(db.Read(t.Context()), []any{&stored}, `SELECT data FROM items WHERE note IS NULL`)
		require.NoError(t, err)
		assert.Equal(t, data, stored)
		assert.Equal(t, secret, db.Secret())
		db.Close()

		_, err = Open(t.Context(), Options{Source: source, Owner: "a", Migrations: version1})
		assert.ErrorContains(t, err, "run a newer imdp")
		_, err = Open(t.Context(), Options{Source: source, Owner: "b", Migrations: version2})
		assert.ErrorContains(t, err, "belongs to a, not to b")
	})
}

func TestSQLiteIsDurablePrivateAndExclusive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new folder", "a?b#c%.db")
	db := open(t, path, version1)
	defer db.Close()
	var mode string
	var synchronous int
	require.NoError(t, db.Tx(func(tx Tx) error {
		const query = `SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous`
		_, err := Get(tx, []any{&mode, &synchronous}, query)
		return err
	}))
	assert.Equal(t, "wal", mode)
	assert.Equal(t, 2, synchronous, "FULL")
	for _, suffix := range []string{"", "-wal", "-shm", ".lock"} {
		info, err := os.Stat(path + suffix)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm(), suffix)
	}
	alias := filepath.Join(t.TempDir(), "alias.db")
	require.NoError(t, os.Symlink(path, alias))
	_, err := Open(t.Context(), Options{Source: alias, Owner: "a", Migrations: version1})
	assert.ErrorContains(t, err, "another process is using it")
}

func TestPostgresURLStaysOutOfErrors(t *testing.T) {
	_, err := Open(t.Context(), Options{Source: "postgres://user:hunter2@127.0.0.1:port/db"})
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestConnectTimeoutComesFromTheURL(t *testing.T) {
	t.Setenv("PGCONNECT_TIMEOUT", "")
	for query, want := range map[string]time.Duration{
		"":                    defaultConnectTimeout,
		"?connect_timeout=1":  time.Second,
		"?connect_timeout=30": 30 * time.Second,
	} {
		config, err := poolConfig(Options{Source: "postgres://127.0.0.1:1/db" + query})
		require.NoError(t, err)
		assert.Equal(t, want, config.ConnConfig.ConnectTimeout, query)
	}
}
