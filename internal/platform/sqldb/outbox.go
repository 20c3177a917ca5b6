package sqldb

import (
	"context"
	"time"
)

// Outbox is the rows of one table that have a message to send. They are grouped in lanes, one for each recipient.
// The table has the columns seq, ref, lane, send_at and payload, and an index on lane and send_at.
type Outbox struct {
	// Size is the SQL for the bytes that a try at a row's message loads. It may be changed before the first Claim.
	Size string

	db    *DB
	table string
	// dueAt is the column that says when a row's message is due, and owed is the condition for a row that has one.
	dueAt, owed string
}

// Outbox returns the outbox of a table.
func (db *DB) Outbox(table string) *Outbox {
	return db.OutboxBy(table, "send_at", "send_at IS NOT NULL")
}

// OutboxBy returns a further outbox of a table. It holds the rows for which the SQL condition owed is true, and uses
// the column dueAt in place of send_at.
func (db *DB) OutboxBy(table, dueAt, owed string) *Outbox {
	return &Outbox{Size: `length(payload)`, db: db, table: table, dueAt: dueAt, owed: owed}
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

// ScanItem scans a ref and a size, for Select.
func ScanItem(row Row) (item Item, err error) {
	err = row.Scan(&item.Ref, &item.Size)
	return item, err
}

// Now returns the time by the database's clock, which due times follow.
func (o *Outbox) Now() time.Time { return o.db.Time() }

// Lanes lists the lanes that have messages to send. It reads one row of each, so a long lane costs no more than a
// short one.
func (o *Outbox) Lanes(ctx context.Context) ([]Lane, error) {
	query := `SELECT lane, ` + o.dueAt + ` FROM ` + o.table + ` WHERE ` + o.owed + ` AND lane > ?
		ORDER BY lane, ` + o.dueAt + ` LIMIT 1`
	var lanes []Lane
	var name string
	var due int64
	for {
		found, err := Get(o.db.Read(ctx), []any{&name, &due}, query, name)
		if !found || err != nil {
			return lanes, err
		}
		lanes = append(lanes, Lane{Name: name, Due: time.UnixMilli(due).UTC()})
	}
}

// Count returns the number of messages in a lane.
func (o *Outbox) Count(ctx context.Context, lane string) (n int, err error) {
	query := `SELECT COUNT(*) FROM ` + o.table + ` WHERE ` + o.owed + ` AND lane = ?`
	_, err = Get(o.db.Read(ctx), []any{&n}, query, lane)
	return n, err
}

// Claim takes up to limit of a lane's due messages. They are due again at until, unless the caller stores another
// outcome before then.
func (o *Outbox) Claim(lane string, limit int, until time.Time) (items []Item, err error) {
	query := `UPDATE ` + o.table + ` SET ` + o.dueAt + ` = ? WHERE seq IN (
			SELECT seq FROM ` + o.table + ` WHERE ` + o.owed + ` AND lane = ? AND ` + o.dueAt + ` <= ?
			ORDER BY ` + o.dueAt + ` LIMIT ?` + o.db.SkipLocked() + `)
		RETURNING ref, COALESCE(` + o.Size + `, 0)`
	err = o.db.Tx(func(tx Tx) (err error) {
		items, err = Select(tx, ScanItem, query, until.UnixMilli(), lane, o.Now().UnixMilli(), limit)
		return err
	})
	return items, err
}
