package render

import (
	"fmt"
	"io"
	"time"

	"imdp/internal/cli/policytest"
	"imdp/internal/cli/replay"
	"imdp/internal/platform/plain"
)

// TestResult shows how one case of a policy's test went.
func TestResult(w io.Writer, r policytest.Result) {
	verdict := "FAIL"
	if r.Passed {
		verdict = "ok"
	}
	fmt.Fprintln(w, plain.Line(fmt.Sprintf("%s:%d: %s: %s", r.File, r.Line, verdict, r.Name)))
	if !r.Passed {
		field(w, "  ", "expected", r.Expected.String())
	}
	field(w, "  ", "decided", r.Decided.String())
	field(w, "  ", "because", r.Decided.Reason)
}

// Replay shows the changes that a replay lists, and then sums up all that it found.
func Replay(w io.Writer, report *replay.Report) {
	for _, c := range report.Changes {
		fmt.Fprintln(w, plain.Line(fmt.Sprintf("%s  %s  %s -> %s  %s",
			c.Time.Format(time.RFC3339), c.DelegationID, c.Originator, c.Delegate, c.CapabilityID)))
		field(w, "  ", "facts", plain.JSON(string(c.Facts)))
		field(w, "  ", "was", c.From.String())
		field(w, "  ", "would be", c.To.String())
		field(w, "  ", "because", c.To.Reason)
		fmt.Fprintln(w)
	}
	if more := report.Changed - int64(len(report.Changes)); more > 0 {
		fmt.Fprintf(w, "Not listed: %s; raise --limit to see more.\n\n", countOf(more, "change"))
	}
	var rows [][]string
	for _, kind := range report.Kinds {
		rows = append(rows, []string{count(kind.Count), string(kind.From), kind.To.String()})
	}
	if rows != nil {
		table(w, "COUNT FROM TO", rows)
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Judged %s, of which %s would change.\n", countOf(report.Judged, "decision"), count(report.Changed))
	for _, skipped := range []struct {
		n     int64
		cause string
	}{
		{report.NotJudged.Expired, "whose facts have expired; only the audit log outlasts `retention`"},
		{report.NotJudged.Erased, "whose facts or claims were erased with their user"},
		{report.NotJudged.Incomplete, "stored only in part, as an older imdp does"},
		{report.NotJudged.OtherDenials, "denied by something other than the rules, such as a budget"},
	} {
		if skipped.n > 0 {
			fmt.Fprintf(w, "Could not judge %s %s.\n", countOf(skipped.n, "decision"), skipped.cause)
		}
	}
	fmt.Fprintln(w, "Budgets, rates and suspensions are not replayed.")
}
