package bench

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/bench/plain"
	"imdp/internal/test/kit/meshtest"
)

const recordsSchema = `{type: object, required: [job, records], properties: {
      job: {type: string},
      records: {type: array, items: {type: object, required: [id, effect, actions], properties: {
        id: {type: integer, minimum: 0}, name: {type: string, maxLength: 100}, effect: {enum: [allow, deny]},
        weight: {type: number}, actions: {type: array, items: {type: string}}, resource: {type: string},
        owner: {type: object, properties: {team: {type: string}}}}}}}}`

// digestJob sends size bytes of access rules. The schema drops two fields of each rule. The agent answers with a
// checksum of what it received, which shows whether they were dropped.
func digestJob(size int) job {
	const format = `{"id":%d,"name":"Règle \"%x\"","effect":%q,"weight":%.2f,` +
		`"actions":["s3:GetObject","s3:ListBucket"],"resource":"arn:aws:s3:::reports-%x/*","owner":{"team":"team-%d"`
	random := rand.New(rand.NewPCG(1, 2))
	var given, kept []string
	for n, length := 0, 0; length < size; n++ {
		name, effect := random.Uint32(), []string{"allow", "deny"}[random.IntN(2)]
		declared := fmt.Sprintf(format, n, name, effect, random.Float64(), random.Uint32(), random.IntN(40))
		undeclared := fmt.Sprintf(`,"badge":"%d"},"note":"reviewed in ticket %d"}`, random.Uint32(), n)
		given = append(given, declared+undeclared)
		kept = append(kept, declared+"}}")
		length += len(given[n]) + 1
	}
	checksum := crc32.ChecksumIEEE([]byte("[" + strings.Join(kept, ",") + "]"))
	return post(
		delegateAndWait,
		delegation("digest", `{"input":{"job":"`+stampMark+`","records":[`+strings.Join(given, ",")+`]}}`),
		expect(succeeded, fmt.Sprintf(`"data":{"job":"%s","crc":%d}`, stampMark, checksum)),
	)
}

var digestCapability = capability("digest", recordsSchema, `{http: "{{agent}}/digest"}`)

// startDigestMesh starts a mesh and runs one small job, so that what the first job allocates counts as idle memory.
func startDigestMesh(b *bench) *mesh {
	m := startMesh(b, digestCapability, meshtest.Spec{})
	measure(b, m.doing("a small context", digestJob(kib), 1), counted(1, 1))
	return m
}

func contexts(b *bench) {
	b.section("Large contexts", "Records that a schema prunes and validates; the agent answers with a checksum.\n"+
		"Time is that of one client, in turns with the old build.")
	b.timeContexts()
	b.table("context, with fresh processes", "clients", "p50 ms", "ms per MiB",
		"sender's peak RSS above idle, MiB", "× the bytes in flight", "delegate's", "×")
	// With fewer bytes in flight, the collector's headroom would hide them.
	const inFlight = 20 * mib
	for _, size := range []int{100 * kib, mib, 10 * mib} {
		name, clients := humanize.IBytes(uint64(size)), max(b.scaled(inFlight/size), 2)
		m := startDigestMesh(b)
		sender, delegate := m.sidecars()[0], m.sidecars()[1]
		senderIdle, delegateIdle := sender.rss(b), delegate.rss(b)
		s := measure(b, m.doing(name, digestJob(size), 1), closedLoop(clients, b.duration))
		sent, taken := sender.peak(b)-senderIdle, delegate.peak(b)-delegateIdle
		each := float64(size) / mib
		held := each * float64(clients)
		b.row(name, clients, s.p50(), 1000/s.rate()/each, sent, sent/held, taken, taken/held)
		b.atMost("a sidecar's peak memory over the bytes in flight, contexts of "+name, max(sent, taken)/held, 4, "×")
		m.kill()
	}
}

// timeContexts uses the mean time of a job, so that what happens only now and then, such as a checkpoint, counts too.
func (b *bench) timeContexts() {
	ours, old := startDigestMesh(b), startOldMesh(b, digestCapability, meshtest.Spec{})
	defer ours.kill()
	defer old.kill()
	b.table("context", "system", "mean ms", "ms per MiB", "sender's CPU ms", "delegate's", "agent's")
	var perMiB []float64
	for _, size := range []int{mib, 10 * mib} {
		name, work := humanize.IBytes(uint64(size)), digestJob(size)
		systems := []system{ours.doing(ours.name, work, 1), old.doing(old.name, work, 1)}
		results := b.interleave(1, systems...)
		for i, r := range results {
			cpu := func(process int) float64 {
				return r.median(func(s sample) float64 { return s.perJob(s.cpu[process]) / 1000 })
			}
			mean := 1000 / r.rate()
			b.row(name, systems[i].name, mean, mean*mib/float64(size), cpu(0), cpu(1), cpu(len(ours.nodes)))
		}
		perMiB = append(perMiB, 1000/results[0].rate()*mib/float64(size))
		b.atMost(
			"time for a context of "+name+", over that of "+old.name,
			results[1].rate()/results[0].rate(),
			0.5,
			"×",
		)
	}
	b.atMost("time per MiB at 10 MiB over that at 1 MiB", perMiB[1]/perMiB[0], 1.15, "×")
}

