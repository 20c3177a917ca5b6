//go:build integration

package chaos

import (
	"testing"

	"imdp/internal/test/kit/dbtest"
)

func TestNothingIsLostOnPostgresReplicas(t *testing.T) {
	newStore, crashDatabase := startPostgres(t)
	newWorld(t, 2, newStore, "").run(crashDatabase)
}

func TestNothingIsLostOfConversationsOnPostgresReplicas(t *testing.T) {
	newStore, crashDatabase := startPostgres(t)
	newConversationWorld(t, 2, newStore).run(crashDatabase)
}

func TestNothingIsLostOfModelCallsOnPostgresReplicas(t *testing.T) {
	newStore, crashDatabase := startPostgres(t)
	newModelWorld(t, 2, newStore).run(crashDatabase)
}

// startPostgres returns a function that makes a store, and one that crashes the server and starts it again.
func startPostgres(t *testing.T) (newStore func() string, crashDatabase func()) {
	server := dbtest.StartPostgres(t)
	return func() string { return server.NewDatabase(t) }, func() {
		server.Crash(t)
		server.Start(t)
	}
}
