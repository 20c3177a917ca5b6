//go:build integration

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

// runOperation runs a shell block from docs/guides/operations.md in dir, and returns what it prints. The block is
// chosen by its heading and its position under that heading.
func runOperation(t *testing.T, heading string, block int, dir string, env ...string) string {
	t.Helper()
	page, err := os.ReadFile(project.Path("docs/guides/operations.md"))
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	require.Greater(t, len(blocks), block, heading)

	shell := exec.CommandContext(t.Context(), "sh", "-euc", `imdp() { "$BINARY" "$@"; }`+"\n"+blocks[block][1])
	shell.Dir, shell.Env = dir, append(append(os.Environ(), env...), "BINARY="+meshtest.Binary(t))
	out, err := shell.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func (r *rig) operate(heading string, block int, n *meshtest.Node) string {
	r.t.Helper()
	backup := filepath.Join(r.Dir, n.ID+".backup")
	env := []string{"CONFIG=" + n.Config, fmt.Sprint("PID=", n.PID()), "STORE=" + n.Store, "BACKUP=" + backup}
	return runOperation(r.t, heading, block, r.Dir, env...)
}

func TestTheManualsCommandsReloadRotateAndStop(t *testing.T) {
	t.Parallel()
	r := startRig(t, rigSpec{})
	r.operate("Reloading", 0, r.a)
	r.awaitLog(r.a, `"reloaded"`)

	r.operate("Rotating a key", 0, r.a)
	r.reloadWith(r.b, `"file:keys/a--b"`, `"file:keys/a--b", "file:keys/next"`)
	r.reloadWith(r.a, `"file:keys/a--b"`, `"file:keys/next", "file:keys/a--b"`)
	r.succeedsOnce(r.ask("echo"))
	var peers agentapi.Peers
	require.Nil(t, protocol.Unmarshal([]byte(r.operate("Rotating a key", 1, r.a)), &peers))
	assert.NotZero(t, peers.Peers[0].Keys[0].LastSent)
	assert.NotZero(t, peers.Peers[0].Keys[1].LastReceived, "b still signs with the old key")

	for _, n := range []*meshtest.Node{r.a, r.Governance} {
		r.operate("Stopping", 0, n)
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
	onEachStore(t, rigSpec{offers: offers}, func(t *testing.T, r *rig) {
		database, all := "SQLite", []*meshtest.Node{r.a, r.b, r.Governance}
		if strings.HasPrefix(r.a.Store, "postgres") {
			database = "PostgreSQL"
		}
		kept := r.ask("echo")
		r.succeedsOnce(kept)
		running := r.hold("single")
		queued := r.awaitTask(r.ask("single"), agentapi.TaskQueued)
		for _, n := range all {
			r.operate("Backing up "+database, 0, n)
			info, err := os.Stat(filepath.Join(r.Dir, n.ID+".backup"))
			require.NoError(t, err)
			assert.Zero(t, info.Mode().Perm()&0o077)
		}

		running.finish()
		r.nextCall().finish()
		forgotten := r.ask("echo")
		r.succeedsOnce(queued, forgotten)
		r.awaitRest()
		restore := func(n *meshtest.Node) {
			// A crash leaves a journal behind, which must not be applied to the restored file.
			n.Kill()
			r.operate("Restoring "+database, 0, n)
			n.Start()
		}

		restore(r.b)
		r.awaitRest()
		assert.Equal(t, 1, r.started(queued), "a task that was queued in the backup does not run again")

		restore(r.a)
		restore(r.Governance)
		r.succeedsOnce(kept, r.ask("echo"))
		_, err := r.a.Get(t.Context(), forgotten, 0)
		refusedWith(t, err, protocol.CodeNotFound, "")
		out, err := exec.Command(meshtest.Binary(t), "audit", "verify", "--config", r.Governance.Config).
			CombinedOutput()
		assert.NoError(t, err, "%s", out)
	})
}
