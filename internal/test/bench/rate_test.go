package bench

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const busyClients = 64

// rate runs DBOS on each database with two pool sizes, its default and one other. imdp is compared with the fastest.
func rate(b *bench) {
	b.section("Rate", "A 1 KiB echo from %d clients. imdp's time runs until governance has the last RECORD.",
		busyClients)
	results := b.compare(
		startEchoMesh(b).system,
		startFloor(b),
		startA2A(b, "task", "TASK_STATE_COMPLETED"),
		startA2A(b, "message", "ROLE_AGENT"),
		startDBOSOnPostgres(b, 1, 20),
		startDBOSOnPostgres(b, 1, 64),
		startDBOSOnSQLite(b, 8),
		startDBOSOnSQLite(b, 1),
	)
	b.atLeast("rate over the best DBOS row's", results[0]/slices.Max(results[4:]), 2, "×")
	b.atLeast("rate over that of a2a-go's tasks", results[0]/results[2], 1.1, "×")
	b.atLeast("rate over the floor's", results[0]/results[1], 0.6, "×")
}

// clientCounts shows how the rate depends on the number of clients. With few clients, imdp has few commits to share.
func clientCounts(b *bench) {
	b.section("Rate by number of clients", "A 1 KiB echo. Each cell is jobs/s, with the p50 in ms in brackets.")
	systems := []system{startEchoMesh(b).system, startDBOSOnPostgres(b, 1, 20), startDBOSOnSQLite(b, 1)}
	if *against != "" {
		other := startMesh(b, onAgent("echo"), meshtest.Spec{Binary: *against}).system
		other.name = "the other build of imdp"
		systems = append(systems, other)
	}
	columns := []any{"clients"}
	for _, s := range systems {
		columns = append(columns, s.name)
	}
	b.table(columns...)
	for _, clients := range []int{1, 8, busyClients} {
		cells := []any{clients}
		for _, r := range b.interleave(clients, systems...) {
			cells = append(cells, fmt.Sprintf("%s (%s)", figure(r.rate()), figure(r.p50())))
		}
		b.row(cells...)
	}
}

func postgres(b *bench) {
	b.section("On PostgreSQL",
		"The same echo through two durable services and then the agent. Each process has a database of its own on "+
			"its system's server.")
	pg := dbtest.StartPostgres(b)
	ours := startMesh(b, onAgent("echo"), meshtest.Spec{NewStore: func() string { return pg.NewDatabase(b) }})
	ours.processes = append(ours.processes, postmaster(b, pg))
	results := b.compare(ours.system, startDBOSOnPostgres(b, 2, 20), startDBOSOnPostgres(b, 2, 64))
	b.atLeast("rate on PostgreSQL over that of two DBOS services", results[0]/slices.Max(results[1:]), 1, "×")
}

// compare loads the systems in turns, and returns their rates. It writes one table for the systems, and one for the
// processes of the first system.
func (b *bench) compare(systems ...system) (rates []float64) {
	memory := func(s system) string {
		var each []string
		for _, p := range s.processes {
			each = append(each, fmt.Sprintf("%.0f", p.rss(b)))
		}
		return strings.Join(each, " + ")
	}
	var fresh []string
	for _, s := range systems {
		fresh = append(fresh, memory(s))
	}
	results := b.interleave(busyClients, systems...)
	b.table("system", "jobs/s", "slowest and fastest round", "p50 ms", "p99 ms", "CPU µs/job", "generator's µs/job",
		"processes", "fresh RSS MiB", "RSS MiB after")
	for i, s := range systems {
		r := results[i]
		var each []float64
		for _, round := range r {
			each = append(each, round.rate())
		}
		var names []string
		for _, p := range s.processes {
			names = append(names, p.name)
		}
		spread := figure(slices.Min(each)) + " to " + figure(slices.Max(each))
		generatorCPU := r.median(func(s sample) float64 { return s.perJob(s.generatorCPU) })
		b.row(s.name, r.rate(), spread, r.p50(), r.p99(), r.median(sample.cpuPerJob), generatorCPU,
			strings.Join(names, ", "), fresh[i], memory(s))
		rates = append(rates, r.rate())
	}
	b.table("process of "+systems[0].name, "CPU µs/job")
	for i, p := range systems[0].processes {
		b.row(p.name, results[0].median(func(s sample) float64 { return s.perJob(s.cpu[i]) }))
	}
	return rates
}

func latency(b *bench) {
	b.section("Latency", "In the open loop, jobs start at even intervals and each is timed from when it was due.")
	ours := startEchoMesh(b).system
	alone := b.interleave(1, ours, startFloor(b), loneCommit(b))
	half := b.interleave(busyClients, ours)[0].rate() / 2
	var open rounds
	for range b.rounds {
		open = append(open, measure(b, ours, openLoop(half, b.duration)))
	}
	b.table("measure", "p50 ms", "p99 ms")
	for i, name := range []string{"imdp, one client", "the floor, one client", "one durable SQLite commit"} {
		b.row(name, alone[i].p50(), alone[i].p99())
	}
	b.row("imdp, open loop at half its peak: "+figure(half)+" jobs/s", open.p50(), open.p99())
	b.atMost("p50 at one client over the floor's plus six commits", alone[0].p50()/(alone[1].p50()+6*alone[2].p50()),
		1.25, "×")
	tail := open.median(func(s sample) float64 { return s.p99() / s.p50() })
	b.atMost("p99 over p50 at half the peak rate", tail, 5, "×")
}

// loneCommit inserts 1 KiB in a transaction of its own, with the driver and pragmas of imdp's writer.
func loneCommit(b *bench) system {
	_, _ = sqlite.Fdatasync(true)
	db, err := sql.Open("sqlite", "file:"+filepath.Join(b.TempDir(), "commit.db")+
		"?_journal_mode=WAL&_pragma=page_size(8192)&_pragma=synchronous(FULL)"+
		"&_pragma=fullfsync(ON)&_pragma=secure_delete(FAST)")
	require.NoError(b, err)
	b.Cleanup(func() { db.Close() })
	_, err = db.Exec(`CREATE TABLE jobs (seq INTEGER PRIMARY KEY, payload BLOB)`)
	require.NoError(b, err)
	insert, err := db.Prepare(`INSERT INTO jobs (payload) VALUES (?)`)
	require.NoError(b, err)
	payload := []byte(text(kib))
	s := system{name: "a commit", job: func(*client, []byte) error {
		_, err := insert.Exec(payload)
		return err
	}}
	// Warm up until the first checkpoint. Before it, each commit grows the log, which makes a sync slower than usual.
	measure(b, s, counted(1, b.scaled(1000)))
	return s
}
