package scope

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// BenchmarkScope measures what the sender does to a context.
func BenchmarkScope(b *testing.B) {
	for _, w := range ordinaryWorkloads(b) {
		inputs := declare(b, w.schema)
		for _, kib := range []int{1, 100, 1 << 10, 16 << 10} {
			b.Run(fmt.Sprintf("%s/%dKiB", w.name, kib), func(b *testing.B) {
				raw := protocol.Raw(wrap(w.value(kib << 10)))
				b.SetBytes(int64(len(raw)))
				b.ReportAllocs()
				for b.Loop() {
					c, _ := Split(raw)
					if _, err := c.Scope(inputs); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// BenchmarkCostlySchema reports the CPU time that a peer's schema can cost on 5 MiB. The goal is under 1 s.
func BenchmarkCostlySchema(b *testing.B) {
	cpuTime := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, w := range costlyWorkloads() {
		b.Run(w.name, func(b *testing.B) {
			inputs := declare(b, w.schema)
			c := split(b, wrap(w.value(5<<20)))
			before := cpuTime()
			for b.Loop() {
				_, err := c.Scope(inputs)
				require.NotNil(b, err)
				require.Equal(b, tooCostly, err.Details[0].Message)
			}
			b.ReportMetric((cpuTime()-before).Seconds()/float64(b.N), "CPU-s/op")
		})
	}
}
