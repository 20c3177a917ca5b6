package console_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

var (
	keepIn   = flag.String("stores", "", "a folder in which BenchmarkPages keeps its SQLite stores for the next run")
	logSize  = flag.Int64("entries", 1_000_000, "the length of the audit log in BenchmarkPages")
	postgres = flag.String("postgres", "", "the URL of a database for one shape of BenchmarkPages, in place of SQLite")
)

// shape is a kind of mesh, whose entries are spread over a span that ends at the epoch.
type shape struct {
	name string
	apps int
	span time.Duration
	// denied is the percentage of requests that are denied.
	denied int
}

// fill writes the log up to the given length. The first delegation and the first denial have unique values.
func (s *site) fill(mesh shape, entries int64) {
	random, start := rand.New(rand.NewPCG(1, 2)), epoch.Add(-mesh.span)
	app := func(i int) string { return fmt.Sprint("app-", i%mesh.apps) }
	for {
		head, err := s.store.Head(s.t.Context())
		require.NoError(s.t, err)
		s.clock.Store(start.Add(mesh.span / time.Duration(entries) * time.Duration(min(head.Seq, entries))).UnixNano())
		if head.Seq >= entries {
			return
		} else if head.Seq == 0 {
			s.end(s.ask(request("app-0", "first", "rare", "work", "early-bird")), protocol.StatusPartial, "", 1)
			s.ask(request("app-0", "second", "rare", "secret", "early-bird"))
		}
		// Each app has ten delegates. Batches are as small as a wide mesh needs to use most routes in each hour.
		from := random.IntN(mesh.apps)
		requests := make([]*protocol.Request, max(1500/mesh.apps, 20))
		for i := range requests {
			to, capability := from+1+random.IntN(min(mesh.apps-1, 10)), "work"
			if random.IntN(100) < mesh.denied {
				capability = "secret"
			}
			requests[i] = request(app(from), protocol.NewID(s.now()), app(to), capability,
				fmt.Sprint("user-", random.IntN(50)))
		}
		var records []*protocol.Record
		for i, ruling := range s.decide(app(from), requests...) {
			if ruling.Decision.Decision == protocol.Allow {
				records = append(records, recordOf(requests[i], protocol.StatusSuccess, "", 10))
			}
		}
		s.record(app(from), records...)
	}
}

// BenchmarkPages requests each page on a million audit entries. Filling a store takes minutes. Besides the mean, it
// reports the slowest answer and the CPU time.
func BenchmarkPages(b *testing.B) {
	for _, mesh := range []shape{{"burst", 3, 10 * time.Minute, 50}, {"wide", 100, 7 * 24 * time.Hour, 2}} {
		b.Run(mesh.name, func(b *testing.B) {
			s := newSite(b, cmp.Or(*postgres, filepath.Join(cmp.Or(*keepIn, b.TempDir()), mesh.name+".db")), testPolicy,
				epoch)
			s.fill(mesh, *logSize)
			s.signIn(token)
			for _, address := range []string{
				"?", "?before=500", "?originator=app-1", "?originator=none", "?delegate=rare",
				"?user_id=user-7", "?user_id=early-bird", "?user_id=none",
				"?status=PARTIAL", "?status=FAILED", "?status=RUNNING",
				"?status=SUCCESS&capability_id=secret", "?id=first", "?id=none",
				"?until=" + epoch.Add(time.Minute-mesh.span).Format("2006-01-02T15:04"),
				"chain?originator=app-0&id=first",
				"denials", "denials?reason=RATE", "denials?delegate=rare", "denials?user_id=early-bird",
				"graph", "graph?period=30d", "graph?period=30d&app=app-1",
				"budgets", "budgets?period=30d", "budgets?period=30d&originator=none", "audit",
			} {
				b.Run(address, func(b *testing.B) { measure(b, s, address) })
			}
		})
	}
}

func measure(b *testing.B, s *site, address string) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before, slowest := cpu(), time.Duration(0)
	for b.Loop() {
		start := time.Now()
		s.page(address)
		slowest = max(slowest, time.Since(start))
	}
	b.ReportMetric((cpu()-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
	b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
}
