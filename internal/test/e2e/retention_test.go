package e2e

import (
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestRetentionStopsTheFileGrowing(t *testing.T) {
	t.Parallel()
	m := startPair(t, pairSpec{aConfig: "retention: 1s", bConfig: "retention: 1s"})
	const size, total, window = 32 << 10, 96, 24
	m.askWithin(3600, "work")
	open := m.Detach(m.NextCall())
	input := textOfSize(size)
	var first protocol.ID
	for i := range total {
		// Limit how many delegations are kept at once, so that the bound on the size holds on a machine of any speed.
		meshtest.Eventually(t, "old delegations are deleted", func() bool {
			page, err := localclient.Get[agentapi.DelegationPage](t.Context(), m.a.Client, "/v1/delegations?limit=100")
			require.NoError(t, err)
			return len(page.Delegations) < window
		})
		d, err := m.a.Delegate(t.Context(), meshtest.Request("echo", input),
			localclient.Options{Wait: meshtest.Patience})
		require.NoError(t, err)
		require.Equal(t, protocol.StatusSuccess, d.Status)
		if i == 0 {
			first = d.DelegationID
		}
	}
	_, err := m.a.Get(t.Context(), first, 0)
	meshtest.RequireError(t, err, protocol.CodeNotFound, "retention")
	meshtest.Eventually(t, "only the open task is left", func() bool { return len(m.b.Tasks()) == 1 })
	m.PostSuccess(open, m.b)

	for _, n := range []*meshtest.Node{m.b, m.a} {
		// A stop moves the journal into the file. The file never shrinks, so its size shows the most that it has held.
		n.Stop()
		info, err := os.Stat(n.Store)
		require.NoError(t, err)
		assert.Less(t, info.Size(), int64(2*window*size), "%s took in %d bytes", n.ID, total*size)
		assert.NoFileExists(t, n.Store+"-wal")
	}
}

func TestAMessageOwedPastRetentionIsGivenUpAloud(t *testing.T) {
	onEachStoreWithPair(t, pairSpec{
		aConfig: "retention: 1s",
		bConfig: "retention: 1s",
	}, func(t *testing.T, m *pairMesh) {
		m.Block("a", protocol.PathResult)
		m.Block("b", protocol.PathCancel)
		m.Block(protocol.GovernanceID, protocol.PathRecord)
		id := m.askWithin(5, "echo")
		for kind, n := range map[protocol.MessageType]*meshtest.Node{
			protocol.TypeDelegateResult: m.b,
			protocol.TypeCancel:         m.a,
			protocol.TypeRecord:         m.a,
		} {
			n.AwaitMetric(`imdp_abandoned_total{kind="` + string(kind) + `"} 1`)
			n.AwaitLog(`"delegation_id":"` + string(id) + `","kind":"` + string(kind) + `"`)
		}
		m.AwaitIdle(m.a, m.b)
		assert.Equal(t, 1, len(m.Calls(id)))
	})
}

func TestReadsAndSweepsNeverLockOutConcurrentDelegations(t *testing.T) {
	spec := pairSpec{bConfig: "retention: 1s", Spec: meshtest.Spec{Governance: "retention: 1s"}}
	onEachStoreWithPair(t, spec, func(t *testing.T, m *pairMesh) {
		var busy atomic.Bool
		var reading, calling sync.WaitGroup
		busy.Store(true)
		for n, paths := range map[*meshtest.Node][]string{
			m.a:          {"/v1/delegations?limit=200", "/metrics"},
			m.b:          {"/v1/tasks?limit=200", "/metrics"},
			m.Governance: {"/v1/audit?limit=200", "/v1/usage"},
		} {
			reading.Go(func() {
				for i := 0; busy.Load(); i++ {
					m.AssertStatus(http.StatusOK, n.Client, "GET "+paths[i%2], "")
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		// Two rounds, so that the second runs while the first is swept.
		for _, round := range []int{40, 200} {
			for i := range round {
				calling.Go(func() {
					d, err := m.a.Delegate(t.Context(), meshtest.Request("echo", fmt.Sprint(i)),
						localclient.Options{Wait: meshtest.Patience})
					if assert.NoError(t, err) && assert.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error) {
						assert.Equal(t, fmt.Sprintf(`{"input":%d}`, i), string(d.Result.Data))
					}
				})
			}
			calling.Wait()
			meshtest.Eventually(t, "a sweep has begun", func() bool { return len(m.b.Tasks()) < round })
		}
		busy.Store(false)
		reading.Wait()
		for _, n := range []*meshtest.Node{m.a, m.b, m.Governance} {
			assert.NotRegexp(t, `locked|BUSY|"level":"error"`, n.Log())
		}
	})
}
