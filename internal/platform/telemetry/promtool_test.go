//go:build integration

package telemetry

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/project"
)

func TestPromtoolAcceptsMetricsAndRules(t *testing.T) {
	page := scrape(t, busyMetrics())
	for _, args := range []string{"check metrics", "check rules alerts.yaml", "test rules alerts_test.yaml"} {
		cmd := exec.CommandContext(t.Context(), "promtool", strings.Fields(args)...)
		cmd.Dir = project.Path("configs/prometheus")
		cmd.Stdin = strings.NewReader(page)
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "promtool %s (from Debian's package prometheus):\n%s", args, out)
	}
}
