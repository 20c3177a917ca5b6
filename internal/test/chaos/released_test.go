//go:build integration

package chaos

import (
	"testing"

	"imdp/internal/test/kit/meshtest"
)

func TestNothingIsLostWithAReleasedSidecar(t *testing.T) {
	released := meshtest.Released(t)
	t.Run("on SQLite", func(t *testing.T) { newWorld(t, 1, nil, released).run(nil) })
	t.Run("on PostgreSQL replicas", func(t *testing.T) {
		newStore, crashDatabase := startPostgres(t)
		newWorld(t, 2, newStore, released).run(crashDatabase)
	})
}
