package sqldb

import (
	"context"
	"database/sql"
	"sync"
)

// largeCommit is the size of payloads from which a commit is likely to fill the write-ahead log.
const largeCommit = 2 << 20

// checkpoints runs the checkpoint after a large commit in the background. When the log is full, SQLite would otherwise
// copy it into the database before COMMIT returns, and writers would wait although their payload is already durable.
type checkpoints struct {
	// conn is the writer's connection.
	conn    *sql.Conn
	running sync.WaitGroup
}

// postpone turns SQLite's own checkpoints off. The function that it returns makes one in the background, and turns
// them on again. A checkpoint that fails loses nothing, and a later commit repeats it.
func (c *checkpoints) postpone() (start func()) {
	ctx := context.Background()
	_, _ = c.conn.ExecContext(ctx, "PRAGMA wal_autocheckpoint = 0")
	return func() {
		c.running.Go(func() {
			_, _ = c.conn.ExecContext(ctx, "PRAGMA wal_autocheckpoint = 1000")
			_, _ = c.conn.ExecContext(ctx, "PRAGMA wal_checkpoint(PASSIVE)")
		})
	}
}

// wait returns once the connection is free.
func (c *checkpoints) wait() { c.running.Wait() }
