package ledger

import (
	"database/sql"
	"encoding/hex"
	"strings"

	"imdp/internal/platform/sqldb"
)

// maxInList is the most values in one IN list.
const maxInList = 256

// placeholders returns "(?, ?, ...)" for n parameters.
func placeholders(n int) string { return "(" + strings.Repeat("?, ", n-1) + "?)" }

// selectIn completes a query that ends in IN, and runs it for all the values. Each list is padded with NULLs to a
// power of two, so that only a few different statements are prepared.
func selectIn(q sqldb.Querier, each func(sqldb.Row) error, query string, values []any) error {
	for len(values) > 0 {
		size := 1
		for size < min(len(values), maxInList) {
			size *= 2
		}
		args := make([]any, size)
		values = values[copy(args, values):]
		if err := q.Query(each, query+placeholders(size), args...); err != nil {
			return err
		}
	}
	return nil
}

// optional returns s as a parameter, or NULL if s is empty.
func optional[S ~string](s S) any {
	if s == "" {
		return nil
	}
	return string(s)
}

// binary decodes a digest, which must already be valid hexadecimal.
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

// scanner adapts a function to sql.Scanner.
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
