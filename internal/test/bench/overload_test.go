package bench

import (
	"fmt"

	"imdp/internal/test/kit/meshtest"
)

func overload(b *bench) {
	b.section(
		"Overload",
		"A slow capability (4 at once, 50 ms each, a queue of 16) is offered ten times its peak rate, open loop.\n"+
			"Then the echo, which is bound by CPU, gets ten times the clients, who honour Retry-After.",
	)
	b.table("load", "served/s", "refused/s", "p50 ms of the served", "p99 ms of the served")
	m := startMesh(b, onAgent("echo")+onAgent("slow", "max_concurrency: 4", "max_queue: 16"), meshtest.Spec{})
	m.mayShed = true
	// contrast interleaves a load that the system can take with one made from that one's rate.
	contrast := func(name string, s system, clients int, excess string, tenfold func(peak float64) load) {
		measure(b, s, closedLoop(clients, b.duration/4))
		var peak, over rounds
		for round := range b.rounds {
			peak = append(peak, measure(b, s, closedLoop(clients, b.duration)))
			over = append(over, measure(b, s, tenfold(peak[round].rate())))
		}
		refusals := func(s sample) float64 { return float64(s.refused) / s.elapsed.Seconds() }
		b.row(fmt.Sprintf("%s, %d clients", name, clients), peak.rate(), peak.median(refusals), peak.p50(), peak.p99())
		b.row(name+", "+excess, over.rate(), over.median(refusals), over.p50(), over.p99())
		b.atLeast("rate kept: "+name+", "+excess, over.rate()/peak.rate(), 0.8, "×")
	}
	contrast("slow agent", m.doing("slow", delegateEcho("slow", kib), 1), 12, "ten times its rate",
		func(peak float64) load { return openLoop(10*peak, b.duration) })
	contrast("echo", m.system, busyClients, fmt.Sprint(10*busyClients, " clients"),
		func(float64) load { return closedLoop(10*busyClients, 2*b.duration) })
}
