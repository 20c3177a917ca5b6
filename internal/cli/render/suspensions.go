package render

import (
	"cmp"
	"io"
	"strings"
	"time"

	"imdp/internal/cli/explain"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
)

// Suspensions writes the suspensions in force.
func Suspensions(w io.Writer, list []ledger.Suspension) {
	var rows [][]string
	for _, s := range list {
		until := ""
		if !s.EndsAt.IsZero() {
			until = s.EndsAt.UTC().Format(time.RFC3339)
		}
		rows = append(rows, []string{s.ID, age(s.CreatedAt), until, s.Operator, s.Describe(), s.Reason})
	}
	table(w, "ID AGE UNTIL BY SUSPENDS REASON", rows)
}

var actionLabels = map[audit.Event]string{
	audit.EventStop: "stopped by", audit.EventCancel: "cancel by", audit.EventCharge: "charge by",
}

// actionFields writes who stopped a hop or corrected its charge, and why.
func actionFields(w io.Writer, indent string, actions []explain.Action) {
	for _, action := range actions {
		text := action.By
		if action.SuspensionID != "" {
			text += " (" + action.SuspensionID + ")"
		}
		if action.Reason != "" {
			text += ": " + action.Reason
		}
		field(w, indent, cmp.Or(actionLabels[action.Event], strings.ToLower(action.Outcome)+" by"), text)
	}
}
