// Package dbtest gives tests empty stores: on SQLite always, and on PostgreSQL too under the integration build tag.
// It runs the installed PostgreSQL and PgBouncer in temporary folders and on loopback ports.
package dbtest

import (
	"path/filepath"
	"testing"
)

// Each runs test once for each database, with a function that makes an empty store and returns its source.
func Each(t *testing.T, test func(t *testing.T, newStore func() string)) {
	t.Run("sqlite", func(t *testing.T) {
		test(t, func() string { return filepath.Join(t.TempDir(), "store.db") })
	})
	if withPostgres {
		t.Run("postgres", func(t *testing.T) {
			server := StartPostgres(t)
			test(t, func() string { return server.NewDatabase(t) })
		})
	}
}
