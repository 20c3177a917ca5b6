package bench

import (
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

// linkDelay is how long bytes take from one party to another, in each direction.
const linkDelay = 5 * time.Millisecond

// distance puts the parties on different machines. An agent stays next to its own sidecar.
func distance(b *bench) {
	b.section("Parties that are far apart",
		"A 1 KiB echo, with %s of delay in each direction between the sidecars, and between each and governance.\n"+
			"The round trips that a caller waits for are what the delay adds to one client's p50, over what it adds "+
			"to one bare round trip.", linkDelay)
	links := &network{t: b}
	spec := meshtest.Spec{Front: func(_, target string) string {
		return "http://" + links.connect(strings.TrimPrefix(target, "http://"))
	}}
	systems := []system{startMesh(b, onAgent("echo"), spec).system, startOldMesh(b, onAgent("echo"), spec).system}
	bare := system{
		name:    "one bare round trip",
		address: links.connect(serve(b, "relay", freeAddress(b)).address),
		job:     post("/echo", echoContext(kib), expect("", echoContext(kib))),
	}
	p50s := func() (each []float64) {
		for _, s := range append(systems, bare) {
			each = append(each, measure(b, s, closedLoop(1, b.duration/2)).p50())
		}
		return each
	}
	near := p50s()
	links.delay.Store(int64(linkDelay))
	far := p50s()

	b.table("system", "p50 ms without the delay", "with it", "round trips waited for")
	roundTrips := func(i int) float64 { return (far[i] - near[i]) / (far[len(systems)] - near[len(systems)]) }
	for i, s := range append(systems, bare) {
		b.row(s.name, near[i], far[i], roundTrips(i))
	}
	// The figure is a count, but it is measured by time, so it is never a whole number.
	b.atMost("round trips between machines that a caller waits for, to the nearest half",
		math.Round(2*roundTrips(0))/2, 2, "")

	b.table("system", "clients", "jobs/s", "p50 ms", "p99 ms")
	for _, clients := range clientCounts {
		for i, r := range b.interleave(clients, systems...) {
			b.row(systems[i].name, clients, r.rate(), r.p50(), r.p99())
		}
	}
}

// network is a set of TCP proxies that all delay what passes through them.
type network struct {
	t testing.TB
	// delay is a time.Duration.
	delay atomic.Int64
}

// connect returns an address that leads to target until the scenario ends.
func (n *network) connect(target string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(n.t, err)
	n.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go n.serve(caller, target)
		}
	}()
	return listener.Addr().String()
}

// serve passes bytes both ways, until either side hangs up.
func (n *network) serve(caller net.Conn, target string) {
	defer caller.Close()
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { n.carry(callee, caller) })
	directions.Go(func() { n.carry(caller, callee) })
	directions.Wait()
}

// carry copies a stream and then closes its destination. Like a wire, it delays each packet by the same time, however
// many others are on their way.
func (n *network) carry(to io.WriteCloser, from io.Reader) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 64)
	go func() {
		defer close(packets)
		buffer := make([]byte, 64*kib)
		for {
			length, err := from.Read(buffer)
			packets <- packet{slices.Clone(buffer[:length]), time.Now().Add(time.Duration(n.delay.Load()))}
			if err != nil {
				return
			}
		}
	}()
	defer to.Close()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
}
