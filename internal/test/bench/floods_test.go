package bench

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// noisyPolicy lets the app `noisy` make one delegation an hour.
const noisyPolicy = `  - app_id: noisy
    rate: {delegations: 1, per: 1h}
    may_delegate: [{to: worker, capabilities: [echo], context_types: [input]}]
`

// A flood troubles a mesh until stop is called.
type flood func(m *mesh, noisy *testpeer.Peer) (stop func())

func floods(b *bench) {
	b.section("Floods", "One client makes ordinary delegations, at most 100 a second, while the signed listeners are "+
		"flooded. Each row has fresh processes.\nGrowth is that of all stores or logs, the ordinary work included.")
	b.table("flood", "p50 ms", "slowest ms", "store growth KiB/s", "log growth KiB/s", "highest peak RSS MiB")
	few, many, idle := b.scaled(16), b.scaled(1600), b.scaled(18_000)
	for _, row := range []struct {
		name  string
		flood flood
	}{
		{"none", func(*mesh, *testpeer.Peer) func() { return func() {} }},
		{fmt.Sprintf("%d connections announce 16 MiB and send nothing", few), b.announceBodies(few, 16*mib)},
		{fmt.Sprintf("%d connections announce 64 KiB and send nothing", many), b.announceBodies(many, 64*kib)},
		{fmt.Sprintf("%d idle connections", idle), func(m *mesh, _ *testpeer.Peer) func() {
			return b.openConnections(signedAddress(m.nodes[1]), idle, "")
		}},
		{"denied REQUESTs", sendWithoutPause(func(m *mesh, noisy *testpeer.Peer) testpeer.Message {
			request := testpeer.RequestFor(noisy.NewDelegate("worker", "echo", echoContext(kib)))
			return noisy.Message(m.files.Governance, testpeer.Request, request)
		})},
		{"refused DELEGATEs", sendWithoutPause(func(m *mesh, noisy *testpeer.Peer) testpeer.Message {
			return noisy.Message(m.nodes[1], testpeer.Delegate, noisy.NewDelegate("worker", "echo", echoContext(kib)))
		})},
		{"bad signatures in the honest app's name", sendWithoutPause(
			func(m *mesh, noisy *testpeer.Peer) testpeer.Message {
				message := noisy.Message(m.nodes[1], testpeer.Delegate, "{}")
				message.Sender = "caller"
				return message
			})},
	} {
		b.measureFlood(row.name, row.flood)
	}
}

func (b *bench) measureFlood(name string, start flood) {
	noisy := testpeer.New(b, "noisy")
	m := startMesh(b, onAgent("echo"), meshtest.Spec{Apps: []meshtest.App{noisy.App()}, Policy: noisyPolicy})
	defer m.kill()
	defer start(m, noisy)()
	// The flood comes first, so the honest sidecars have to make their connections in the middle of it.
	first := measure(b, m.system, counted(1, 1))
	time.Sleep(b.duration)
	storeBefore, logBefore := m.sizes()
	s := measure(b, m.system, openLoop(100, 2*b.duration))
	storeAfter, logAfter := m.sizes()
	perSecond := func(bytes int) float64 { return float64(bytes) / kib / s.elapsed.Seconds() }
	slowest := max(first.percentile(100), s.percentile(100))
	peak := max(m.processes[0].peak(b), m.processes[1].peak(b), m.processes[2].peak(b))
	b.row(name, s.p50(), slowest, perSecond(storeAfter-storeBefore), perSecond(logAfter-logBefore), peak)
	b.atMost("the slowest honest delegation during: "+name, slowest, 1000, " ms")
}

// sizes adds up the bytes of the mesh's SQLite files, without their write-ahead logs, and of its logs.
func (m *mesh) sizes() (stores, logs int) {
	for _, n := range m.nodes {
		if info, err := os.Stat(n.Store); err == nil {
			stores += int(info.Size())
		}
		logs += len(n.Log())
	}
	return stores, logs
}

func signedAddress(n *meshtest.Node) string { return strings.TrimPrefix(n.URL, "http://") }

// announceBodies sends each party the headers of a message with a wrong signature, and never its body.
func (b *bench) announceBodies(connections, size int) flood {
	return func(m *mesh, _ *testpeer.Peer) func() {
		var closers []func()
		for i, path := range []string{"/imdp/v1/result", "/imdp/v1/delegate", "/aigp/v1/request"} {
			address := signedAddress(m.nodes[i])
			headers := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\nX-AIGP-App-Id: noisy\r\n"+
				"X-AIGP-Timestamp: %s\r\nX-AIGP-Signature: hmac-sha256=%064d\r\n\r\n",
				path, address, size, time.Now().UTC().Format(time.RFC3339), 0)
			closers = append(closers, b.openConnections(address, connections, headers))
		}
		return func() {
			for _, closeAll := range closers {
				closeAll()
			}
		}
	}
}

// sendWithoutPause has 16 clients send messages one after another, whatever the answers say.
func sendWithoutPause(next func(*mesh, *testpeer.Peer) testpeer.Message) flood {
	return func(m *mesh, noisy *testpeer.Peer) func() {
		var stopped atomic.Bool
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() {
				for !stopped.Load() {
					_, _ = noisy.Try(next(m, noisy)) // Being refused or cut off is what is expected.
				}
			})
		}
		return func() {
			stopped.Store(true)
			clients.Wait()
		}
	}
}
