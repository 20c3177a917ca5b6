//go:build integration

package sqldb

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
)

func TestPostgres(t *testing.T) {
	server := dbtest.StartPostgres(t)

	t.Run("commits are durable whatever the URL says", func(t *testing.T) {
		db := open(t, server.NewDatabase(t)+"&synchronous_commit=off", version1)
		defer db.Close()
		assert.Equal(t, "on", setting(t, db, "synchronous_commit"))
	})

	t.Run("other settings in the URL are honoured", func(t *testing.T) {
		db := open(t, server.NewDatabase(t)+"&pool_max_conns=2&tcp_keepalives_idle=60&options=-c%20jit%3Don", version1)
		defer db.Close()
		assert.EqualValues(t, 2, db.postgres.pool.Stat().MaxConns())
		assert.Equal(t, "60", setting(t, db, "tcp_keepalives_idle"))
		assert.Equal(t, "on", setting(t, db, "jit"))
		assert.Equal(t, "off", setting(t, db, "enable_seqscan"))
	})

	t.Run("replicas can update one row when the default is serializable", func(t *testing.T) {
		source := server.NewDatabase(t)
		dbtest.Exec(t, source, `ALTER DATABASE `+dbtest.DatabaseName(t, source)+
			` SET default_transaction_isolation = 'serializable'`)
		dbs := []*DB{open(t, source, version1), open(t, source, version1)}
		_, err := dbs[0].Exec(`INSERT INTO items (n) VALUES (0)`)
		require.NoError(t, err)
		var writers sync.WaitGroup
		for _, db := range dbs {
			defer db.Close()
			for range 20 {
				writers.Go(func() {
					const increment = `UPDATE items SET n = n + 1`
					_, err := db.Exec(increment)
					assert.NoError(t, err)
					assert.NoError(t, db.Tx(func(tx Tx) error {
						tx.Queue(increment)
						return nil
					}))
				})
			}
		}
		writers.Wait()
		assert.Equal(t, []int64{80}, numbers(t, dbs[0]))
	})

	t.Run("the clock is the server's", func(t *testing.T) {
		source := server.NewDatabase(t)
		setClock := func(offset string) {
			dbtest.Exec(t, source, `CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz
				RETURN pg_catalog.clock_timestamp() + interval '`+offset+`'`)
		}
		setClock("1 hour")
		db := open(t, source+"&search_path=public,pg_catalog", version1)
		defer db.Close()
		assert.WithinDuration(t, time.Now().Add(time.Hour), db.Time(), time.Minute)
		setClock("-1 hour")
		eventually(t, func() bool { return time.Since(db.Time()) > 59*time.Minute })
	})

	t.Run("a channel reaches the other replicas", func(t *testing.T) {
		source := server.NewDatabase(t)
		one, other := open(t, source, version1), open(t, source, version1)
		defer one.Close()
		defer other.Close()
		connect(t, one, other)("news")
	})

	for _, pooling := range []string{
		"pool_mode = transaction",
		"pool_mode = statement",
		"pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 3",
	} {
		t.Run("PgBouncer is refused with "+pooling, func(t *testing.T) {
			source := server.NewDatabase(t)
			pooled := dbtest.StartPgBouncer(t, source, pooling)
			_, err := Open(t.Context(), Options{Source: pooled, Owner: "a", Migrations: version1})
			require.ErrorContains(t, err, "PgBouncer")

			db := open(t, source, version1)
			defer db.Close()
			assertNoAdvisoryLock(t, db)
		})
	}

	t.Run("PgBouncer works in session mode", func(t *testing.T) {
		pooled := dbtest.StartPgBouncer(t, server.NewDatabase(t), "pool_mode = session")
		one, other := open(t, pooled, version1), open(t, pooled, version1)
		defer one.Close()
		defer other.Close()
		_, err := one.Exec(`INSERT INTO items (n) VALUES (1)`)
		require.NoError(t, err)
		assert.Equal(t, []int64{1}, numbers(t, other))
		connect(t, one, other)("news")
		assertNoAdvisoryLock(t, one)
	})
}

