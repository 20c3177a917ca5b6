package decision_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// rulesFor is a policy of n rules, of which only the last allows a's work at b.
func rulesFor(n int) string {
	var rules strings.Builder
	rules.WriteString(`originators:
  - app_id: a
    models: [small]
    budget: {tokens: 1000000000000, per: 24h, default_max_tokens: 100}
    rate: {delegations: 1000000000, per: 1m}
    may_delegate:
`)
	for i := range n - 1 {
		fmt.Fprintf(&rules, "      - {to: app%d, capabilities: [work], context_types: [doc]}\n", i)
	}
	return rules.String() + "      - {id: to-b, to: b, capabilities: [work], context_types: [doc]}\n"
}

var someDigest = protocol.Raw("{}").SHA256()

// requestMany has n new delegations allowed in one commit.
func (s *server) requestMany(n int) []*protocol.Request {
	s.pass(time.Millisecond)
	requests := make([]*protocol.Request, n)
	for i := range requests {
		requests[i] = hop("a", protocol.NewID(s.now()), "b")
		requests[i].ContextSHA256 = someDigest
	}
	s.allowMany("a", requests)
	return requests
}

func (s *server) allowMany(signer string, requests []*protocol.Request) {
	rulings, err := s.service.Decide(s.t.Context(), signer, requests)
	require.NoError(s.t, err)
	require.Equal(s.t, protocol.Allow, rulings[len(rulings)-1].Decision.Decision)
}

func (s *server) endMany(requests []*protocol.Request) {
	records := make([]*protocol.Record, len(requests))
	for i, r := range requests {
		records[i] = new(ended(r, 10))
		records[i].ResultSHA256 = someDigest
	}
	_, err := s.service.Record(s.t.Context(), "a", records)
	require.NoError(s.t, err)
}

// measure also reports the process's CPU time for each of the n things in a step. Unlike the elapsed time, that does
// not depend on the disk or on other load.
func measure(b *testing.B, n int, thing string, step func()) {
	cpu := func() int64 {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start := cpu()
	for b.Loop() {
		step()
	}
	b.ReportMetric(float64(cpu()-start)/1e3/float64(b.N*n), "cpu-µs/"+thing)
}

// BenchmarkDelegation is a delegation's REQUEST, VERIFY and RECORD on SQLite, by the size of each commit.
func BenchmarkDelegation(b *testing.B) {
	for _, size := range []int{1, 16, 32} {
		b.Run(fmt.Sprint("batch=", size), func(b *testing.B) {
			s := newWorld(b, filepath.Join(b.TempDir(), "store.db"), rulesFor(10)).start()
			measure(b, size, "delegation", func() {
				requests := s.requestMany(size)
				for i, r := range requests {
					requests[i] = asVerify(r)
				}
				s.allowMany("b", requests)
				s.endMany(requests)
			})
		})
	}
}

// BenchmarkDecision compares a single REQUEST on a small policy and ledger with one on large ones.
// Filling the large ledger takes minutes.
func BenchmarkDecision(b *testing.B) {
	for _, size := range []struct{ rules, rows int }{{10, 10}, {10_000, 1_000_000}} {
		b.Run(fmt.Sprintf("rules=%d/rows=%d", size.rules, size.rows), func(b *testing.B) {
			s := newWorld(b, filepath.Join(b.TempDir(), "store.db"), rulesFor(size.rules)).start()
			for rows := 0; rows < size.rows; rows += protocol.MaxBatch {
				s.endMany(s.requestMany(min(size.rows-rows, protocol.MaxBatch)))
			}
			measure(b, 1, "decision", func() { s.requestMany(1) })
		})
	}
}
