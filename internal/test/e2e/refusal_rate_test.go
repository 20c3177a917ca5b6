package e2e

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestRecordsBeyondTheRateForRefusalsArriveLater(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: meshtest.Capability("work"), Agent: meshtest.Agent(meshtest.Echo)},
	}})
	a := m.Node("a")
	require.Equal(t, protocol.StatusSuccess, a.AskAndAwait("work", `{}`).Status)

	// The sidecar refuses these itself. Their records wait for governance, and then arrive faster than its rate.
	const callers, each = 20, 30
	m.Governance.Kill()
	var asking sync.WaitGroup
	for range callers {
		asking.Go(func() {
			for range each {
				a.Ask("unknown", `{}`)
			}
		})
	}
	asking.Wait()
	m.Governance.Start()

	meshtest.Eventually(t, "governance has every record", func() bool {
		return usage(m, "").Total.Rejected == callers*each
	})
	assert.Contains(t, a.Scrape(), `imdp_abandoned_total{kind="RECORD"} 0`)
}
