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
	// maxNotice is under PostgreSQL's limit of 8000 bytes, with room for one more key.
	maxNotice = 7000
	// noticePace lets keys gather under load.
	noticePace = 5 * time.Millisecond
)

// Channel tells the other replicas of a store that something changed. It is a hint, and may
// be lost, so those who listen also poll. On SQLite there is nobody to tell.
type Channel struct {
	db   *DB
	name string
	// self lets a replica skip its own notices.
	self string
	keys chan string
}

// Channel opens the channel of the given name. Heard gets the keys that other replicas send.
func (db *DB) Channel(name string, heard func(key string)) *Channel {
	c := &Channel{db: db, name: "imdp_" + name, self: rand.Text()}
	if db.Shared() {
		c.keys = make(chan string, 4096)
		db.group.Go(c.send)
		db.group.Loop(nil, func(ctx context.Context) time.Duration {
			if err := c.listen(ctx, heard); ctx.Err() == nil {
				db.log.Debug().Err(err).Msg("lost the connection that listens for other replicas")
			}
			return 250 * time.Millisecond
		})
	}
	return c
}

// Notify sends a key of one line and under 900 bytes. It never blocks.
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
		// A hint need not wait for the disk. If it is lost, the listeners' polls make up for it.
		_ = c.db.Read(ctx).Query(func(Row) error { return nil },
			`SELECT set_config('synchronous_commit', 'off', true), pg_notify(?, ?)`, c.name, notice.String())
		if notice.Len() < maxNotice {
			async.Sleep(ctx, noticePace)
		}
	}
}

func (c *Channel) listen(ctx context.Context, heard func(string)) error {
	conn, err := pgx.ConnectConfig(ctx, c.db.postgres.pool.Config().ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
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
