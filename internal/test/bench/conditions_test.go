package bench

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"imdp/internal/test/kit/meshtest"
)

const (
	conditionCount = 100
	orderSchema    = `{type: object, properties: {text: {type: string}, amount: {type: number}, order: {type: string}}}`
	orderFacts     = "facts: {amount: /input/amount, order: /input/order}"
)

func orderContext(amount string) string {
	return `{"input":{"amount":` + amount + `,"order":"A-1042","text":` + text(kib) + `}}`
}

// denyList returns items of `deny` that all differ, all read a fact, and are all false for an amount of 120.5. So each
// is evaluated for each request. Only the last is true for an amount of 7.
func denyList() string {
	forms := []string{
		`facts.amount > 10%d0`,
		`facts.order == "B-%d"`,
		`facts.order.startsWith("C%d") && facts.amount >= 100`,
		`facts.amount > 100 && facts.order in ["D-%d", "E-1", "E-2"]`,
		`facts.amount > 100 && delegate.labels.?team.orValue("") == "team-%d"`,
	}
	var list strings.Builder
	list.WriteString("deny:\n")
	for n := range conditionCount - 1 {
		fmt.Fprintf(&list, "  - {capabilities: [echo], when: '"+forms[n%len(forms)]+"'}\n", n+10)
	}
	return list.String() + "  - {id: last, capabilities: [echo], when: facts.amount == 7}\n"
}

// startOrderMesh starts a mesh whose job is a 1 KiB echo with an amount and an order.
func startOrderMesh(b *bench, facts, denies string) *mesh {
	m := startMesh(b, capability("echo", orderSchema, `{http: "{{agent}}/echo"}`, facts), meshtest.Spec{Policy: denies})
	context := orderContext("120.5")
	m.job = post(delegateAndWait, delegation("echo", context), expect(succeeded, `"data":`+context))
	return m
}

func conditions(b *bench) {
	b.section("Conditions",
		"A 1 KiB echo from %d clients. Each of the %d conditions reads a fact, and is evaluated for every request.",
		busyClients, conditionCount)
	judged := startOrderMesh(b, orderFacts, denyList())
	results := b.interleave(busyClients,
		startOrderMesh(b, "", "").system, startOrderMesh(b, orderFacts, "").system, judged.system)
	denied := func(c *client, _ []byte) error {
		answer, err := c.call(http.MethodPost, delegateAndWait, []byte(delegation("echo", orderContext("7"))))
		return holds(answer, "rule last denies", err)
	}
	measure(b, localAPI(judged.nodes[0]).doing("the last condition", denied, 0), counted(1, 1))

	b.table("mesh", "jobs/s", "p50 ms", "p99 ms", "CPU µs/job")
	for i, name := range []string{"no facts", "two facts", fmt.Sprintf("two facts, %d conditions", conditionCount)} {
		b.row(name, results[i].rate(), results[i].p50(), results[i].p99(), results[i].median(sample.cpuPerJob))
	}
	b.atLeast(fmt.Sprintf("rate with %d conditions over that with none", conditionCount),
		results[2].rate()/results[1].rate(), 0.9, "×")
}

func replay(b *bench) {
	m := startOrderMesh(b, orderFacts, "")
	governance := m.files.Governance
	stored := humanize.Comma(int64(m.fill(b.stored/10, governance)))
	for _, n := range m.nodes {
		n.Start()
	}
	b.section("Replaying a policy",
		"The ledger holds %s decisions with facts. The new policy evaluates %d conditions for each, "+
			"and denies them all.", stored, conditionCount+1)
	m.files.Write("new.yaml", policy+denyList()+"  - {when: facts.amount == 120.5}\n")
	newCommand := func() *exec.Cmd {
		return exec.Command(meshtest.Binary(b), "policy", "replay", filepath.Join(m.files.Dir, "new.yaml"),
			"--config", governance.Config)
	}
	server := []process{{governance.ID, governance.PID()}}
	cmd, start, before := newCommand(), time.Now(), cpuTimes(b, server)[0]
	out, err := cmd.CombinedOutput()
	took, serverCPU := time.Since(start), cpuTimes(b, server)[0]-before
	require.NoError(b, holds(out, fmt.Sprintf("Judged %s decisions, of which %[1]s would change.", stored), err))

	live := localAPI(m.nodes[0]).doing("imdp", m.job, 0)
	alone := measure(b, live, closedLoop(1, took))
	var again errgroup.Group
	again.Go(newCommand().Run)
	during := measure(b, live, closedLoop(1, took))
	require.NoError(b, again.Wait())

	b.table("seconds", "the command's CPU seconds", "governance's", "p99 ms of one client alone", "and during a replay")
	commandCPU := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	b.row(took.Seconds(), commandCPU.Seconds(), serverCPU.Seconds(), alone.p99(), during.p99())
	b.atMost("time to replay "+stored+" decisions", took.Seconds(), 10, " s")
}
