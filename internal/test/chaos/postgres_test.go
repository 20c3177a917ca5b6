//go:build integration

package chaos

import (
	"testing"

	"imdp/internal/test/kit/dbtest"
)

func TestNothingIsLostOnPostgresReplicas(t *testing.T) { runOnPostgres(t, "") }

func runOnPostgres(t *testing.T, released string) {
	server := dbtest.StartPostgres(t)
	newWorld(t, 2, func() string { return server.NewDatabase(t) }, released).run(func() {
		server.Crash(t)
		server.Start(t)
	})
}
