package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/faultproxy"
	"imdp/internal/test/kit/meshtest"
)

func TestADeadOrHangingPeerDelaysNoOther(t *testing.T) {
	t.Parallel()
	others := []meshtest.App{meshtest.Offering("hangs", "echo_other"), meshtest.Offering("dead", "echo_other")}
	m := startPair(t, pairSpec{Spec: meshtest.Spec{Apps: others}})
	m.a.AwaitManifests()
	m.Node("hangs").AwaitManifests()
	m.Node("dead").Kill()
	m.Proxies["hangs"].SetPlan(faultproxy.Always("", faultproxy.Fault{Kind: faultproxy.Hang}))

	// Three queues get more messages than they may have in flight: the DELEGATEs from a to both peers, and the results
	// from b to the one that hangs.
	const each, callers = 272, 8
	// A small result would come back as the answer to its DELEGATE.
	large := requestWithin(120, "b", "echo")
	large.Context = protocol.ObjectOf("input", protocol.Marshal(strings.Repeat("x", 9<<10)))
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for range each / callers {
				_, toHanging := m.tryAsk(m.a, "hangs", "echo_other", 120)
				_, toDead := m.tryAsk(m.a, "dead", "echo_other", 120)
				_, fromHanging := m.Node("hangs").Delegate(t.Context(), large, localclient.Options{})
				assert.Equal(t, []error{nil, nil, nil}, []error{toHanging, toDead, fromHanging})
			}
		})
	}
	calling.Wait()
	// The queues are then full of tries that hang or, on a slow machine, paused because the first tries have timed out.
	m.AwaitRequests("hangs", protocol.PathDelegate, 1)
	m.AwaitRequests("hangs", protocol.PathResult, 1)
	meshtest.Eventually(t, "b has a result for each task", func() bool {
		owesNothing := func(task agentapi.TaskSummary) bool { return !task.ResultOwed }
		return len(slices.DeleteFunc(m.b.Tasks(), owesNothing)) == each
	})

	// A try hangs for 10 s, so a delegation that waited behind one would time out.
	for range 10 {
		d, err := m.tryAsk(m.a, "", "echo", 5)
		require.NoError(t, err)
		m.awaitSuccess(d.DelegationID)
	}
}
