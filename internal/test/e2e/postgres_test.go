//go:build integration

package e2e

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// postgresStores starts a server, and returns a Spec.NewStore that gives each party a database on it.
func postgresStores(t *testing.T) func() string {
	server := dbtest.StartPostgres(t)
	return func() string { return server.NewDatabase(t) }
}

// twoAppsOn describes a mesh in which b offers `work` to a.
func twoAppsOn(newStore func() string, agent http.Handler) meshtest.Spec {
	return meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: meshtest.Capability("work"), Agent: agent}},
		NewStore: newStore,
	}
}

func requireWorkSucceeds(t *testing.T, n *meshtest.Node) {
	t.Helper()
	meshtest.RequireData(t, n.AskAndAwait("work", "1"))
}

func TestAMeshHealsAfterAPostgresFailover(t *testing.T) {
	t.Parallel()
	oldPrimary := dbtest.StartPostgres(t)
	alias := dbtest.NewAlias(t, oldPrimary)
	newStore := func() string { return alias.URL(oldPrimary.NewDatabase(t)) }
	m := meshtest.Start(t, twoAppsOn(newStore, meshtest.Agent(meshtest.Echo)))
	requireWorkSucceeds(t, m.Node("a"))

	newPrimary := oldPrimary.FailOver(t)
	// The name still leads to the old primary, which is a standby by now. Readers make a open connections to it.
	var readers sync.WaitGroup
	for range 16 {
		readers.Go(func() {
			for range 20 {
				_, _ = localclient.Get[agentapi.DelegationPage](t.Context(), m.Node("a").Client, "/v1/delegations")
			}
		})
	}
	readers.Wait()
	meshtest.Eventually(t, "a is unready", func() bool { return !m.Node("a").Ready() })
	alias.MoveTo(newPrimary)

	for _, n := range []*meshtest.Node{m.Node("a"), m.Node("b"), m.Governance} {
		n.AwaitReady()
	}
	for range 10 {
		requireWorkSucceeds(t, m.Node("a"))
	}
}

func TestAMeshNeedsPgBouncerInSessionMode(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	newStore := func() string { return dbtest.StartPgBouncer(t, server.NewDatabase(t), "pool_mode = session") }
	m := meshtest.Start(t, twoAppsOn(newStore, meshtest.Agent(meshtest.Echo)))
	requireWorkSucceeds(t, m.Node("a"))

	refused := m.Node("a").Replica()
	pooled := dbtest.StartPgBouncer(t, server.NewDatabase(t), "pool_mode = transaction")
	refused.Env = append(refused.Env, "IMDP_STORE="+pooled)
	refused.Launch()
	assert.NotZero(t, refused.Wait())
	assert.Contains(t, refused.Log(), "PgBouncer")
}

func TestDeadlinesFollowTheDatabasesClock(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	for _, skew := range []time.Duration{150 * time.Second, -150 * time.Second} {
		t.Run(skew.String(), func(t *testing.T) { checkReplicasWithSkew(t, server, skew) })
	}
}

// checkReplicasWithSkew gives every party a second replica whose clock is wrong. Each set of replicas begins some work
// while the other set is idle, and looks for work that is overdue.
func checkReplicasWithSkew(t *testing.T, server *dbtest.Postgres, skew time.Duration) {
	finish := make(chan struct{})
	agent := meshtest.Agent(func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return meshtest.Echo(ctx, task)
	})
	spec := twoAppsOn(func() string { return server.NewDatabase(t) }, agent)
	spec.FaultProxies = true
	m := meshtest.Start(t, spec)
	begin := func(n *meshtest.Node, seconds int) protocol.ID {
		request := meshtest.Request("work", "1")
		request.TimeoutSeconds = &seconds
		d, err := n.Delegate(t.Context(), request, localclient.Options{})
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now(), d.CreatedAt, time.Minute)
		meshtest.Eventually(t, "the work has begun", func() bool {
			d, err := n.Get(t.Context(), d.DelegationID, 0)
			return err == nil && d.Status != protocol.StatusPending
		})
		return d.DelegationID
	}
	skewed := map[string]*meshtest.Node{}
	for id := range m.Proxies {
		skewed[id] = m.Node(id).Replica()
		skewed[id].SkewClock(skew)
	}

	healthy := []protocol.ID{begin(m.Node("a"), 60)}
	for id, n := range skewed {
		n.Start()
		m.Proxies[id].SetTargets(n.URL)
	}
	assert.WithinDuration(t, time.Now().Add(skew), systemTimeOf(t, skewed["a"]), time.Minute, "the clock is wrong")
	healthy = append(healthy, begin(skewed["a"], 60))

	// A deadline that has really passed still counts. While it runs out, every replica looks for overdue work.
	began := time.Now()
	assert.Equal(t, protocol.StatusTimeout, skewed["a"].Await(begin(skewed["a"], 3)).Status)
	assert.Greater(t, time.Since(began), 2*time.Second)

	close(finish)
	for _, id := range healthy {
		d := m.Node("a").Await(id)
		assert.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error)
		assert.Less(t, d.DurationMS, int64(60_000))
	}
	m.AwaitIdle(m.Node("a"))
	log, err := localclient.Get[audit.Page[audit.Entry]](t.Context(), m.Governance.Client, "/v1/audit")
	require.NoError(t, err)
	// The first entry publishes the directory. A correction comes if the work that timed out is answered after all.
	expected := []audit.Event{audit.EventRequest, audit.EventVerify, audit.EventRecord, audit.EventCorrection}
	for _, entry := range log.Entries[1:] {
		assert.Contains(t, expected, entry.Event)
		at, err := time.Parse(time.RFC3339, entry.Time)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now(), at, time.Minute)
	}
}

// systemTimeOf reads a process's own clock from the Date header of its HTTP server.
func systemTimeOf(t *testing.T, n *meshtest.Node) time.Time {
	response, err := n.Do(t.Context(), http.MethodGet, "/healthz", nil, nil)
	require.NoError(t, err)
	defer response.Body.Close()
	date, err := http.ParseTime(response.Header.Get("Date"))
	require.NoError(t, err)
	return date
}
