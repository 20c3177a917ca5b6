package ledger

import (
	"cmp"
	"context"
	"math"
	"time"

	"imdp/internal/platform/sqldb"
)

const (
	// searchStep is the widest range of seq that one query of a search covers.
	searchStep = 10_000
	// clockSlack is how far the log's times may be out of order, for example after the clock was set back.
	clockSlack = 5 * time.Second
)

// Search asks for the newest rows that match. An index for each filter would slow down every decision, so a search
// reads backwards through the rows, and stops early when it reaches its time limit.
type Search struct {
	Filter
	// Before, unless zero, leaves out the rows whose seq is that or higher.
	Before int64
	Limit  int
	// TimeLimit is how long the search may run. It always makes at least one query.
	TimeLimit time.Duration
}

// Found is a page of a search, newest first.
type Found[T any] struct {
	Rows []T
	// Next is the Before of the next page. It is zero when nothing older matches.
	Next int64
	// StoppedAt is the time of the row at which the search reached its time limit, or zero if it did not.
	StoppedAt time.Time
}

// span is a range of seq. Both ends are inclusive.
type span struct{ first, last int64 }

var everything = []span{{1, math.MaxInt64}}

// searcher runs a Search on one table.
type searcher[T any] struct {
	Search
	// narrow, unless nil, returns spans that contain every match, in descending order of their last seq. They may
	// overlap. It is called only after the first query, because that query fills the page for a common filter.
	narrow func() ([]span, error)
	// newest is a query for the highest seq up to its parameter. It is used to skip gaps.
	newest string
	// read returns up to limit matches within a span, newest first.
	read func(within span, limit int) ([]T, error)
	seq  func(T) int64
}

func (w searcher[T]) run(ctx context.Context, s *Store) (found Found[T], err error) {
	began := time.Now()
	before := cmp.Or(w.Before, math.MaxInt64)
	if !w.Until.IsZero() {
		later, err := s.firstAt(ctx, w.Until.Add(clockSlack))
		if err != nil {
			return found, err
		}
		before = min(before, later)
	}
	spans := everything
	for steps := 0; len(spans) > 0; {
		var last int64
		if _, err := sqldb.Get(s.db.Read(ctx), []any{&last}, w.newest, min(before-1, spans[0].last)); err != nil {
			return found, err
		}
		if last < spans[0].first {
			spans = spans[1:]
			continue
		}
		if steps > 0 && time.Since(began) >= w.TimeLimit {
			found.Next = last + 1
			found.StoppedAt, err = s.timeOf(ctx, last)
			return found, err
		}
		before = max(last-searchStep+1, spans[0].first)
		rows, err := w.read(span{before, last}, w.Limit+1-len(found.Rows))
		if err != nil {
			return found, err
		}
		found.Rows = append(found.Rows, rows...)
		if len(found.Rows) > w.Limit {
			break
		}
		steps++
		if steps == 1 && w.narrow != nil {
			if spans, err = w.narrow(); err != nil {
				return found, err
			}
		}
	}
	return w.page(found.Rows), nil
}

// page cuts rows to the limit. If there were more, there is a next page.
func (w searcher[T]) page(rows []T) Found[T] {
	if len(rows) <= w.Limit {
		return Found[T]{Rows: rows}
	}
	return Found[T]{Rows: rows[:w.Limit], Next: w.seq(rows[w.Limit-1])}
}

// newestFirst returns a searcher's read function for a query. Seq is the SQL expression for a row's seq.
// The condition on the span is added to where.
func newestFirst[T any](
	q sqldb.Querier, scan func(sqldb.Row) (T, error), query string, where *sqldb.Where, seq string,
) func(span, int) ([]T, error) {
	where.And(seq + " BETWEEN ? AND ?")
	query += where.SQL() + `ORDER BY ` + seq + ` DESC LIMIT ?`
	return func(within span, limit int) ([]T, error) {
		return sqldb.Select(q, scan, query, where.Args(within.first, within.last, limit)...)
	}
}

func (s *Store) timeOf(ctx context.Context, seq int64) (time.Time, error) {
	var at int64
	_, err := sqldb.Get(s.db.Read(ctx), []any{&at}, `SELECT at FROM audit WHERE seq >= ? ORDER BY seq LIMIT 1`, seq)
	return time.UnixMilli(at), err
}

// firstAt finds by binary search the first audit entry at or after t. If there is none, it returns the number that
// the next entry will get.
func (s *Store) firstAt(ctx context.Context, t time.Time) (int64, error) {
	head, err := s.Head(ctx)
	low, high := int64(1), head.Seq+1
	for low < high && err == nil {
		middle := low + (high-low)/2
		var at time.Time
		at, err = s.timeOf(ctx, middle)
		if at.Before(t) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, err
}
