package store

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// purgeBatch keeps each deletion short, since other writes wait for it.
const purgeBatch = 200

// Abandoned is a message that was still owed when retention removed its row.
type Abandoned struct {
	Kind protocol.MessageType
	ID   protocol.ID
}

// Purge deletes the rows that ended before cutoff, and tells abandoned of each message that they still owed.
func (s *Store) Purge(ctx context.Context, cutoff time.Time, abandoned func(Abandoned)) error {
	err := s.purge(ctx, "delegations", `record_owed IS NOT NULL`, protocol.TypeCancel, cutoff, abandoned)
	if err != nil {
		return err
	}
	return s.purge(ctx, "tasks", `FALSE`, protocol.TypeDelegateResult, cutoff, abandoned)
}

// purge walks the table from its oldest row, and stops at the first batch that starts after the cutoff. So it needs no index.
func (s *Store) purge(
	ctx context.Context,
	table, owesRecord string,
	sends protocol.MessageType,
	cutoff time.Time,
	abandoned func(Abandoned),
) error {
	for after := int64(0); ; {
		var last int64
		var oldest time.Time
		_, err := sqldb.Get(
			s.db.Read(ctx),
			[]any{&last, moment{&oldest}},
			`SELECT COALESCE(MAX(seq), 0), MIN(created_at)
			FROM (SELECT seq, created_at FROM `+table+` WHERE seq > ? ORDER BY seq LIMIT ?) AS batch`,
			after,
			purgeBatch,
		)
		if err != nil || last == 0 || oldest.After(cutoff) {
			return err
		}
		var lost []Abandoned
		err = s.db.Tx(func(tx sqldb.Tx) error {
			lost = nil
			return tx.Query(func(row sqldb.Row) error {
				var ref string
				var message, record bool
				err := row.Scan(&ref, &message, &record)
				if message {
					lost = append(lost, Abandoned{sends, TaskRef(ref).ID()})
				}
				if record {
					lost = append(lost, Abandoned{protocol.TypeRecord, TaskRef(ref).ID()})
				}
				return err
			}, `DELETE FROM `+table+` WHERE seq > ? AND seq <= ? AND ended_at < ? AND (send_at IS NULL OR deadline < ?)
				RETURNING ref, send_at IS NOT NULL, `+owesRecord,
				// While the peer has not heard of the end, it may resend its DELEGATE, which must find the row.
				after, last, millis(cutoff), millis(Now()))
		})
		if err != nil {
			return err
		}
		for _, message := range lost {
			abandoned(message)
		}
		after = last
	}
}
