package store

import (
	"bytes"
	"fmt"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// execer is the store's writer or an open transaction.
type execer interface {
	Exec(query string, args ...any) (int64, error)
}

// changed takes the result of a guarded statement, and reports whether the guard held.
func changed(rows int64, err error) (bool, error) { return rows > 0 && err == nil, err }

// millis converts a time for a column. The zero time becomes NULL.
func millis(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}

// nullable converts a string for a column. The empty string becomes NULL.
func nullable(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// flag converts a bool for a column.
func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}

// refsIn is sqldb.InList for the refs of up to sqldb.MaxInList items.
func refsIn[T any](items []T, refOf func(T) string) (clause string, args []any) {
	refs := make([]any, len(items))
	for i, item := range items {
		refs[i] = refOf(item)
	}
	return sqldb.InList(refs)
}

// jsonList converts a list for a JSON column. An empty list becomes NULL.
func jsonList[T any](items []T) []byte {
	if len(items) == 0 {
		return nil
	}
	return protocol.Marshal(items)
}

// moment scans a time column. NULL leaves the target as it is.
type moment struct{ into *time.Time }

func (m moment) Scan(value any) error {
	if ms, ok := value.(int64); ok {
		*m.into = time.UnixMilli(ms).UTC()
	}
	return nil
}

// document scans a JSON column. NULL leaves the target as it is.
type document struct{ into any }

func (d document) Scan(value any) error {
	data, ok := value.([]byte)
	if !ok {
		return nil
	}
	// Raw values point into the input, and the driver may reuse its buffer, so decode a copy.
	if err := protocol.Unmarshal(bytes.Clone(data), d.into); err != nil {
		return fmt.Errorf("a stored document is damaged: %s", err.Message)
	}
	return nil
}

// first returns the one row of a query by a unique key, or nil.
func first[T any](rows []*T, err error) (*T, error) {
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], nil
}

// selectDue reads up to limit open rows whose time, in the given column, is not after now.
// It also returns the earliest such time of any open row, or the zero time if no row is open.
func selectDue[T any](
	read sqldb.Querier,
	now time.Time,
	table, column, selection string,
	scan func(sqldb.Row) (T, error),
	limit int,
) (due []T, next time.Time, err error) {
	_, err = sqldb.Get(read, []any{moment{&next}}, `SELECT MIN(`+column+`) FROM `+table+` WHERE ended_at IS NULL`)
	if err != nil || next.IsZero() || next.After(now) {
		return nil, next, err
	}
	query := selection + `WHERE ended_at IS NULL AND ` + column + ` <= ? ORDER BY ` + column + ` LIMIT ?`
	due, err = sqldb.Select(read, scan, query, millis(now), limit)
	return due, next, err
}
