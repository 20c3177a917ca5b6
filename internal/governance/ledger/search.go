package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
)

const (
	// searchStep is the most entry numbers that one query of a search covers.
	searchStep = 10_000
	// clockSlack is how far the log's times may be out of order, as when replicas' clocks differ.
	clockSlack = 5 * time.Second
)

// Search asks for the newest rows that match. An index for each filter would slow every
// decision, so a search walks back through the rows, and stops early rather than be slow.
type Search struct {
	Filter
	// Before, unless zero, leaves out the rows from that seq on.
	Before int64
	Limit  int
	// Patience is how long to go on for. One step is always taken.
	Patience time.Duration
}

// Found is a page of a search, newest first.
type Found[T any] struct {
	Rows []T
	// Next is the Before of the next page, and zero when nothing older matches.
	Next int64
	// StoppedAt is zero unless patience ran out, and then the time that the search had got back to.
	StoppedAt time.Time
}

// span is a range of seq, with both its ends.
type span struct{ first, last int64 }

var everything = []span{{1, math.MaxInt64}}

// walk is a search of one table.
type walk[T any] struct {
	Search
	began time.Time
	// narrow, unless nil, returns spans that hold every match, in falling order of their last seq. They
	// may overlap. It is asked only after the first step, which is all that a common filter needs.
	narrow func() ([]span, error)
	// newest is a query for the highest seq up to its parameter, by which gaps are jumped.
	newest string
	// read returns up to limit matches within a span, newest first.
	read func(within span, limit int) ([]T, error)
	seq  func(T) int64
}

func (w walk[T]) run(ctx context.Context, s *Store) (found Found[T], err error) {
	before := cmp.Or(w.Before, math.MaxInt64)
	if !w.Until.IsZero() {
		later, err := s.firstAt(ctx, w.Until.Add(clockSlack))
		if err != nil {
			return found, err
		}
		before = min(before, later)
	}
	for spans, steps := everything, 0; len(spans) > 0; {
		within, last := spans[0], int64(0)
		if _, err := sqldb.Get(s.db.Read(ctx), []any{&last}, w.newest, min(before-1, within.last)); err != nil {
			return found, err
		} else if last < within.first {
			spans = spans[1:]
			continue
		}
		if steps > 0 && time.Since(w.began) >= w.Patience {
			found.Next = last + 1
			found.StoppedAt, err = s.timeOf(ctx, last)
			return found, err
		}
		before = max(last-searchStep+1, within.first)
		rows, err := w.read(span{before, last}, w.Limit+1-len(found.Rows))
		if err != nil {
			return found, err
		}
		if found.Rows = append(found.Rows, rows...); len(found.Rows) > w.Limit {
			return w.page(found.Rows), nil
		}
		if steps++; steps == 1 && w.narrow != nil {
			if spans, err = w.narrow(); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

// page cuts rows to the limit. A row beyond it proves that there is a next page.
func (w walk[T]) page(rows []T) Found[T] {
	if len(rows) <= w.Limit {
		return Found[T]{Rows: rows}
	}
	return Found[T]{Rows: rows[:w.Limit], Next: w.seq(rows[w.Limit-1])}
}

// newestFirst reads the rows that meet c and whose seq, which is the given expression, is within a span.
func newestFirst[T any](
	q sqldb.Querier,
	scan func(sqldb.Row) (T, error),
	query string,
	c *conditions,
	seq string,
) func(span, int) ([]T, error) {
	query += c.clause + ` AND ` + seq + ` BETWEEN ? AND ? ORDER BY ` + seq + ` DESC LIMIT ?`
	return func(within span, limit int) ([]T, error) {
		return sqldb.Select(q, scan, query, slices.Concat(c.args, []any{within.first, within.last, limit})...)
	}
}

func (s *Store) timeOf(ctx context.Context, seq int64) (time.Time, error) {
	var at int64
	_, err := sqldb.Get(s.db.Read(ctx), []any{&at}, `SELECT at FROM audit WHERE seq >= ? ORDER BY seq LIMIT 1`, seq)
	return time.UnixMilli(at), err
}

// firstAt bisects the log for its first entry from t on. If there is none, it is the one to come.
func (s *Store) firstAt(ctx context.Context, t time.Time) (int64, error) {
	head, err := s.Head(ctx)
	low, high := int64(1), head.Seq+1
	for low < high && err == nil {
		middle := low + (high-low)/2
		var at time.Time
		if at, err = s.timeOf(ctx, middle); at.Before(t) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, err
}
