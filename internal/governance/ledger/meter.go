package ledger

import (
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Meter is the newest report of a delegation's model calls. A newer report replaces it, and never changes it, so two
// States can be compared.
type Meter struct {
	Models protocol.Metered `json:"m"`
	// Final says that the task had ended, and had no call in flight.
	Final bool `json:"f,omitzero"`
	// At is when the report arrived, in Unix milliseconds.
	At int64 `json:"t"`
}

// Usage returns what was metered. It is empty if m is nil.
func (m *Meter) Usage() protocol.Metered {
	if m == nil {
		return nil
	}
	return m.Models
}

// meterChanged reports whether a stored row has had a report in this batch.
func (row loadedRow) meterChanged() bool {
	return row.stored != nil && row.stored.Meter != row.current.Meter
}

// writeMeter follows the statement that inserts or updates the row.
func (row loadedRow) writeMeter(tx sqldb.Tx) {
	if d := row.current; d.Meter != nil && (row.stored == nil || row.meterChanged()) {
		tx.Queue(`UPDATE delegations SET meter = ? WHERE seq = ?`, protocol.Marshal(d.Meter), d.Seq)
	}
}