func burst(b *bench) {
	n := b.scaled(200)
	b.section("A burst of large contexts", "%d contexts of 10 MiB, all sent at once.", n)
	m := startDigestMesh(b)
	work := m.doing("a burst", digestJob(10*mib), 1)
	work.mayShed = true
	s := measure(b, work, counted(n, n))
	sender, delegate := m.sidecars()[0].peak(b), m.sidecars()[1].peak(b)
	b.table("served", "refused", "seconds", "sender's peak RSS MiB", "delegate's peak RSS MiB")
	b.row(len(s.latencies), s.refused, s.elapsed.Seconds(), sender, delegate)
	b.atMost(fmt.Sprintf("a sidecar's peak RSS under %d contexts of 10 MiB", n), max(sender, delegate), 512, " MiB")
}

func openTasks(b *bench) {
	n := b.scaled(10_000)
	b.section("Open tasks",
		"%s tasks of 1 KiB are open at once. Then the agent finishes them, and each result is checked.",
		humanize.Comma(int64(n)))
	b.table("tasks", "seconds to open", "sender's peak RSS MiB", "delegate's peak RSS MiB", "seconds to finish",
		"sender's peak by then", "delegate's peak by then")
	b.holdOpen("taken with a 202", n, n)
	b.holdOpen("queued", n, 64)
}

// holdOpen opens n tasks, of which the agent may have `concurrency` while the rest queue.
func (b *bench) holdOpen(name string, n, concurrency int) {
	m := startMesh(b, onAgent("hold", "max_execution_seconds: 3600", fmt.Sprint("max_concurrency: ", concurrency)),
		meshtest.Spec{})
	defer m.kill()
	type opened struct {
		path  string
		stamp []byte
	}
	open, request, start := make(chan opened, n), newTemplate(delegation("hold", echoContext(kib))), time.Now()
	measure(b, m.doing(name, func(c *client, stamp []byte) error {
		path, err := submit(c, request.with(stamp))
		open <- opened{path, stamp}
		return err
	}, 0), counted(busyClients, n))
	c, worker := m.newClient(), localAPI(m.nodes[1]).newClient()
	defer c.close()
	defer worker.close()
	meshtest.Eventually(b, "every task is accepted, and with the agent if it may be", func() bool {
		return get("/v1/delegations?status=PENDING&limit=1", `"delegations":[]`)(c, nil) == nil &&
			(concurrency < n || get("/v1/tasks?status=PENDING&limit=1", `"tasks":[]`)(worker, nil) == nil)
	})
	sender, delegate := m.sidecars()[0], m.sidecars()[1]
	opening, senderPeak, delegatePeak := time.Since(start), sender.peak(b), delegate.peak(b)

	start = time.Now()
	_, err := plain.Post(m.agent.url("/release"), []byte("{}"))
	require.NoError(b, err)
	right := echoed(kib)
	measure(b, m.doing(name, func(c *client, _ []byte) error {
		task := <-open
		answer, err := c.call(http.MethodGet, task.path+"?wait=150")
		if err != nil {
			return err
		}
		return right.check(c, answer, task.stamp)
	}, 0), counted(busyClients, n))
	awaitRecords(b, m.system, int64(n))
	b.row(name, opening.Seconds(), senderPeak, delegatePeak, time.Since(start).Seconds(), sender.peak(b),
		delegate.peak(b))
	b.atMost(fmt.Sprintf("a sidecar's peak RSS with %s tasks %s", humanize.Comma(int64(n)), name),
		max(senderPeak, delegatePeak), 100, " MiB")
}

func idle(b *bench) {
	window := 2 * b.duration
	b.section("Idle", "CPU is a share of one core, over %s. The load is %[1]s of %d clients.", window, busyClients)
	b.table("when", "process", "RSS MiB", "of that, private", "CPU %")
	m := startEchoMesh(b)
	watch := func(when string, settle time.Duration) {
		time.Sleep(settle)
		before, start := cpuTimes(b, m.processes), time.Now()
		time.Sleep(window)
		after, elapsed := cpuTimes(b, m.processes), time.Since(start)
		var private, cpu []float64
		for i, p := range m.processes[:len(m.nodes)] {
			private = append(private, p.private(b))
			cpu = append(cpu, 100*(after[i]-before[i]).Seconds()/elapsed.Seconds())
			b.row(when, p.name, p.rss(b), private[i], cpu[i])
		}
		rss := figure(max(m.sidecars()[0].rss(b), m.sidecars()[1].rss(b)))
		b.atMost("an idle sidecar's private memory, "+when+" (its RSS is "+rss+" MiB)",
			slices.Max(private[:2]), 16, " MiB")
		b.atMost("an idle sidecar's CPU, "+when, slices.Max(cpu[:2]), 0.5, "% of a core")
	}
	watch("fresh", b.rest/5)
	measure(b, m.system, closedLoop(busyClients, window))
	watch(b.rest.String()+" after load", b.rest)
}
