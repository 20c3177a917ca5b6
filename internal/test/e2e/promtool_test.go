//go:build integration

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestPromtoolAcceptsWhatDaemonsServe(t *testing.T) {
	t.Parallel()
	m := startMeshWithEveryMetric(t)
	for _, node := range []*meshtest.Node{m.Node("a"), m.Node("b"), m.Governance} {
		cmd := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
		cmd.Stdin = strings.NewReader(node.Scrape())
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "promtool (from Debian's package prometheus) on %s:\n%s", node.ID, out)
	}
}
