//go:build integration

package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/nginxtest"
)

func TestNginxInFrontOfAPeerEndsAnOversizedDelegation(t *testing.T) {
	t.Parallel()
	work := func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		if task.CapabilityID == "inflate" {
			task.Context = protocol.Raw(`{"input":` + textOfSize(8<<20) + `}`)
		}
		return meshtest.Echo(ctx, task)
	}
	capabilities := meshtest.Capability("echo") + meshtest.Capability("inflate")
	// By default nginx takes 1 MiB. Without lingering it resets the connection while the body is being written.
	for _, lingering := range []string{"on", "off"} {
		t.Run("lingering_close "+lingering, func(t *testing.T) {
			m := meshtest.Start(t, meshtest.Spec{
				Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: capabilities, Agent: meshtest.Agent(work)}},
				Front: func(_, target string) string {
					return nginxtest.Start(t, target, "lingering_close "+lingering+";")
				},
			})
			a := m.Node("a")
			for refuser, asked := range map[string]*agentapi.Delegation{
				"b": a.Ask("echo", textOfSize(8<<20)),
				"a": a.Ask("inflate", "1"),
			} {
				d := a.Await(asked.DelegationID)
				require.NotNil(t, d.Error)
				assert.Equal(t, protocol.CodeLimitExceeded, d.Error.Code)
				want := fmt.Sprintf("%s, or a proxy in front of it, answered 413 to a message of 8.0 MiB", refuser)
				assert.Contains(t, d.Error.Message, want)
			}
			assert.Equal(t, protocol.StatusSuccess, a.AskAndAwait("echo", textOfSize(512<<10)).Status)
		})
	}
}
