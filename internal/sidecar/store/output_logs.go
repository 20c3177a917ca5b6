package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	// maxOutputChanges is the most changes to output that share a transaction.
	maxOutputChanges = 256
	// pieceRowSize is about what the row of a piece and its index entry need beside the text.
	pieceRowSize = 256
)

// Side tells the output of this app's tasks from that of its delegations.
type Side string

// The two sides.
const (
	SideTask       Side = "task"
	SideDelegation Side = "delegation"
)

// OutputHead says how far the output of one delegation has come.
type OutputHead struct {
	End protocol.Position
	// Size counts the bytes of all its text.
	Size int64
}

// OutputChange moves a head forward, and returns the pieces that it has added. It may be called more than once.
type OutputChange func(head *OutputHead) []protocol.Piece

// OutputLogs holds the output of one side for all replicas. It works only on PostgreSQL. Changes that arrive together
// share a transaction, and none waits for the disk. Package output describes the methods.
type OutputLogs struct {
	db      *sqldb.DB
	side    string
	limit   int64
	dropped func(bytes int64)
	updates *sqldb.GroupCommit[*outputUpdate]
}

type outputUpdate struct {
	ref    TaskRef
	change OutputChange
	head   OutputHead
	found  bool
}

// OutputLogs returns the shared logs of one side. Purge keeps them within limit bytes, and tells dropped how much text
// that has cost. The caller must close them.
func (s *Store) OutputLogs(side Side, limit int64, dropped func(bytes int64)) *OutputLogs {
	o := &OutputLogs{db: s.db, side: string(side), limit: limit, dropped: dropped}
	o.updates = sqldb.NewGroupCommit(maxOutputChanges, func(updates []*outputUpdate) error {
		return o.db.Tx(func(tx sqldb.Tx) error { return o.apply(tx, updates) })
	})
	return o
}

// Close commits the changes that are queued.
func (o *OutputLogs) Close() { o.updates.Close() }

// Create makes an empty log, unless there is one.
func (o *OutputLogs) Create(ref TaskRef) error {
	_, err := o.db.Exec(`INSERT INTO output_logs (side, ref) VALUES (?, ?) ON CONFLICT DO NOTHING`, o.side, string(ref))
	return err
}

// Update applies a change to a log, and reports whether there is such a log.
func (o *OutputLogs) Update(ref TaskRef, change OutputChange) (head OutputHead, found bool, err error) {
	update := &outputUpdate{ref: ref, change: change}
	err = o.updates.Do(context.Background(), update, 1)
	return update.head, update.found, err
}

func (o *OutputLogs) apply(tx sqldb.Tx, updates []*outputUpdate) error {
	const update = `UPDATE output_logs SET attempt = ?, part = ?, end_offset = ?, size = ?, stored = stored + ?
		WHERE side = ? AND ref = ?`
	heads, err := o.lockHeads(tx, updates)
	if err != nil {
		return err
	}
	for _, u := range updates {
		before, found := heads[u.ref]
		u.head, u.found = before, found
		if !found {
			continue
		}
		stored := 0
		for _, piece := range u.change(&u.head) {
			stored += len(piece.Text) + pieceRowSize
			tx.Queue(`INSERT INTO output_pieces (side, ref, attempt, part, end_offset, text) VALUES (?, ?, ?, ?, ?, ?)`,
				o.side, string(u.ref), piece.Attempt, piece.Part, piece.End().Offset, []byte(piece.Text))
		}
		if u.head != before {
			heads[u.ref] = u.head
			end := u.head.End
			tx.Queue(update, end.Attempt, end.Part, end.Offset, u.head.Size, stored, o.side, string(u.ref))
		}
	}
	return nil
}

// lockHeads locks in the order of the refs, so that two replicas cannot deadlock.
func (o *OutputLogs) lockHeads(tx sqldb.Tx, updates []*outputUpdate) (map[TaskRef]OutputHead, error) {
	refs := make([]string, len(updates))
	for i, u := range updates {
		refs[i] = string(u.ref)
	}
	heads := map[TaskRef]OutputHead{}
	return heads, tx.Query(func(row sqldb.Row) error {
		var ref string
		var head OutputHead
		err := row.Scan(&ref, &head.End.Attempt, &head.End.Part, &head.End.Offset, &head.Size)
		heads[TaskRef(ref)] = head
		return err
	}, `SELECT ref, attempt, part, end_offset, size FROM output_logs
		WHERE side = ? AND ref = ANY(?) ORDER BY ref FOR UPDATE`, o.side, refs)
}

