package console

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

func TestTheCheckWorksOnlyWhileItIsWatchedAndBehind(t *testing.T) {
	store, err := ledger.Open(t.Context(),
		sqldb.Options{Source: filepath.Join(t.TempDir(), "store.db"), Owner: protocol.GovernanceID})
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.Update(time.Now, func(b *ledger.Batch) {
		for range checkStep + 1 {
			b.Append(audit.Entry{Event: audit.EventErasure})
		}
	}))
	c := &checker{opts: Options{Ledger: store, Clock: time.Now}, progress: &progress{}, stepped: make(chan struct{})}
	for _, step := range []struct {
		watchedAgo time.Duration
		good       int64
		rests      bool
	}{{time.Hour, 0, true}, {0, checkStep, false}, {watchTime, checkStep, true}, {0, checkStep + 1, true}} {
		c.watchedAt = time.Now().Add(-step.watchedAgo)
		assert.Equal(t, step.rests, c.step(t.Context()) == never)
		assert.Equal(t, step.good, c.progress.Good.Seq)
	}
}
