//go:build integration && linux

package e2e

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestAsProcess1TheSidecarLeavesNoZombies(t *testing.T) {
	t.Parallel()
	// The command counts the zombies in its namespace, and then leaves an orphan of its own.
	const countZombies = `echo "{\"data\":{\"zombies\":$(cat /proc/[0-9]*/stat | grep -c ') Z ')}}"; (true &)`
	m := meshtest.New(t, meshtest.Spec{
		Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: shellCapability("count", countZombies)}},
	})
	m.Governance.Start()
	a := m.Node("a")
	a.Start()

	// As an entry point may, the shell starts a helper before it becomes the sidecar.
	sidecar := exec.Command("unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child",
		"sh", "-c", `sleep 0.01 & exec "$0" serve --config "$1"`, meshtest.Binary(t), m.Node("b").Config)
	require.NoError(t, sidecar.Start())
	t.Cleanup(func() {
		_ = sidecar.Process.Kill()
		_ = sidecar.Wait()
	})
	meshtest.Eventually(t, "the sidecar is ready", m.Node("b").Ready)

	count := func() string { return meshtest.RequireData(t, a.AskAndAwait("count", `1`)) }
	count()
	meshtest.Eventually(t, "no zombie is left", func() bool { return count() == `{"zombies":0}` })
}
