package sqldb

import (
	"context"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
)

func TestItemsThatArriveDuringACommitShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups [][]int
		g := NewGroupCommit(3, func(items []int) error {
			groups = append(groups, items)
			time.Sleep(time.Second)
			return nil
		})
		start := time.Now()
		var callers sync.WaitGroup
		for item := range 6 {
			callers.Go(func() { assert.NoError(t, g.Do(t.Context(), item, 1)) })
			synctest.Wait()
		}
		g.Close()
		callers.Wait()
		assert.Equal(t, [][]int{{0}, {1, 2, 3}, {4, 5}}, groups, "Close commits what is queued")
		assert.Equal(t, 3*time.Second, time.Since(start), "no commit is delayed")
		assert.ErrorIs(t, g.Do(t.Context(), 6, 1), ErrClosed)
	})
}

func TestAnItemIsWithdrawnOnlyBeforeItsCommitBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var committed []string
		g := NewGroupCommit(10, func(items []string) error {
			committed = append(committed, items...)
			time.Sleep(time.Minute)
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() { assert.NoError(t, g.Do(ctx, "begun", 1)) }()
		synctest.Wait()
		assert.ErrorIs(t, g.Do(ctx, "queued", 1), context.DeadlineExceeded)
		g.Close()
		assert.Equal(t, []string{"begun"}, committed)
	})
}

func TestAPanicFailsOnlyItsOwnItem(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		db := open(t, newStore(), version1)
		defer db.Close()
		insert := func(items []int) error {
			return db.Tx(func(tx Tx) error {
				for _, n := range items {
					tx.Queue(`INSERT INTO items (n) VALUES (?)`, n)
				}
				return tx.Query(func(Row) error {
					if slices.ContainsFunc(items, func(n int) bool { return n%10 == 3 }) {
						panic("unlucky")
					}
					return nil
				}, `SELECT 1`)
			})
		}
		g := NewGroupCommit(100, insert)
		defer g.Close()

		// The first half have a transaction each, and the second half share transactions.
		errs := make([]error, 40)
		var writers sync.WaitGroup
		for n := range 20 {
			writers.Go(func() { errs[n] = insert([]int{n}) })
			writers.Go(func() { errs[20+n] = g.Do(t.Context(), 20+n, 1) })
		}
		writers.Wait()

		var stored []int64
		for n, err := range errs {
			if n%10 == 3 {
				assert.ErrorContains(t, err, "unlucky")
			} else if assert.NoError(t, err) {
				stored = append(stored, int64(n))
			}
		}
		assert.Equal(t, stored, numbers(t, db))
		assert.True(t, db.Healthy())
	})
}

func TestSQLiteRunsOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := open(t, filepath.Join(t.TempDir(), "store.db"), version1)
		defer db.Close()
		start := db.Time()

		db.ExecLater(`INSERT INTO items (n) VALUES (1)`)
		synctest.Wait()
		assert.Empty(t, numbers(t, db), "it waits for another write")
		time.Sleep(laterDelay)
		synctest.Wait()
		assert.Equal(t, []int64{1}, numbers(t, db))

		_, err := db.Exec(`INSERT INTO items (n) VALUES (1)`)
		require.Error(t, err)
		assert.False(t, db.Healthy())
		<-db.Healed

		const year = 365 * 24 * time.Hour
		time.Sleep(year)
		assert.Equal(t, year, db.HealthyFor())
		assert.Equal(t, laterDelay+healthInterval+year, db.Time().Sub(start))
	})
}