func TestTheStoreHealsAfterAFailover(t *testing.T) {
	oldPrimary := dbtest.StartPostgres(t)
	alias := dbtest.NewAlias(t, oldPrimary)
	source := alias.URL(oldPrimary.NewDatabase(t))
	one, other := open(t, source, version1), open(t, source, version1)
	defer one.Close()
	defer other.Close()
	passNotice := connect(t, one, other)
	passNotice("before")
	insert := func(db *DB, n int) bool {
		_, err := db.Exec(`INSERT INTO items (n) VALUES (?)`, n)
		return err == nil
	}
	require.True(t, insert(one, 1))

	newPrimary := oldPrimary.FailOver(t)
	// The name still leads to the old primary, which accepts connections as a standby.
	seen := alias.Connections()
	eventually(t, func() bool { return alias.Connections() > seen+6 && !one.Healthy() && !other.Healthy() })
	require.False(t, insert(one, 2))

	waiting := make(chan struct{})
	started := make(chan *DB, 1)
	go func() {
		log := zerolog.New(io.Discard).Level(zerolog.WarnLevel).Hook(
			zerolog.HookFunc(func(*zerolog.Event, zerolog.Level, string) { close(waiting) }))
		db, err := Open(t.Context(), Options{Source: source, Owner: "a", Migrations: version1, Log: log})
		assert.NoError(t, err)
		started <- db
	}()
	select {
	case <-waiting:
	case <-started:
		t.Fatal("start-up did not wait for a primary")
	}

	alias.MoveTo(newPrimary)
	third := <-started
	require.NotNil(t, third)
	defer third.Close()
	eventually(t, func() bool { return one.Healthy() && other.Healthy() })
	assert.True(t, insert(one, 2) && insert(other, 3) && insert(third, 4))
	assert.Equal(t, []int64{1, 2, 3, 4}, numbers(t, one))
	passNotice("after")
}

// Some failovers only make the old primary read-only, and do not close its connections.
func TestTheStoreLeavesAServerThatTurnsReadOnly(t *testing.T) {
	oldPrimary := dbtest.StartPostgres(t)
	alias := dbtest.NewAlias(t, oldPrimary)
	direct := oldPrimary.NewDatabase(t)
	one, other := open(t, alias.URL(direct), version1), open(t, alias.URL(direct), version1)
	defer one.Close()
	defer other.Close()
	passNotice := connect(t, one, other)
	passNotice("before")

	newPrimary := oldPrimary.StartStandby(t)
	newPrimary.Promote(t)
	dbtest.Exec(t, direct, `ALTER SYSTEM SET default_transaction_read_only = on`, `SELECT pg_reload_conf()`)
	eventually(t, func() bool { return !one.Healthy() && !other.Healthy() })
	alias.MoveTo(newPrimary)
	eventually(t, func() bool { return one.Healthy() && other.Healthy() })
	passNotice("after")
}

// A server whose host has vanished does not close its connections.
func TestAWriteToASilentServerFailsWithinSeconds(t *testing.T) {
	server := dbtest.StartPostgres(t)
	alias := dbtest.NewAlias(t, server)
	db := open(t, alias.URL(server.NewDatabase(t)), version1)
	defer db.Close()

	var resume func()
	start := time.Now()
	err := db.Tx(func(tx Tx) error {
		resume = alias.Pause()
		_, err := tx.Exec(`INSERT INTO items (n) VALUES (1)`)
		return err
	})
	assert.Less(t, time.Since(start), callTimeout/2)
	assert.ErrorIs(t, err, errLostServer)
	resume()
	eventually(t, db.Healthy)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, time.Minute, 20*time.Millisecond)
}

func setting(t *testing.T, db *DB, name string) (value string) {
	t.Helper()
	_, err := Get(db.Read(t.Context()), []any{&value}, `SELECT current_setting(?)`, name)
	require.NoError(t, err)
	return value
}

func assertNoAdvisoryLock(t *testing.T, db *DB) {
	t.Helper()
	holders, err := Select(db.Read(t.Context()), Column[int64], `SELECT pid FROM pg_locks WHERE locktype = 'advisory'`)
	require.NoError(t, err)
	assert.Empty(t, holders)
}

// connect opens a channel between two replicas. The function that it returns repeats a key until the key is heard,
// because a notice is lost if nobody is listening yet.
func connect(t *testing.T, from, to *DB) func(key string) {
	var heard sync.Map
	to.Channel("news", func(key string) { heard.Store(key, true) })
	channel := from.Channel("news", func(key string) { t.Errorf("a replica heard its own %s", key) })
	return func(key string) {
		t.Helper()
		eventually(t, func() bool {
			channel.Notify(key)
			_, ok := heard.Load(key)
			return ok
		})
	}
}
