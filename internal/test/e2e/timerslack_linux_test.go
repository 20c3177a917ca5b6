package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

func TestACommandDoesNotInheritTheDaemonsTimerSlack(t *testing.T) {
	t.Parallel()
	offers := strings.Replace(meshtest.Capability("slack"), `{http: "{{agent}}/slack"}`,
		`{command: [sh, -c, 'echo "{\"data\": $(cat /proc/self/timerslack_ns)}"']}`, 1)
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: offers}}})
	d := m.Node("a").AskAndAwait("slack", `{}`)
	require.NotNil(t, d.Result, "%v", d.Error)
	assert.Equal(t, "50000", string(d.Result.Data))
}
