package ledger

import (
	"context"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// AppendAction is Append for an entry that Actions should list.
func (b *Batch) AppendAction(e audit.Entry) {
	b.Append(e)
	b.tx.Queue(`INSERT INTO actions (seq) VALUES (?)`, b.head.Seq)
}

const selectActions = selectEntries + ` JOIN actions ON actions.seq = a.seq`

// Actions lists the latest of what operators did, newest first, with the lapses of suspensions and the removals of
// apps. It leaves out the entry that each stopped delegation has.
func (s *Store) Actions(ctx context.Context, limit int) ([]audit.Entry, error) {
	return sqldb.Select(s.db.Read(ctx), scanEntry, selectActions+` ORDER BY actions.seq DESC LIMIT ?`, limit)
}

// ActionsOn lists who stopped a delegation and then, oldest first, up to limit corrections of its charge.
func (s *Store) ActionsOn(ctx context.Context, d *Delegation, limit int) ([]audit.Entry, error) {
	const about = ` a.event = ? AND a.delegation_id = ? AND a.originator = ? `
	id := string(d.Key.ID())
	charges, err := sqldb.Select(s.db.Read(ctx), scanEntry,
		selectActions+` WHERE actions.seq > ? AND`+about+`ORDER BY actions.seq LIMIT ?`,
		d.Seq, string(audit.EventCharge), id, d.Originator, limit)
	if err != nil || d.ErrorCode != protocol.CodeCancelled {
		return charges, err
	}
	// The entry of a stop has the time at which the delegation closed.
	first, err := s.firstAt(ctx, time.UnixMilli(d.ClosedAt))
	if err != nil {
		return nil, err
	}
	stops, err := sqldb.Select(s.db.Read(ctx), scanEntry,
		selectEntries+` WHERE a.seq BETWEEN ? AND ? AND`+about+`LIMIT 1`,
		first, first+searchStep, string(audit.EventStop), id, d.Originator)
	return append(stops, charges...), err
}

// Originators lists up to limit originators that have a root delegation with this id.
func (s *Store) Originators(ctx context.Context, root protocol.ID, limit int) ([]string, error) {
	where := &sqldb.Where{}
	whereKeyUnder(where, string(root))
	query := `SELECT DISTINCT a.originator FROM delegations a` + where.SQL() + `ORDER BY a.originator LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), sqldb.Column[string], query, where.Args(limit)...)
}

// AllowedBelow loads the ALLOWs of the sub-delegations of a root, and returns their keys. For a delegation that is
// not a root it returns none, since nothing is allowed below it.
func (b *Batch) AllowedBelow(d *Delegation) []Key {
	if d.Terms.ParentID != "" || b.err != nil {
		return nil
	}
	return b.loadBelow(d, protocol.Allow)
}

// Correct replaces the charge of a closed ALLOW for good.
func (b *Batch) Correct(d *Delegation, tokens int64) {
	b.ShutOutFirstRelease()
	b.Charge(d, audit.Corrected, tokens)
}
