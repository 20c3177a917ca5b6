package bench

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/bench/plain"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// suspendCaller suspends the app caller, and returns the function that lifts the suspension.
func suspendCaller(b *bench, m *meshtest.Mesh) (resume func()) {
	request := protocol.Raw(`{"app": "caller", "reason": "to measure it"}`)
	s, err := localclient.Post[ledger.Suspension](b.Context(), m.Governance.Client, "/v1/suspensions", request)
	require.NoError(b, err)
	return func() { m.AssertStatus(http.StatusOK, m.Governance.Client, "DELETE /v1/suspensions/"+s.ID, "") }
}

func stopChain(b *bench) {
	chains := max(b.scaled(20), 2)
	b.section("Stopping a chain",
		"The time from the request for a suspension until the calls to both agents of a chain are aborted, for %d "+
			"chains in turn.\nWith replicas, the operator calls one replica of governance, and the watches are on "+
			"the other.", chains)
	b.table("mesh", "median ms", "slowest ms")
	spec := meshtest.Spec{Identities: true, Apps: []meshtest.App{
		{ID: "caller"}, meshtest.Offering("worker", "work"), meshtest.Offering("last", "last_hop"),
	}}
	m := meshtest.Start(b, spec)
	b.timeAborts("the sender alive", m, chains, false)
	b.timeAborts("the sender dead", m, chains, true)

	pg := dbtest.StartPostgres(b)
	spec.NewStore = func() string { return pg.NewDatabase(b) }
	spec.FaultProxies = true
	m = meshtest.Start(b, spec)
	for _, id := range []string{protocol.GovernanceID, "worker", "last"} {
		second := m.Node(id).Replica()
		second.Start()
		second.AwaitDirectory()
		m.Proxies[id].SetTargets(m.Node(id).URL, second.URL)
		if id == protocol.GovernanceID {
			m.Proxies[id].SetTargets(second.URL)
		}
	}
	b.timeAborts("PostgreSQL replicas, the sender dead", m, chains, true)
}

func (b *bench) timeAborts(name string, m *meshtest.Mesh, chains int, killSender bool) {
	caller := m.Node("caller")
	var times []float64
	for range chains {
		root := m.Hold(caller.Client, meshtest.RequestTo("worker", "work"))
		child := m.Hold(root.Client, meshtest.RequestTo("last", "last_hop"))
		if killSender {
			caller.Kill()
		}
		start := time.Now()
		resume := suspendCaller(b, m)
		m.AwaitAbort(root)
		m.AwaitAbort(child)
		times = append(times, milliseconds(time.Since(start)))
		resume()
		if killSender {
			caller.Start()
		}
		m.AwaitEnd(caller.Client, root.DelegationID, protocol.StatusFailed, protocol.CodeCancelled)
	}
	b.row(name, median(times), slices.Max(times))
	b.atMost("time to abort a chain, "+name, slices.Max(times), 1000, " ms")
}

func stopMany(b *bench) {
	n := b.scaled(10_000)
	b.section("Stopping many tasks",
		"One suspension stops %d open tasks. Each time counts from its request. The messages that are owed are "+
			"the CANCELs, results and RECORDs.", n)
	b.table("tasks", "seconds until acknowledged", "until no task is open", "until no message is owed", "CPU seconds")
	b.stopOpen("taken with a 202", "hold", n, n)
	b.stopOpen("64 in calls, the rest queued", "block", n, min(64, n/2))
}

// stopOpen opens n tasks, of which the agent gets `concurrency`, and stops them.
func (b *bench) stopOpen(name, capabilityID string, n, concurrency int) {
	offered := onAgent(capabilityID, "max_execution_seconds: 3600", fmt.Sprint("max_concurrency: ", concurrency))
	m := startMesh(b, offered, meshtest.Spec{Identities: true})
	defer m.kill()
	caller, worker := m.nodes[0], m.nodes[1]
	measure(b, m.doing(name, submitOnly(capabilityID), 0), counted(busyClients, n))
	noTask := func(status string) bool {
		page := meshtest.Read[agentapi.TaskPage](m.files, worker.Client, "/v1/tasks?limit=1&status="+status)
		return len(page.Tasks) == 0
	}
	calls := func() string {
		count, err := plain.Post(m.agent.url("/calls"), []byte("{}"))
		require.NoError(b, err)
		return string(count)
	}
	meshtest.Eventually(b, "every task is accepted, and with the agent if it may be", func() bool {
		return len(caller.Backlog()) == 0 && calls() == strconv.Itoa(concurrency)
	})

	before, start := cpuTimes(b, m.processes), time.Now()
	suspendCaller(b, m.files)
	acknowledged := time.Since(start)
	meshtest.Eventually(b, "no task is open", func() bool { return noTask("RUNNING") && noTask("PENDING") })
	ended := time.Since(start)
	m.files.AwaitIdle(worker, caller)
	settled := time.Since(start)
	var cpu time.Duration
	for i, after := range cpuTimes(b, m.processes) {
		cpu += after - before[i]
	}

	require.Equal(b, strconv.Itoa(concurrency), calls(), "a queued task started after the suspension")
	open := meshtest.Read[agentapi.DelegationPage](m.files, caller.Client, "/v1/delegations?limit=1&status=RUNNING")
	require.Empty(b, open.Delegations)
	usage := meshtest.Read[ledger.Usage](m.files, m.files.Governance.Client, "/v1/usage").Total
	require.EqualValues(b, n, usage.Failed)
	require.Zero(b, usage.Reserved)
	b.row(name, acknowledged.Seconds(), ended.Seconds(), settled.Seconds(), cpu.Seconds())
	b.atMost(fmt.Sprintf("time to stop %d open tasks, %s", n, name), settled.Seconds(), 5, " s")
}
