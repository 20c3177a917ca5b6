package ledger

import (
	"database/sql"
	"encoding/hex"
	"strings"

	"imdp/internal/platform/sqldb"
)

// maxInList bounds the parameters of one lookup.
const maxInList = 256

// marks is a list of n parameters.
func marks(n int) string { return "(" + strings.Repeat("?, ", n-1) + "?)" }

// selectIn runs a query that ends in IN for all the values. Lists are padded to a
// power of two, so that only a few statements are ever prepared.
func selectIn(q sqldb.Querier, each func(sqldb.Row) error, query string, values []any) error {
	for len(values) > 0 {
		size := 1
		for size < min(len(values), maxInList) {
			size *= 2
		}
		args := make([]any, size)
		values = values[copy(args, values):]
		if err := q.Query(each, query+marks(size), args...); err != nil {
			return err
		}
	}
	return nil
}

// optional is s as a parameter, with NULL for empty, which is also the cheapest to bind.
func optional[S ~string](s S) any {
	if s == "" {
		return nil
	}
	return string(s)
}

// binary is the bytes of a digest that has already been checked to be hexadecimal.
func binary(digest string) []byte {
	raw, _ := hex.DecodeString(digest)
	return raw
}

func optionalBinary(digest string) any {
	if digest == "" {
		return nil
	}
	return binary(digest)
}

// scanner makes a function a destination of Scan.
type scanner func(value any)

func (f scanner) Scan(value any) error {
	f(value)
	return nil
}

// text scans a column of text that may be NULL.
func text[S ~string](into *S) sql.Scanner {
	return scanner(func(value any) {
		s, _ := value.(string)
		*into = S(s)
	})
}

// digest scans a binary column that may be NULL, as hexadecimal.
func digest(into *string) sql.Scanner {
	return scanner(func(value any) {
		raw, _ := value.([]byte)
		*into = hex.EncodeToString(raw)
	})
}

// conditions gathers a WHERE clause.
type conditions struct {
	clause string
	args   []any
}

// where starts with one condition that always applies.
func where(clause string, args ...any) *conditions { return &conditions{" WHERE " + clause, args} }

func (c *conditions) and(clause string, args ...any) {
	c.clause += " AND " + clause
	c.args = append(c.args, args...)
}

// equal adds a filter, unless its value is empty.
func (c *conditions) equal(column, value string) {
	if value != "" {
		c.and(column+" = ?", value)
	}
}
