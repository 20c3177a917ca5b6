package sqldb

import (
	"slices"
	"strings"
)

// Where builds the WHERE clause of a filtered query. Its zero value matches every row.
//
// Columns and conditions must be constants of the program. Values from users go in the arguments.
type Where struct {
	conditions []string
	args       []any
}

// And adds a condition, which has one ? for each argument. A condition that uses OR needs its own parentheses.
func (w *Where) And(condition string, args ...any) {
	w.conditions = append(w.conditions, condition)
	w.args = append(w.args, args...)
}

// Equal adds the condition that column equals value. It adds nothing if value is empty.
func (w *Where) Equal(column, value string) {
	if value != "" {
		w.And(column+" = ?", value)
	}
}

// SQL returns the clause with a space on each side, or one space if there is no condition.
func (w *Where) SQL() string {
	if len(w.conditions) == 0 {
		return " "
	}
	return " WHERE " + strings.Join(w.conditions, " AND ") + " "
}

// Args returns the clause's arguments, followed by those for the rest of the query, such as its LIMIT.
func (w *Where) Args(rest ...any) []any { return slices.Concat(w.args, rest) }