// Read returns the first pieces that end after a position, and the end of the log.
func (o *OutputLogs) Read(
	ctx context.Context, ref TaskRef, after protocol.Position, maxPieces, maxBytes int,
) (pieces []protocol.Piece, end protocol.Position, err error) {
	const query = `SELECT l.attempt, l.part, l.end_offset,
			COALESCE(p.attempt, 0), COALESCE(p.part, 0), COALESCE(p.end_offset, 0), p.text
		FROM output_logs l LEFT JOIN LATERAL (
			SELECT attempt, part, end_offset, text,
				SUM(length(text)) OVER (ORDER BY attempt, part, end_offset) - length(text) AS earlier
			FROM output_pieces WHERE side = l.side AND ref = l.ref AND (attempt, part, end_offset) > (?, ?, ?)
			ORDER BY attempt, part, end_offset LIMIT ?
		) p ON p.earlier < ?
		WHERE l.side = ? AND l.ref = ? ORDER BY p.attempt, p.part, p.end_offset`
	err = o.db.Read(ctx).Query(func(row sqldb.Row) error {
		var at protocol.Position
		var text []byte
		err := row.Scan(&end.Attempt, &end.Part, &end.Offset, &at.Attempt, &at.Part, &at.Offset, &text)
		if len(text) > 0 {
			pieces = append(pieces, protocol.Piece{Position: at.Plus(-len(text)), Text: string(text)})
		}
		return err
	}, query, after.Attempt, after.Part, after.Offset, maxPieces, maxBytes, o.side, string(ref))
	return pieces, end, err
}

// Unexpiring lists the logs that have no time of expiry yet.
func (o *OutputLogs) Unexpiring(ctx context.Context) ([]TaskRef, error) {
	const query = `SELECT ref FROM output_logs WHERE side = ? AND expires_at IS NULL`
	return sqldb.Select(o.db.Read(ctx), sqldb.Column[TaskRef], query, o.side)
}

// Expire sets when a log may be deleted.
func (o *OutputLogs) Expire(ref TaskRef, at time.Time) error {
	_, err := o.db.Exec(`UPDATE output_logs SET expires_at = ? WHERE side = ? AND ref = ?`,
		millis(at), o.side, string(ref))
	return err
}

// Purge deletes the logs that have expired, and then drops text until the rest is within the limit. It uses
// transactions of its own, so that it delays no other write.
func (o *OutputLogs) Purge(now time.Time) error {
	const query = `WITH expired AS (DELETE FROM output_logs WHERE side = ? AND expires_at <= ? RETURNING side, ref)
		DELETE FROM output_pieces p USING expired e WHERE p.side = e.side AND p.ref = e.ref`
	err := o.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(query, o.side, millis(now))
		return nil
	})
	if err != nil {
		return err
	}
	return o.dropExcess()
}

// dropExcess empties the logs that ended longest ago, and then the largest open ones. It locks their heads last, and
// in the order of lockHeads, so that writers do not wait while the pieces are deleted.
func (o *OutputLogs) dropExcess() error {
	const query = `WITH totals AS (
			SELECT side, ref, SUM(stored) OVER (ORDER BY expires_at DESC NULLS FIRST, stored, ref) AS total
			FROM output_logs WHERE side = ? AND stored > 0
		), dropped AS (
			DELETE FROM output_pieces p USING totals t WHERE t.total > ? AND p.side = t.side AND p.ref = t.ref
			RETURNING p.ref, length(p.text) AS size
		)
		SELECT ref, COUNT(*), SUM(size) FROM dropped GROUP BY ref ORDER BY ref`
	type emptied struct {
		ref           string
		pieces, bytes int64
	}
	scan := func(row sqldb.Row) (log emptied, err error) {
		err = row.Scan(&log.ref, &log.pieces, &log.bytes)
		return log, err
	}
	var logs []emptied
	err := o.db.Tx(func(tx sqldb.Tx) (err error) {
		logs, err = sqldb.Select(tx, scan, query, o.side, o.limit)
		for _, log := range logs {
			tx.Queue(`UPDATE output_logs SET stored = stored - ? WHERE side = ? AND ref = ?`,
				log.bytes+log.pieces*pieceRowSize, o.side, log.ref)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, log := range logs {
		o.dropped(log.bytes)
	}
	return nil
}
