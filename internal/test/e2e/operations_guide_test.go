//go:build integration

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// runOperation runs a shell block from docs/guides/operations.md.
func runOperation(t *testing.T, heading string, block int, dir string, env ...string) string {
	t.Helper()
	return runBlock(t, "docs/guides/operations.md", heading, block, dir, env...)
}

func (m *pairMesh) operate(heading string, block int, n *meshtest.Node) string {
	m.t.Helper()
	backup := filepath.Join(m.Dir, n.ID+".backup")
	env := []string{"CONFIG=" + n.Config, fmt.Sprint("PID=", n.PID()), "STORE=" + n.Store, "BACKUP=" + backup}
	return runOperation(m.t, heading, block, m.Dir, env...)
}

func TestTheManualsCommandsReloadRotateAndStop(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{})
	m.operate("Reloading", 0, m.a)
	m.a.AwaitLog(`"reloaded"`)

	m.operate("Rotating a key", 0, m.a)
	m.editAndReload(m.b, `"file:keys/a--b"`, `"file:keys/a--b", "file:keys/next"`)
	m.editAndReload(m.a, `"file:keys/a--b"`, `"file:keys/next", "file:keys/a--b"`)
	m.awaitSuccess(m.ask("echo"))
	var peers agentapi.Peers
	require.Nil(t, protocol.Unmarshal([]byte(m.operate("Rotating a key", 1, m.a)), &peers))
	assert.NotZero(t, peers.Peers[0].Keys[0].LastSent)
	assert.NotZero(t, peers.Peers[0].Keys[1].LastReceived, "b still signs with the old key")

	for _, n := range []*meshtest.Node{m.a, m.Governance} {
		m.operate("Stopping", 0, n)
		assert.Zero(t, n.Wait())
	}
}

func TestTheManualsCertificatesWork(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, id := range []string{"a", "b", protocol.GovernanceID} {
		runOperation(t, "TLS", 0, dir, "APP="+id, "SAN=IP:127.0.0.1")
	}
	startOverTLS(t, dir)
}

func TestTheManualsBackupsRestore(t *testing.T) {
	offers := meshtest.Capability("single", "max_concurrency: 1")
	onEachStoreWithPair(t, pairSpec{offers: offers}, func(t *testing.T, m *pairMesh) {
		database, all := "SQLite", []*meshtest.Node{m.a, m.b, m.Governance}
		if strings.HasPrefix(m.a.Store, "postgres") {
			database = "PostgreSQL"
		}
		kept := m.ask("echo")
		m.awaitSuccess(kept)
		running := m.hold("single")
		queued := m.b.AwaitTask(m.ask("single"), agentapi.TaskQueued)
		for _, n := range all {
			m.operate("Backing up "+database, 0, n)
			info, err := os.Stat(filepath.Join(m.Dir, n.ID+".backup"))
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077)
		}

		running.Succeed()
		m.NextCall().Succeed()
		forgotten := m.ask("echo")
		m.awaitSuccess(queued, forgotten)
		m.AwaitIdle(m.a, m.b)
		restore := func(n *meshtest.Node) {
			// A crash leaves a journal behind, which must not be applied to the restored file.
			n.Kill()
			m.operate("Restoring "+database, 0, n)
			n.Start()
		}

		restore(m.b)
		m.AwaitIdle(m.a, m.b)
		assert.Equal(t, 1, len(m.Calls(queued)), "a task that was queued in the backup does not run again")

		restore(m.a)
		restore(m.Governance)
		m.awaitSuccess(kept, m.ask("echo"))
		_, err := m.a.Get(t.Context(), forgotten, 0)
		meshtest.RequireError(t, err, protocol.CodeNotFound, "")
		meshtest.MustRunCommand(t, "audit", "verify", "--config", m.Governance.Config)
	})
}
