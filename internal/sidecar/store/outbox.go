package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// Outbox is the rows of one table that have a message to send. They are grouped in lanes, one for each recipient.
type Outbox struct {
	db    *sqldb.DB
	table string
}

// Lane is a lane that has messages to send, with the time at which the first is due.
type Lane struct {
	Name string
	Due  time.Time
}

// Item names a row, and gives the size of its payload.
type Item struct {
	Ref  string
	Size int64
}

func scanItem(row sqldb.Row) (item Item, err error) {
	err = row.Scan(&item.Ref, &item.Size)
	return item, err
}

// Now returns the time by the database's clock, which due times follow.
func (o *Outbox) Now() time.Time { return o.db.Time() }

// Lanes lists the lanes that have messages to send. It reads one row of each, so a long lane costs no more than a
// short one.
func (o *Outbox) Lanes(ctx context.Context) ([]Lane, error) {
	query := `SELECT lane, send_at FROM ` + o.table + ` WHERE send_at IS NOT NULL AND lane > ?
		ORDER BY lane, send_at LIMIT 1`
	var lanes []Lane
	var lane Lane
	for {
		found, err := sqldb.Get(o.db.Read(ctx), []any{&lane.Name, moment{&lane.Due}}, query, lane.Name)
		if !found || err != nil {
			return lanes, err
		}
		lanes = append(lanes, lane)
	}
}

// Count returns the number of messages in a lane.
func (o *Outbox) Count(ctx context.Context, lane string) (n int, err error) {
	query := `SELECT COUNT(*) FROM ` + o.table + ` WHERE send_at IS NOT NULL AND lane = ?`
	_, err = sqldb.Get(o.db.Read(ctx), []any{&n}, query, lane)
	return n, err
}

// Claim takes up to limit of a lane's due messages. They are due again at until, unless the caller stores another
// outcome before then.
func (o *Outbox) Claim(lane string, limit int, until time.Time) (items []Item, err error) {
	query := `UPDATE ` + o.table + ` SET send_at = ? WHERE seq IN (
			SELECT seq FROM ` + o.table + ` WHERE lane = ? AND send_at <= ?
			ORDER BY send_at LIMIT ?` + o.db.SkipLocked() + `)
		RETURNING ref, COALESCE(length(payload), 0)`
	err = o.db.Tx(func(tx sqldb.Tx) (err error) {
		items, err = sqldb.Select(tx, scanItem, query, millis(until), lane, millis(o.Now()), limit)
		return err
	})
	return items, err
}
