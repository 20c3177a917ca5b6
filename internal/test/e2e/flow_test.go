package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestThreeProcessesDelegate(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"},
			{ID: "b", Capabilities: meshtest.Capability("echo"), Agent: meshtest.Agent(meshtest.Echo)},
		}})
		a := m.Node("a")
		d := a.Await(a.Ask("echo", `{"n":9007199254740993}`).DelegationID)
		require.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error)
		assert.Equal(t, `{"input":{"n":9007199254740993}}`, string(d.Result.Data))
	})
}
