package ledger

import (
	"database/sql"
	"encoding/hex"
	"fmt"
	"strings"

	"imdp/internal/protocol"
)

// placeholders returns "(?, ?, ...)" for n parameters.
func placeholders(n int) string { return "(" + strings.Repeat("?, ", n-1) + "?)" }

// placeholderRows returns the placeholders for inserting several rows with one statement.
func placeholderRows(rows, columns int) string {
	row := placeholders(columns)
	return row + strings.Repeat(", "+row, rows-1)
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

// decodeJSON decodes a column. Its error is never a *protocol.Error, which a caller would take for a fault in its own
// message.
func decodeJSON(column []byte, into any, what string) error {
	if malformed := protocol.Unmarshal(column, into); malformed != nil {
		return fmt.Errorf("the stored JSON of %s is damaged: %s", what, malformed.Message)
	}
	return nil
}
