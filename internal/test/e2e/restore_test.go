package e2e

import (
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestARestoredDelegateRunsNothingThatHasEnded(t *testing.T) {
	t.Parallel()
	var open atomic.Bool
	var runs atomic.Int32
	agent := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !open.Load() {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		runs.Add(1)
		_, _ = io.WriteString(w, `{"data": 1}`)
	})
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Capabilities: meshtest.Capability("work"), Agent: agent},
	}})
	a, b := m.Node("a"), m.Node("b")
	countTasks := func(query string) int {
		page, err := localclient.Get[agentapi.TaskPage](t.Context(), b.Client, "/v1/tasks"+query)
		require.NoError(t, err)
		return len(page.Tasks)
	}

	ids := []protocol.ID{a.Ask("work", `1`).DelegationID, a.Ask("work", `2`).DelegationID}
	meshtest.Eventually(t, "both tasks are accepted", func() bool { return countTasks("") == 2 })
	b.Stop()
	backup, err := os.ReadFile(b.Store)
	require.NoError(t, err)

	open.Store(true)
	b.Start()
	for _, id := range ids {
		m.AwaitRecord(a.Await(id).DelegationID)
	}
	b.Stop()
	require.NoError(t, os.WriteFile(b.Store, backup, 0o600))
	b.Start()
	meshtest.Eventually(t, "the restored tasks have ended", func() bool {
		return countTasks("?status=REJECTED")+countTasks("?status=SUCCESS") == 2
	})
	assert.EqualValues(t, 2, runs.Load())
}
