//go:build integration

package chaos

import (
	"testing"

	"imdp/internal/test/kit/dbtest"
)

func TestNothingIsLostOfConversationsOnPostgresReplicas(t *testing.T) {
	server := dbtest.StartPostgres(t)
	newConversationWorld(t, 2, func() string { return server.NewDatabase(t) }).run(func() {
		server.Crash(t)
		server.Start(t)
	})
}
