//go:build integration

package e2e

import (
	"testing"

	"imdp/internal/test/kit/dbtest"
)

func TestACancelAtOneReplicaStopsTheDelegateOfAnother(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	m := startSenderMesh(t, func() string { return server.NewDatabase(t) })
	replica := m.a.Replica()
	replica.Start()
	m.cancelDuringRequest(t, replica)
}
