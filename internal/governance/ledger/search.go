package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/sqldb"
)

const (
	// searchStep is the widest range of seq that one query covers where the index does not help.
	searchStep = 10_000
	// blocksPerQuery is how many blocks of the index are read at once.
	blocksPerQuery = 64
	// clockSlack is how far the log's times may be out of order, for example after the clock was set back.
	clockSlack = 5 * time.Second
)

// Search asks for the newest rows that match.
type Search struct {
	Filter
	// Before, unless zero, leaves out the rows whose seq is that or higher.
	Before int64
	Limit  int
}

// Found is a page of rows.
type Found[T any] struct {
	Rows []T
	// Next is the seq of the last row, from which the next page continues. It is zero on the last page.
	Next int64
}

// pageOf cuts rows to the limit. If there were more, there is a next page.
func pageOf[T any](rows []T, limit int, seq func(T) int64) Found[T] {
	if len(rows) <= limit {
		return Found[T]{Rows: rows}
	}
	return Found[T]{Rows: rows[:limit], Next: seq(rows[limit-1])}
}

// span is a range of seq. Both ends are inclusive.
type span struct{ first, last int64 }

func (s span) within(other span) span {
	return span{max(s.first, other.first), min(s.last, other.last)}
}

func (s span) isEmpty() bool { return s.first > s.last }

// direction is the order of a search's rows, as SQL.
type direction string

const (
	oldestFirst direction = " ASC"
	newestFirst direction = " DESC"
)

// arrange puts spans that are in rising order into this order.
func (d direction) arrange(spans []span) []span {
	if d == newestFirst {
		slices.Reverse(spans)
	}
	return spans
}

// lookup describes the audit entries that a search is after.
type lookup struct {
	Filter
	// terms are those beside the filter's.
	terms terms
	seqs  span
	order direction
}

// search returns up to limit rows of a table that has the alias a, and whose seq is that of an audit entry. The index
// only says where to read, so where must have all the conditions.
func search[T any](
	ctx context.Context,
	s *Store,
	l lookup,
	limit int,
	scan func(sqldb.Row) (T, error),
	query string,
	where *sqldb.Where,
) (rows []T, _ error) {
	where.And("a.seq BETWEEN ? AND ?")
	query += where.SQL() + `ORDER BY a.seq` + string(l.order) + ` LIMIT ?`
	err := s.eachSpan(ctx, l, func(within span) (more bool, _ error) {
		args := where.Args(within.first, within.last, limit-len(rows))
		found, err := sqldb.Select(s.db.Read(ctx), scan, query, args...)
		rows = append(rows, found...)
		return len(rows) < limit, err
	})
	return rows, err
}

// eachSpan calls read with ranges that together hold all the entries of a lookup, in its order, until read has enough.
func (s *Store) eachSpan(ctx context.Context, l lookup, read func(span) (more bool, err error)) error {
	wanted, possible, err := s.termsOf(ctx, l)
	if err != nil || !possible {
		return err
	}
	if len(wanted) == 0 && l.Since.IsZero() && l.Until.IsZero() {
		_, err := read(l.seqs)
		return err
	}
	blocks, err := s.indexedBlocks(ctx)
	if err != nil {
		return err
	}
	head, err := s.Head(ctx)
	if err != nil {
		return err
	}
	if head.Seq/blockSize > blocks {
		// A replica of an older version may have filled a block.
		s.blockFilled.Raise()
	}
	unindexed := blocks * blockSize
	parts := slices.Concat(l.seqs.within(span{0, unindexed - 1}).split(blocksPerQuery*blockSize),
		l.seqs.within(span{unindexed, head.Seq}).split(searchStep))
	for _, part := range l.order.arrange(parts) {
		spans := []span{part}
		if part.first < unindexed {
			if spans, err = s.candidates(ctx, l.Filter, wanted, part); err != nil {
				return err
			}
		}
		for _, within := range l.order.arrange(spans) {
			if more, err := read(within); !more || err != nil {
				return err
			}
		}
	}
	return nil
}

// split cuts a span into parts of at most the given size.
func (s span) split(size int64) (parts []span) {
	for ; !s.isEmpty(); s.first += size {
		parts = append(parts, span{s.first, min(s.first+size-1, s.last)})
	}
	return parts
}

// termsOf returns all the terms of a lookup. It reports false if the lookup names a user who is not known.
func (s *Store) termsOf(ctx context.Context, l lookup) (_ terms, possible bool, err error) {
	var user []byte
	if l.UserID != "" {
		known, err := sqldb.Get(s.db.Read(ctx), []any{&user}, selectUserHash, l.UserID)
		if !known {
			return nil, false, err
		}
	}
	return l.terms.with(byOriginator, l.Originator).with(byDelegate, l.Delegate).with(byCapability, l.CapabilityID).
		with(byUser, string(user)), true, nil
}

// candidates asks the index where in part there are entries that have all the terms, and that may be in the filter's
// period. The spans are in rising order.
func (s *Store) candidates(ctx context.Context, f Filter, wanted terms, part span) (spans []span, _ error) {
	// With a join, PostgreSQL may choose to read all the buckets.
	const bucket = `, (SELECT postings FROM audit_buckets WHERE id = block * ? + ?)`
	query := `SELECT block` + strings.Repeat(bucket, len(wanted)) +
		` FROM audit_blocks WHERE block BETWEEN ? AND ? AND latest >= ? AND earliest < ? ORDER BY block`
	var block int64
	buckets := make([][]byte, len(wanted))
	columns := []any{&block}
	var args []any
	for i, t := range wanted {
		columns = append(columns, &buckets[i])
		args = append(args, int64(bucketCount), t.bucket())
	}
	until := int64(math.MaxInt64)
	if !f.Until.IsZero() {
		until = f.Until.UnixMilli()
	}
	args = append(args, part.first/blockSize, part.last/blockSize, f.Since.UnixMilli(), until)
	err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
		if err := row.Scan(columns...); err != nil {
			return err
		}
		set := wholeBlock()
		for i, t := range wanted {
			set.keep(buckets[i], t)
		}
		for _, found := range set.spans(block) {
			if inPart := found.within(part); !inPart.isEmpty() {
				spans = append(spans, inPart)
			}
		}
		return nil
	}, query, args...)
	return spans, err
}

// lookup returns the lookup for the search's page.
func (q Search) lookup() lookup {
	return lookup{Filter: q.Filter, seqs: span{1, cmp.Or(q.Before, math.MaxInt64) - 1}, order: newestFirst}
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
