package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// sweepSize is the most rows in one step of a sweep. It is small so that decisions do not wait long for the writer.
const sweepSize = 256

// Overdue lists some of the open delegations that had expired at now. If there are none, next is when the first one
// will expire, or the zero time if none is open.
func (s *Store) Overdue(ctx context.Context, now time.Time) (keys []Key, next time.Time, err error) {
	err = s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var key []byte
		var expiresAt int64
		if err := row.Scan(&key, &expiresAt); err != nil {
			return err
		}
		if expiresAt <= now.UnixMilli() {
			keys = append(keys, Key(key))
		} else if next.IsZero() {
			next = time.UnixMilli(expiresAt)
		}
		return nil
	}, `SELECT chain_key, expires_at FROM delegations WHERE expires_at > 0 ORDER BY expires_at LIMIT ?`, sweepSize)
	return keys, next, err
}

// Prune deletes the delegations that closed, and the windows that ended, before the cutoff. It reads first, so
// that it writes nothing when nothing is old.
func (s *Store) Prune(ctx context.Context, cutoff time.Time) error {
	if err := s.pruneDelegations(ctx, cutoff.UnixMilli()); err != nil {
		return err
	}
	for {
		ends, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[int64],
			`SELECT ends_at FROM windows WHERE ends_at < ? ORDER BY ends_at LIMIT ?`, cutoff.UnixMilli(), sweepSize)
		if err != nil || len(ends) == 0 {
			return err
		}
		if _, err := s.db.Exec(`DELETE FROM windows WHERE ends_at <= ?`, ends[len(ends)-1]); err != nil {
			return err
		}
	}
}

// pruneDelegations needs no index by age. Rows are numbered in order of arrival, so it reads from the first row until
// it reaches rows that were created after the cutoff.
func (s *Store) pruneDelegations(ctx context.Context, cutoff int64) error {
	var last int64
	for more := true; more; {
		after := last
		due := false
		more = false
		err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
			var createdAt, closedAt int64
			err := row.Scan(&last, &createdAt, &closedAt)
			more = createdAt < cutoff
			due = due || closedAt > 0 && closedAt < cutoff
			return err
		}, `SELECT seq, created_at, closed_at FROM delegations WHERE seq > ? ORDER BY seq LIMIT ?`, after, sweepSize)
		if err == nil && due {
			err = s.deleteClosed(after, last, cutoff)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteClosed deletes the delegations in a range that closed before the cutoff, and what was kept only for them.
func (s *Store) deleteClosed(after, last, cutoff int64) error {
	return s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(`DELETE FROM delegations WHERE seq > ? AND seq <= ? AND closed_at > 0 AND closed_at < ?`,
			after, last, cutoff)
		tx.Queue(`DELETE FROM facts WHERE seq > ? AND seq <= ?
			AND NOT EXISTS (SELECT 1 FROM delegations d WHERE d.seq = facts.seq)`, after, last)
		tx.Queue(`DELETE FROM approvals WHERE seq > ? AND seq <= ?
			AND NOT EXISTS (SELECT 1 FROM delegations d WHERE d.seq = approvals.seq)`, after, last)
		tx.Queue(pruneLabels, last)
		return nil
	})
}
