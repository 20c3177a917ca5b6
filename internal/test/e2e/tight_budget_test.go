package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestACallerIsNotDeniedBecauseOfItsFinishedWork(t *testing.T) {
	t.Parallel()
	// Each budget has room for one reservation at each hop. The rest is for the 7 tokens that every task uses.
	const entry = `
  - app_id: %s
    may_delegate: [{to: "*", capabilities: ["*"], context_types: ["*"]}]
    budget: {tokens: %d, per: 24h, default_max_tokens: 1000}`
	policy := "originators:" + fmt.Sprintf(entry, "direct", 1500) + fmt.Sprintf(entry, "deep", 2500)
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		var m *meshtest.Mesh
		passOn := func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
			child, err := m.Node("b").WithToken(task.Sidecar.Token).
				Delegate(ctx, meshtest.RequestTo("c", "echo"), localclient.Options{Wait: meshtest.Patience})
			if assert.NoError(t, err) {
				assert.Equal(t, protocol.StatusSuccess, child.Status, "%v", child.Error)
			}
			return meshtest.Echo(ctx, task)
		}
		m = meshtest.New(t, meshtest.Spec{NewStore: newStore, Policy: policy, Apps: []meshtest.App{
			{ID: "direct"},
			{ID: "deep"},
			{ID: "b", Capabilities: meshtest.Capability("pass-on"), Agent: meshtest.Agent(passOn)},
			{ID: "c", Capabilities: meshtest.Capability("echo"), Agent: meshtest.Agent(meshtest.Echo)},
		}})
		m.Start()
		for caller, request := range map[string]*agentapi.Request{
			"direct": meshtest.RequestTo("c", "echo"),
			"deep":   meshtest.RequestTo("b", "pass-on"),
		} {
			m.Run(t, caller, func(t *testing.T, m *meshtest.Mesh) {
				t.Parallel()
				for range 30 {
					m.RequireSucceeds(m.Client(caller), request)
				}
			})
		}
	})
}
