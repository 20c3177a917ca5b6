package render

import (
	"cmp"
	"fmt"
	"io"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/plain"
)

// metered writes what a task's model calls have cost, with a line for each model.
func metered(w io.Writer, usage *agentapi.MeteredUsage) {
	if usage == nil {
		return
	}
	text := countOf(usage.TotalTokens, "token") + " in " + countOf(usage.Calls, "call")
	if usage.ForfeitedCalls > 0 {
		text += ", " + count(usage.ForfeitedCalls) + " of them charged by reservation"
	}
	if usage.CallsInFlight > 0 {
		text += "; " + count(usage.CallsInFlight) + " in flight"
	}
	if usage.ReportOwed {
		text += "; not yet reported to governance"
	}
	for _, u := range usage.Models {
		text += fmt.Sprintf("\n%s: %s input, %s cached, %s written to the cache, %s output",
			plain.Line(cmp.Or(u.Model, "other models")),
			count(u.Input), count(u.CachedInput), count(u.CacheWrite), count(u.Output))
	}
	field(w, "  ", "metered", text)
}
