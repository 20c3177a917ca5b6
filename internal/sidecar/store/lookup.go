package store

import (
	"cmp"
	"context"

	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
)

// lookup reads single rows by their ref. Reads that arrive together share one query, which begins after all of them
// have arrived. That matters in a burst, such as a suspension, because a query costs much more than one of its rows.
type lookup[T any] struct {
	db        *sqldb.DB
	selection string
	// scan must read the ref before any column that can be damaged, so that a damaged row fails only its own reads.
	scan  func(sqldb.Row) (*T, error)
	refOf func(*T) string
	reads async.Coalescer[*rowRead[T]]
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
	if read.err != nil {
		return nil, read.err
	}
	return read.row, nil
}

func (l *lookup[T]) query(ctx context.Context, reads []*rowRead[T]) {
	refs := make([]any, len(reads))
	byRef := make(map[string][]*rowRead[T], len(reads))
	for i, read := range reads {
		refs[i] = read.ref
		byRef[read.ref] = append(byRef[read.ref], read)
	}
	in, args := sqldb.InList(refs)
	err := l.db.Read(ctx).Query(func(row sqldb.Row) error {
		found, err := l.scan(row)
		waiting := byRef[l.refOf(found)]
		if len(waiting) == 0 {
			return err
		}
		for _, read := range waiting {
			// Each caller gets a copy, whose fields it may change.
			read.row, read.err = new(*found), err
		}
		return nil
	}, l.selection+`WHERE ref`+in, args...)
	for _, read := range reads {
		read.err = cmp.Or(read.err, err)
	}
}
