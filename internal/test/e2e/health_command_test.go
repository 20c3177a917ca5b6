package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestHealthAndTokenCommands(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}}})
	a := m.Node("a")

	for want, args := range map[string][]string{
		a.Token:   {"token", "-c", a.Config},
		"ready":   {"health", "-c", a.Config},
		"ready\n": {"health", "--url", m.Governance.URL + "/"},
	} {
		out, err := meshtest.RunCommand(t, args...)
		require.NoError(t, err, out)
		assert.Equal(t, strings.TrimSpace(want), strings.TrimSpace(out))
	}
	a.Kill()
	out, err := meshtest.RunCommand(t, "health", "-c", a.Config)
	require.Error(t, err)
	assert.Contains(t, out, "not ready: cannot reach")
}
