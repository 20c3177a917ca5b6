//go:build integration

package sqldb

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
)

func TestPostgres(t *testing.T) {
	server := dbtest.StartPostgres(t)

	t.Run("commits are durable whatever the URL says", func(t *testing.T) {
		db := open(t, server.NewDatabase(t)+"&synchronous_commit=off", version1)
		defer db.Close()
		setting, err := Select(db.Read(t.Context()), Column[string], `SELECT current_setting('synchronous_commit')`)
		require.NoError(t, err)
		assert.Equal(t, []string{"on"}, setting)
	})

	t.Run("a channel reaches the other replicas", func(t *testing.T) {
		source := server.NewDatabase(t)
		one, other := open(t, source, version1), open(t, source, version1)
		defer one.Close()
		defer other.Close()
		heard := make(chan string, 10_000)
		other.Channel("news", func(key string) { heard <- key })
		channel := one.Channel("news", func(key string) { t.Errorf("heard its own %s", key) })
		// A notice that is sent before the other listens is lost.
		require.Eventually(
			t,
			func() bool { channel.Notify("x"); return len(heard) > 0 },
			time.Minute,
			20*time.Millisecond,
		)
		assert.Equal(t, "x", <-heard)
	})
}
