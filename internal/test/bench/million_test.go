package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func million(b *bench) {
	var peers []meshtest.App
	for n := range b.scaled(500) - 1 {
		peers = append(peers,
			testpeer.New(b, fmt.Sprint("peer-", n), fmt.Sprint("search-", n), fmt.Sprint("summarise-", n)).App())
	}
	full := startMesh(b, onAgent("echo"), meshtest.Spec{Apps: peers})
	stored := humanize.Comma(int64(full.fill(b.stored, full.nodes...)))
	b.section("A full store",
		"All three stores hold %s delegations, multiplied from real ones, and are in the page cache.\n"+
			"Each sidecar has %d peers, which all serve a manifest.", stored, len(peers)+1)

	b.table("process", "store MiB", "ms until ready", "RSS MiB")
	var ready []float64
	for i, n := range full.nodes {
		file, err := os.Stat(n.Store)
		require.NoError(b, err)
		start := time.Now()
		n.Start()
		ready = append(ready, milliseconds(time.Since(start)))
		b.row(n.ID, float64(file.Size())/mib, ready[i], process{n.ID, n.PID()}.rss(b))
	}
	full.findProcesses()
	first := measure(b, full.doing("the first delegation after the start", full.job, 1), counted(1, 1))

	results := b.interleave(busyClients, startEchoMesh(b).system, full.system)
	b.table("store", "jobs/s", "p50 ms", "p99 ms", "CPU µs/job")
	for i, name := range []string{"empty, one peer", "full"} {
		b.row(name, results[i].rate(), results[i].p50(), results[i].p99(), results[i].median(sample.cpuPerJob))
	}
	b.timeCalls(full.lists()...)
	b.row("the first delegation after the start", first.p50(), "")
	what := fmt.Sprintf("%s stored delegations and %d peers", stored, len(peers)+1)
	b.atLeast("rate with "+what+" over the empty store's", results[1].rate()/results[0].rate(), 0.8, "×")
	b.atMost("time until ready with "+what, slices.Max(ready), 1000, " ms")
}

func auditLog(b *bench) {
	const entriesEach = 3 // REQUEST, VERIFY and RECORD
	m := startEchoMesh(b)
	governance := m.files.Governance
	delegations := m.fill(b.stored/entriesEach, governance)
	// Each copy of the real entries includes the one that published the directory.
	entries := entriesEach*delegations + delegations/seeds
	governance.Start()
	b.section("The audit log", "It has %s entries.", humanize.Comma(int64(entries)))
	b.table("command", "seconds", "entries/s")

	binary, export := meshtest.Binary(b), filepath.Join(b.TempDir(), "audit.jsonl")
	whole := fmt.Sprintf("The chain is whole: %s entries", humanize.Comma(int64(entries)))
	verifyLive := command(binary, whole, "audit", "verify", "--config", governance.Config)
	for _, step := range []system{
		{name: "`imdp audit verify --config`", job: verifyLive},
		{name: "`imdp audit export`", job: func(*client, []byte) error {
			file, err := os.Create(export)
			if err != nil {
				return err
			}
			defer file.Close()
			cmd := exec.Command(binary, "audit", "export", "--config", governance.Config)
			cmd.Stdout = file
			return cmd.Run()
		}},
		{name: "`imdp audit verify FILE`", job: command(binary, whole, "audit", "verify", export)},
	} {
		s := measure(b, step, counted(1, 1))
		b.row(step.name, s.elapsed.Seconds(), float64(entries)/s.elapsed.Seconds())
	}
	// Governance has had the time of those commands to index the log.
	b.searchForNothing(governance)
}

// searchForNothing times filters that match no entry. In some, each value alone matches many.
func (b *bench) searchForNothing(governance *meshtest.Node) {
	b.table("`GET /v1/audit`, with a filter that matches nothing", "p50 ms", "p99 ms")
	var slowest float64
	for _, filter := range []string{
		"delegation_id=none", "originator=none", "user_id=none", "until=2000-01-01", "event=VERIFY&outcome=SUCCESS",
		"originator=caller&delegate=worker&capability_id=echo&outcome=ALLOW&event=REQUEST&signer=worker",
	} {
		search := localAPI(governance).doing(filter, get("/v1/audit?"+filter, `"entries":[]`), 0)
		s := measure(b, search, closedLoop(1, b.duration/10))
		b.row("`"+filter+"`", s.p50(), s.p99())
		slowest = max(slowest, s.p50())
	}
	b.atMost("`GET /v1/audit` with a filter that matches nothing, the slowest of them", slowest, 20, " ms")
}
