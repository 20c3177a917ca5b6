package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// RecordKind says which RECORD governance has yet to get for a delegation. Each kind is a queue of its own.
type RecordKind int

// The values are stored, so they must not change.
const (
	// RecordEnd reports the end of a delegation that governance allowed, or for which it opened an approval.
	RecordEnd RecordKind = 1
	// RecordLateTokens reports tokens that came after the end.
	RecordLateTokens RecordKind = 2
	// RecordUnallowed reports the end of a delegation that is not known to have been allowed. Governance limits the
	// rate of these, so the other kinds must not wait behind them.
	RecordUnallowed RecordKind = 3
)

// Unrecorded lists up to limit delegations that owe a RECORD of the given kind, oldest first. Their errors have only
// their codes. Delegations that another replica has just ended are left to that replica.
func (s *Store) Unrecorded(ctx context.Context, kind RecordKind, limit int) ([]*Delegation, error) {
	epoch, _ := s.Epoch()
	scan := func(row sqldb.Row) (*Delegation, error) {
		d, err := scanBrief(row)
		if d.Error != nil {
			d.Error = &protocol.Error{Code: d.Error.Code}
		}
		return d, err
	}
	query := selectBrief + `WHERE record_owed = ? AND (recorder = ? OR ended_at <= ?) ORDER BY seq LIMIT ?`
	return sqldb.Select(s.db.Read(ctx), scan, query, int(kind), epoch, millis(s.takeOverBefore()), limit)
}

// takeOverBefore returns a cutoff. Any replica sends a message to governance that was owed by then, and a newer one is
// left to the replica that stored it.
func (s *Store) takeOverBefore() time.Time {
	if s.Shared() {
		return s.Now().Add(-s.replica.term)
	}
	return s.Now()
}

// HoldsReservations reports whether a delegation that had ended by the given time, and that governance may have
// allowed, still owes a RECORD.
func (s *Store) HoldsReservations(ctx context.Context, endedBy time.Time) (bool, error) {
	const query = `SELECT 1 FROM delegations WHERE record_owed IS NOT NULL AND ended_at <= ?
		AND (record_owed <> ? OR status <> 'REJECTED') LIMIT 1`
	return sqldb.Get(s.db.Read(ctx), []any{new(int)}, query, millis(endedBy), int(RecordUnallowed))
}

// Recorded notes that the RECORDs of these delegations need not be sent again. If late tokens have arrived for one
// since it was read, it still owes the RECORD for those.
func (s *Store) Recorded(recorded []*Delegation) error {
	const query = `UPDATE delegations SET record_owed = NULLIF(record_owed, ?) WHERE ref = ?`
	return s.db.Tx(func(tx sqldb.Tx) error {
		for _, d := range recorded {
			tx.Queue(query, int(d.RecordOwed), string(d.ID))
		}
		return nil
	})
}
