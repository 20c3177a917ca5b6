package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestHealthAndTokenCommands(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}}})
	a := m.Node("a")

	assert.Equal(t, a.Token+"\n", meshtest.MustRunCommand(t, "token", "-c", a.Config))
	assert.Equal(t, "ready\n", meshtest.MustRunCommand(t, "health", "-c", a.Config))
	assert.Equal(t, "ready\n", meshtest.MustRunCommand(t, "health", "--url", m.Governance.URL+"/"))

	a.Kill()
	out, err := meshtest.RunCommand(t, "health", "-c", a.Config)
	require.Error(t, err)
	assert.Contains(t, out, "not ready: cannot reach")
}
