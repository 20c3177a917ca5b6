package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// sweepSize is how many rows one step of a sweep takes, so that decisions never wait long for the writer.
const sweepSize = 256

// Overdue lists some of the open ALLOWs whose time was up at now. If there are
// none, next is when the first will be, or the zero time if none is open.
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

// Prune deletes the delegations that closed, and the windows that ended, before the
// cutoff. It reads before it writes, so that it writes nothing when nothing is old.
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

// pruneDelegations needs no index by age: rows are numbered in order of arrival, so it walks from the first until they are too young.
func (s *Store) pruneDelegations(ctx context.Context, cutoff int64) error {
	for last, more := int64(0), true; more; {
		after, due := last, false
		more = false
		err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
			var createdAt, closedAt int64
			err := row.Scan(&last, &createdAt, &closedAt)
			more, due = createdAt < cutoff, due || closedAt > 0 && closedAt < cutoff
			return err
		}, `SELECT seq, created_at, closed_at FROM delegations WHERE seq > ? ORDER BY seq LIMIT ?`, after, sweepSize)
		if err == nil && due {
			_, err = s.db.Exec(
				`DELETE FROM delegations WHERE seq > ? AND seq <= ? AND closed_at > 0 AND closed_at < ?`,
				after,
				last,
				cutoff,
			)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
