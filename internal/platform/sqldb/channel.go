package sqldb

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"imdp/internal/platform/async"
)

const (
	// maxNotice is below PostgreSQL's limit of 8000 bytes, with room for one more key.
	maxNotice = 7000
	// noticeInterval is the pause after a notice, so that under load one notice carries many keys.
	noticeInterval = 5 * time.Millisecond
	reconnectDelay = 250 * time.Millisecond
)

// Channel tells the other replicas of a store that something changed. A notice may be lost, so listeners must also
// poll. On SQLite there are no other replicas, and it does nothing.
type Channel struct {
	db   *DB
	name string
	// self lets a replica skip its own notices.
	self string
	keys chan string
}

// Channel opens the channel of the given name, and calls heard with each key that another replica sends.
func (db *DB) Channel(name string, heard func(key string)) *Channel {
	c := &Channel{db: db, name: "imdp_" + name, self: rand.Text()}
	if db.Shared() {
		c.keys = make(chan string, 4096)
		db.group.Go(c.send)
		db.group.Loop(nil, func(ctx context.Context) time.Duration {
			err := c.listen(ctx, heard)
			if ctx.Err() == nil {
				db.log.Debug().Err(err).Msg("lost the connection that listens for other replicas")
			}
			return reconnectDelay
		})
	}
	return c
}

// Notify sends a key, which must be one line of under 900 bytes. It never blocks.
func (c *Channel) Notify(key string) {
	select {
	case c.keys <- key:
	default:
	}
}

func (c *Channel) send(ctx context.Context) {
	for {
		var notice strings.Builder
		select {
		case <-ctx.Done():
			return
		case key := <-c.keys:
			notice.WriteString(c.self + "\n" + key)
		}
		for len(c.keys) > 0 && notice.Len() < maxNotice {
			notice.WriteString("\n" + <-c.keys)
		}
		// Listeners also poll, so a notice need not wait for the disk and an error can be ignored.
		_ = c.db.Read(ctx).Query(func(Row) error { return nil },
			`SELECT set_config('synchronous_commit', 'off', true), pg_notify(?, ?)`, c.name, notice.String())
		if notice.Len() < maxNotice {
			async.Sleep(ctx, noticeInterval)
		}
	}
}

// listen receives notices on a new connection until that fails, or until the store's check finds the server lost.
func (c *Channel) listen(ctx context.Context, heard func(string)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(c.db.postgres.calls.Load().ctx, cancel)
	defer stop()
	conn, err := pgx.ConnectConfig(ctx, c.db.postgres.pool.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{c.name}.Sanitize()); err != nil {
		return err
	}
	for {
		notice, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if sender, keys, _ := strings.Cut(notice.Payload, "\n"); sender != c.self {
			for key := range strings.SplitSeq(keys, "\n") {
				heard(key)
			}
		}
	}
}
