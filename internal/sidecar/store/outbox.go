package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// Outbox is the messages that one table owes, in lanes by recipient.
type Outbox struct {
	db    *sqldb.DB
	table string
}

// Lane is a lane that owes something, and when its first message is due.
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

// Lanes lists the lanes that owe something. It steps from one to the next, so a long lane costs no more than a short one.
func (o *Outbox) Lanes(ctx context.Context) ([]Lane, error) {
	var lanes []Lane
	for last := (Lane{}); ; lanes = append(lanes, last) {
		found, err := sqldb.Get(
			o.db.Read(ctx),
			[]any{&last.Name, moment{&last.Due}},
			`SELECT lane, send_at FROM `+o.table+` WHERE send_at IS NOT NULL AND lane > ? ORDER BY lane, send_at LIMIT 1`,
			last.Name,
		)
		if !found || err != nil {
			return lanes, err
		}
	}
}

// Count is the number of messages that a lane owes.
func (o *Outbox) Count(ctx context.Context, lane string) (n int, err error) {
	_, err = sqldb.Get(
		o.db.Read(ctx),
		[]any{&n},
		`SELECT COUNT(*) FROM `+o.table+` WHERE send_at IS NOT NULL AND lane = ?`,
		lane,
	)
	return n, err
}

// Claim takes up to limit of a lane's due messages, which fall due again at until unless they are dealt with.
func (o *Outbox) Claim(lane string, limit int, until time.Time) (items []Item, err error) {
	err = o.db.Tx(func(tx sqldb.Tx) (err error) {
		items, err = sqldb.Select(tx, scanItem, `UPDATE `+o.table+` SET send_at = ? WHERE seq IN (
				SELECT seq FROM `+o.table+` WHERE lane = ? AND send_at <= ? ORDER BY send_at LIMIT ?`+o.db.SkipLocked()+`)
			RETURNING ref, COALESCE(length(payload), 0)`, millis(until), lane, millis(Now()), limit)
		return err
	})
	return items, err
}

func (o *Outbox) release(tx sqldb.Tx) {
	now := millis(Now())
	tx.Queue(`UPDATE `+o.table+` SET send_at = ? WHERE send_at > ?`, now, now)
}
