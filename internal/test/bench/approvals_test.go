package bench

import (
	"fmt"
	"slices"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// approvalRule continues the list of rules of the last originator in a policy.
const approvalRule = `      - {id: payments, to: worker, capabilities: [pay], context_types: [input], approval: {by: [finance]}}
`

// waitingApprovals measures what delegations cost while they wait for approval.
func waitingApprovals(b *bench) {
	n := b.scaled(10_000)
	b.section("Waiting approvals", "Two meshes have the same policy. In one, %d delegations wait for approval.", n)
	start := func() *mesh {
		spec := meshtest.Spec{Identities: true, Approver: true, Policy: approvalRule}
		return startMesh(b, onAgent("echo")+onAgent("pay"), spec)
	}
	without, with := start(), start()
	measure(b, with.doing("opening approvals", submitOnly("pay"), 0), counted(busyClients, n))
	caller := with.files.Node("caller")
	caller.AwaitMetric(fmt.Sprintf("imdp_delegations_awaiting_approval %d\n", n))

	idlers := []*meshtest.Node{without.files.Node("caller"), caller, without.files.Governance, with.files.Governance}
	time.Sleep(b.duration)
	var before []time.Duration
	for _, node := range idlers {
		before = append(before, cpuClock(node.PID()))
	}
	began := time.Now()
	time.Sleep(b.rest / 3)
	var cpu []float64
	for i, node := range idlers {
		cpu = append(cpu, 100*float64(cpuClock(node.PID())-before[i])/float64(time.Since(began)))
	}
	rates := b.interleave(busyClients, without.system, with.system)

	b.table("measure", "with none", "with the approvals")
	b.row("idle sender, % of a core", cpu[0], cpu[1])
	b.row("idle governance, % of a core", cpu[2], cpu[3])
	b.row("jobs/s of other work", rates[0].rate(), rates[1].rate())
	b.atMost("CPU of an idle sender with approvals waiting", cpu[1], 1, "%")
	b.atMost("CPU of idle governance with approvals waiting", cpu[3], 1, "%")
	b.atLeast("rate with approvals waiting over that without", rates[1].rate()/rates[0].rate(), 0.9, "×")
}

// approveOne measures how soon approved work starts.
func approveOne(b *bench) {
	n := max(b.scaled(50), 2)
	b.section("Approving",
		"The time from the request that approves a delegation until its agent is called, for %d in turn.\n"+
			"With replicas, the operator calls one replica of governance, and the watch is on the other.", n)
	b.table("mesh", "median ms", "slowest ms")
	spec := meshtest.Spec{
		Identities: true, Approver: true, Policy: policy + approvalRule,
		Apps: []meshtest.App{{ID: "caller"}, meshtest.Offering("worker", "pay")},
	}
	b.timeApprovals("SQLite", meshtest.Start(b, spec), n)

	pg := dbtest.StartPostgres(b)
	spec.NewStore = func() string { return pg.NewDatabase(b) }
	spec.FaultProxies = true
	m := meshtest.New(b, spec)
	second := m.Governance.Replica()
	m.Proxies[protocol.GovernanceID].SetTargets(second.URL)
	second.Start()
	m.Start()
	b.timeApprovals("through another PostgreSQL replica", m, n)
}

func (b *bench) timeApprovals(name string, m *meshtest.Mesh, n int) {
	caller := m.Client("caller")
	var times []float64
	for range n {
		d := m.BeginAndAwaitApproval(caller, meshtest.RequestTo("worker", "pay"))
		start := time.Now()
		m.Governance.Approve(d.Approval.ID)
		call := m.AwaitCall(d.DelegationID, 1)
		times = append(times, milliseconds(time.Since(start)))
		m.Finish(caller, call, `{"data": 1, "tokens": {"total_tokens": 1}}`)
	}
	b.row(name, median(times), slices.Max(times))
	b.atMost("time from an approval to the agent's start, "+name, slices.Max(times), 500, " ms")
}
