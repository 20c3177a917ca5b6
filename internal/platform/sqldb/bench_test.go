package sqldb

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

// countingEngine counts commits, each of which is one disk flush.
type countingEngine struct {
	engine
	commits atomic.Int64
}

func (e *countingEngine) commit(writes []*write) error {
	e.commits.Add(1)
	return e.engine.commit(writes)
}

// BenchmarkWriters imitates requests that each compute a little, store a row, and then mark it as delivered.
func BenchmarkWriters(b *testing.B) {
	for _, writers := range []int{1, 8, 64} {
		for _, later := range []bool{true, false} {
			b.Run(fmt.Sprintf("writers=%d/later=%t", writers, later), func(b *testing.B) {
				db := open(b, filepath.Join(b.TempDir(), "store.db"), version1)
				defer db.Close()
				counter := &countingEngine{engine: db.engine}
				db.engine = counter
				var next atomic.Int64
				var running sync.WaitGroup
				b.ResetTimer()
				for range writers {
					running.Go(func() {
						for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
							storeAndDeliver(b, db, n, later)
						}
					})
				}
				running.Wait()
				b.ReportMetric(float64(counter.commits.Load())/float64(b.N), "commits/op")
			})
		}
	}
}

func storeAndDeliver(b *testing.B, db *DB, n int64, later bool) {
	digest := sha256.Sum256(make([]byte, 32<<10))
	_, err := db.Exec(`INSERT INTO items (n, data) VALUES (?, ?)`, n, digest[:])
	assert.NoError(b, err)
	const deliver = `UPDATE items SET data = NULL WHERE n = ?`
	if later {
		db.ExecLater(deliver, n)
		return
	}
	_, err = db.Exec(deliver, n)
	assert.NoError(b, err)
}
