package store

import (
	"context"
	"sync"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
)

// lookup reads single rows by their ref. Reads that arrive together share one query, which begins after all of them
// have arrived. That matters in a burst, such as a suspension, because a query costs much more than one of its rows.
type lookup[T any] struct {
	db        *sqldb.DB
	selection string
	scan      func(sqldb.Row) (*T, error)
	refOf     func(*T) string
	reads     async.Coalescer[*rowRead[T]]
}

type rowRead[T any] struct {
	ref string
	row *T
	err error
}

// get returns the row, or nil if there is none.
func (l *lookup[T]) get(ctx context.Context, ref string) (*T, error) {
	read := &rowRead[T]{ref: ref}
	if err := l.reads.Do(ctx, read, 1, sqldb.MaxInList, l.query); err != nil {
		return nil, err
	}
	return read.row, read.err
}

func (l *lookup[T]) query(ctx context.Context, reads []*rowRead[T]) {
	in, args := refsIn(reads, func(read *rowRead[T]) string { return read.ref })
	rows, err := sqldb.Select(l.db.Read(ctx), l.scan, l.selection+`WHERE ref`+in, args...)
	if err != nil && len(reads) > 1 {
		// A damaged row must fail only its own reads.
		var alone sync.WaitGroup
		for _, read := range reads {
			alone.Go(func() {
				read.err = async.Protect(func() error {
					l.query(ctx, []*rowRead[T]{read})
					return read.err
				})
			})
		}
		alone.Wait()
		return
	}
	byRef := make(map[string]*T, len(rows))
	for _, row := range rows {
		byRef[l.refOf(row)] = row
	}
	for _, read := range reads {
		read.err = err
		if row := byRef[read.ref]; row != nil {
			// Each caller gets a copy, whose fields it may change.
			read.row = new(*row)
		}
	}
}
