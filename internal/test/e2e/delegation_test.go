package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestThreeProcessesDelegate(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"},
			meshtest.Offering("b", "echo"),
		}})
		a := m.Node("a")
		d := a.AskAndAwait("echo", `{"n":9007199254740993}`)
		assert.Equal(t, `{"input":{"n":9007199254740993}}`, meshtest.RequireData(t, d))
	})
}
