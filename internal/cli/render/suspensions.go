package render

import (
	"io"

	"imdp/internal/governance/ledger"
)

// Suspensions writes the suspensions in force.
func Suspensions(w io.Writer, list []ledger.Suspension) {
	var rows [][]string
	for _, s := range list {
		rows = append(rows, []string{s.ID, age(s.CreatedAt), timestamp(s.EndsAt), s.Operator, s.Describe(), s.Reason})
	}
	table(w, "ID AGE UNTIL BY SUSPENDS REASON", rows)
}
