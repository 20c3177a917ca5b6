package bench

import (
	"fmt"
	"slices"
	"strings"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const busyClients = 64

// clientCounts are the loads at which systems are compared.
var clientCounts = []int{1, 8, busyClients}

// rate runs DBOS on each database with two pool sizes, its default and one other. imdp is compared with the fastest.
func rate(b *bench) {
	b.section("Rate", "A 1 KiB echo. imdp's time runs until governance has the last RECORD.")
	const ours, a2aTasks, firstDBOS = 0, 3, 5
	rates := b.compare(
		startEchoMesh(b).system,
		startOldMesh(b, onAgent("echo"), meshtest.Spec{}).system,
		startFloor(b),
		startA2A(b, "task", "TASK_STATE_COMPLETED"),
		startA2A(b, "message", "ROLE_AGENT"),
		startDBOSOnPostgres(b, 1, 20),
		startDBOSOnPostgres(b, 1, 64),
		startDBOSOnSQLite(b, 8),
		startDBOSOnSQLite(b, 1),
	)
	goals := map[int]float64{1: 1, 8: 2, busyClients: 3}
	for _, clients := range clientCounts {
		ratio := rates[clients][ours] / slices.Max(rates[clients][firstDBOS:])
		b.atLeast("rate over the best DBOS row's, from "+clientsName(clients), ratio, goals[clients], "×")
	}
	busy := rates[busyClients]
	b.atLeast("rate over that of a2a-go's tasks, from "+clientsName(busyClients), busy[ours]/busy[a2aTasks], 1, "×")
}

func clientsName(clients int) string {
	if clients == 1 {
		return "1 client"
	}
	return fmt.Sprint(clients, " clients")
}

func postgres(b *bench) {
	b.section("On PostgreSQL",
		"The same echo through two durable services and then the agent. Each process has a database of its own on "+
			"its system's server.")
	pg := dbtest.StartPostgres(b)
	ours := startMesh(b, onAgent("echo"), meshtest.Spec{NewStore: func() string { return pg.NewDatabase(b) }})
	ours.processes = append(ours.processes, postmaster(b, pg))
	busy := b.compare(ours.system, startDBOSOnPostgres(b, 2, 20))[busyClients]
	b.atLeast("rate on PostgreSQL over that of two DBOS services, from "+clientsName(busyClients),
		busy[0]/busy[1], 1, "×")
}

// compare loads the systems in turns, with each number of clients. It returns their rates by that number.
// It writes a table for each load, one for the CPU time of the first system's processes, and one for memory.
func (b *bench) compare(systems ...system) (rates map[int][]float64) {
	var fresh []string
	for _, s := range systems {
		fresh = append(fresh, b.memoryOf(s))
	}
	rates = map[int][]float64{}
	var first []rounds
	for _, clients := range clientCounts {
		results := b.interleave(clients, systems...)
		b.table("from "+clientsName(clients), "jobs/s", "slowest and fastest round", "p50 ms", "p99 ms", "CPU µs/job",
			"generator's µs/job")
		for i, r := range results {
			generatorCPU := r.median(func(s sample) float64 { return s.perJob(s.generatorCPU) })
			b.row(systems[i].name, r.rate(), spreadOf(r), r.p50(), r.p99(), r.median(sample.cpuPerJob), generatorCPU)
			rates[clients] = append(rates[clients], r.rate())
		}
		first = append(first, results[0])
	}

	columns := []any{"CPU µs/job of " + systems[0].name}
	for _, clients := range clientCounts {
		columns = append(columns, clientsName(clients))
	}
	b.table(columns...)
	for i, p := range systems[0].processes {
		cells := []any{p.name}
		for _, r := range first {
			cells = append(cells, r.median(func(s sample) float64 { return s.perJob(s.cpu[i]) }))
		}
		b.row(cells...)
	}
	b.table("RSS MiB", "fresh", "after the loads")
	for i, s := range systems {
		b.row(s.name, fresh[i], b.memoryOf(s))
	}
	return rates
}

func spreadOf(r rounds) string {
	var each []float64
	for _, round := range r {
		each = append(each, round.rate())
	}
	return figure(slices.Min(each)) + " to " + figure(slices.Max(each))
}

// memoryOf lists the RSS of each of a system's processes.
func (b *bench) memoryOf(s system) string {
	var each []string
	for _, p := range s.processes {
		each = append(each, fmt.Sprintf("%s %.0f", p.name, p.rss(b)))
	}
	return strings.Join(each, ", ")
}

func latency(b *bench) {
	b.section("Latency", "In the open loop, jobs start at even intervals and each is timed from when it was due.")
	ours := startEchoMesh(b).system
	half := b.interleave(busyClients, ours)[0].rate() / 2
	var open rounds
	for range b.rounds {
		open = append(open, measure(b, ours, openLoop(half, b.duration)))
	}
	b.table("measure", "p50 ms", "p99 ms")
	b.row("imdp, open loop at half its peak: "+figure(half)+" jobs/s", open.p50(), open.p99())
	tail := open.median(func(s sample) float64 { return s.p99() / s.p50() })
	b.atMost("p99 over p50 at half the peak rate", tail, 5, "×")
}
