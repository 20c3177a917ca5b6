package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestThePolicyReloadsOnItsOwnAndAFailedReloadShows(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: meshtest.Capability("work"), Agent: meshtest.Agent(meshtest.Echo)},
	}})
	governance := m.Governance
	awaitAllowed := func(want bool) {
		t.Helper()
		governance.Signal(syscall.SIGHUP)
		meshtest.Eventually(t, "the policy is in force", func() bool {
			answer, err := m.Node("a").DryRun(t.Context(), meshtest.Request("work", `{}`))
			require.NoError(t, err)
			return answer.Allowed == want
		})
	}
	awaitMetric := func(n *meshtest.Node, sample string) {
		t.Helper()
		n.Signal(syscall.SIGHUP)
		n.AwaitMetric(sample)
	}

	// An app's key file is missing.
	key := filepath.Join(m.Dir, "keys/b--governance")
	require.NoError(t, os.Rename(key, key+".away"))
	m.Write("policy.yaml", "originators: []\n")
	awaitAllowed(false)
	awaitMetric(governance, `imdp_reload_failed{part="config"} 1`)
	awaitMetric(governance, `imdp_reload_failed{part="policy"} 0`)
	awaitMetric(m.Node("b"), `imdp_reload_failed{part="config"} 1`)
	assert.Regexp(t, `(?s)The config could not be reloaded.*b--governance`, consoleHome(t, m))

	// The config, which still has that fault, names another policy file.
	m.Write("other.yaml", meshtest.AllowAll)
	m.Edit("governance.yaml", "policy.yaml", "other.yaml")
	awaitAllowed(true)

	// The config is not even YAML.
	m.Edit("governance.yaml", "policy:", "[[policy:")
	m.Write("other.yaml", "originators: []\n")
	awaitAllowed(false)

	// A broken policy leaves the last good one in force, and does not stop the config from reloading.
	m.Write("other.yaml", "originators: [<b>]\n")
	m.Edit("governance.yaml", "[[policy:", "policy:")
	require.NoError(t, os.Rename(key+".away", key))
	awaitMetric(governance, `imdp_reload_failed{part="policy"} 1`)
	awaitMetric(governance, `imdp_reload_failed{part="config"} 0`)
	awaitMetric(m.Node("b"), `imdp_reload_failed{part="config"} 0`)
	awaitAllowed(false)
	assert.Contains(t, consoleHome(t, m), "The policy could not be reloaded")

	m.Write("other.yaml", meshtest.AllowAll)
	awaitAllowed(true)
	meshtest.Eventually(t, "the console shows no failure", func() bool {
		return !strings.Contains(consoleHome(t, m), "could not be reloaded")
	})
}
