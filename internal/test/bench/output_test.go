package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

const (
	piecesPerSecond = 50
	pieceInterval   = time.Second / piecesPerSecond
)

// streamedOutput measures how soon a piece of output reaches the caller, and what many streams cost.
func streamedOutput(b *bench) {
	pieces, many := int(7*b.duration/pieceInterval), b.scaled(200)
	b.section("Output",
		"Each agent posts %d pieces of about 20 bytes, %d a second, and each caller follows its own events. The delay "+
			"is from the start of a post until the caller has the event. CPU and disk are those of all sidecars.\n"+
			"With replicas, the caller reads from one replica of the sender, and the pieces go to the other.",
		pieces, piecesPerSecond)
	b.table("streams", "pieces/s", "p50 ms", "p99 ms", "CPU µs a piece", "a sidecar's peak RSS, MiB",
		"bytes to disk a piece")

	one := b.measureStreams("1", nil, 1, pieces)
	b.atMost("p99 delay of a piece of output", one.p99(), 20, " ms")
	// A commit writes at least 4,096 bytes. Only a stream that is alone has nothing to share a commit with.
	b.atMost("bytes written to disk for a piece of output", one.diskPerPiece, 1024, "")

	name := strconv.Itoa(many)
	all := b.measureStreams(name, nil, many, pieces)
	b.atMost("p99 delay of a piece of output, with "+name+" streams", all.p99(), 20, " ms")
	b.atLeast("pieces a second of each of "+name+" streams", all.rate()/float64(many), 0.96*piecesPerSecond, "")
	b.atMost("a sidecar's peak RSS with "+name+" streams", all.peak, 150, " MiB")

	few := b.scaled(10)
	b.measureStreams(fmt.Sprintf("%d, on PostgreSQL replicas", few), dbtest.StartPostgres(b), few, pieces)
}

// streamSample has the delay of each piece.
type streamSample struct {
	sample
	peak, diskPerPiece float64
}

// measureStreams runs streams at once on a new mesh, whose stores are in pg unless that is nil.
func (b *bench) measureStreams(name string, pg *dbtest.Postgres, streams, pieces int) (s streamSample) {
	origin := time.Now()
	var started sync.WaitGroup
	started.Add(streams)
	write := func(_ context.Context, task *agentapi.Task) *agentapi.Answer {
		started.Done()
		started.Wait()
		assert.NoError(b, writePieces(task, pieces, origin))
		return &agentapi.Answer{Data: protocol.Raw(`1`), Tokens: &protocol.Tokens{Total: 1}}
	}
	spec := meshtest.Spec{Policy: policy, Apps: []meshtest.App{{ID: "caller"}, {
		ID:           "worker",
		Capabilities: meshtest.Capability("write", fmt.Sprint("max_concurrency: ", streams)),
		Agent:        meshtest.Agent(write),
	}}}
	if pg != nil {
		spec.NewStore = func() string { return pg.NewDatabase(b) }
	}
	m := meshtest.Start(b, spec)
	caller := m.Node("caller")
	sidecars := []process{{"caller", caller.PID()}, {"worker", m.Node("worker").PID()}}
	if pg != nil {
		caller = caller.Replica()
		caller.Start()
		sidecars = append(sidecars, process{"replica", caller.PID()})
	}

	delays := make([][]time.Duration, streams)
	var reading sync.WaitGroup
	for i := range streams {
		id := m.Begin(caller.Client, meshtest.RequestTo("worker", "write")).DelegationID
		reading.Go(func() { delays[i] = b.readPieces(caller.Client, id, origin) })
	}
	began, cpuBefore, diskBefore := time.Now(), cpuTimes(b, sidecars), b.writtenToDisk(sidecars)
	reading.Wait()
	s.elapsed = time.Since(began)
	s.latencies = slices.Sorted(slices.Values(slices.Concat(delays...)))
	require.Equal(b, streams*pieces, len(s.latencies), "the pieces that arrived")
	for i, used := range cpuTimes(b, sidecars) {
		s.cpu = append(s.cpu, used-cpuBefore[i])
		s.peak = max(s.peak, sidecars[i].peak(b))
	}
	s.diskPerPiece = float64(b.writtenToDisk(sidecars)-diskBefore) / float64(len(s.latencies))
	var disk any = s.diskPerPiece
	if pg != nil {
		disk = "not measured"
	}
	b.row(name, s.rate(), s.p50(), s.p99(), s.cpuPerJob(), s.peak, disk)
	return s
}

// writePieces posts pieces at a steady rate. Each holds its number, and the time since origin at which it was posted.
func writePieces(task *agentapi.Task, pieces int, origin time.Time) error {
	c := &client{address: strings.TrimPrefix(task.Sidecar.URL, "http://"), token: task.Sidecar.Token}
	defer c.close()
	first := time.Now().Add(rand.N(pieceInterval))
	for n := range pieces {
		time.Sleep(time.Until(first.Add(time.Duration(n) * pieceInterval)))
		body := fmt.Appendf(nil, `{"text":"%d word %d"}`, n, time.Since(origin))
		if _, err := c.call(http.MethodPost, "/v1/task/output", body); err != nil {
			return err
		}
	}
	return nil
}

// readPieces follows a delegation to its end, and returns the delay of each piece that came in its right place.
func (b *bench) readPieces(from *localclient.Client, id protocol.ID, origin time.Time) (delays []time.Duration) {
	d, err := from.Follow(b.Context(), id, func(event localclient.Event) {
		if event.Output == nil {
			return
		}
		stamp, inOrder := strings.CutPrefix(event.Output.Text, strconv.Itoa(len(delays))+" word ")
		posted, err := strconv.ParseInt(stamp, 10, 64)
		if !inOrder || err != nil {
			b.Errorf("%s has %+v in place of piece %d", id, event.Output, len(delays))
		}
		delays = append(delays, time.Since(origin)-time.Duration(posted))
	})
	if assert.NoError(b, err) {
		assert.Equal(b, protocol.StatusSuccess, d.Status, "%v", d.Error)
	}
	return delays
}

func (b *bench) writtenToDisk(processes []process) (total uint64) {
	for _, p := range processes {
		proc, err := procfs.NewProc(p.pid)
		require.NoError(b, err)
		counters, err := proc.IO()
		require.NoError(b, err)
		total += counters.WriteBytes
	}
	return total
}
