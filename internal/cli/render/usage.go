package render

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/platform/plain"
)

const (
	// barWidth is the length of a full bar, in characters.
	barWidth = 30
	// maxBars is the most bars in a chart.
	maxBars = 31
)

// Usage writes each group's counts and their total.
func Usage(w io.Writer, usage *ledger.Usage) {
	row := func(key string, c ledger.Counts) []string {
		cells := []string{key}
		for _, cell := range usageCells(c, usage.Total) {
			cells = append(cells, cell.text)
		}
		return cells
	}
	var rows [][]string
	for _, group := range usage.Groups {
		rows = append(rows, row(cmp.Or(group.Key, "(none)"), group.Counts))
	}
	heading := usageHeading(usage)
	for _, cell := range usageCells(usage.Total, usage.Total) {
		heading += " " + cell.heading
	}
	table(w, heading, append(rows, row("(total)", usage.Total)))
}

type usageCell struct{ heading, text string }

// usageCells returns one row. The columns that a mesh may have no use for come last, and only if their total is not 0.
func usageCells(c, total ledger.Counts) []usageCell {
	cells := []usageCell{
		{"ALL", count(c.Delegations)}, {"DENIED", count(c.Denied)}, {"SUCCESS", count(c.Success)},
		{"PARTIAL", count(c.Partial)}, {"FAILED", count(c.Failed)}, {"TIMEOUT", count(c.Timeout)},
		{"REJECTED", count(c.Rejected)}, {"EXPIRED", count(c.Expired)},
		{"TOKENS", count(c.Reported)}, {"ASSUMED", count(c.Assumed)}, {"RESERVED", count(c.Reserved)},
	}
	addIf := func(used bool, heading, text string) {
		if used {
			cells = append(cells, usageCell{heading, text})
		}
	}
	addIf(total.Verified > 0, "VERIFIED", count(c.Verified))
	addIf(total.Verified > 0, "VERIFIED_TOKENS", count(c.VerifiedTokens))
	addIf(total.Questions > 0, "QUESTIONS", count(c.Questions))
	addIf(total.Metered > 0, "METERED", count(c.Metered))
	addIf(total.USD > 0, "USD", c.USD.Rounded())
	return cells
}

func usageHeading(usage *ledger.Usage) string { return strings.ToUpper(plain.Line(string(usage.By))) }

// UsageChart draws the money of the largest groups, or of the latest periods. If there is no money, it draws tokens.
func UsageChart(w io.Writer, usage *ledger.Usage) {
	unit := money.Tokens
	if usage.Total.USD > 0 {
		unit = money.USD
	}
	value := func(g ledger.Group) int64 { return unit.Pick(g.Tokens(), g.USD) }
	groups := slices.DeleteFunc(slices.Clone(usage.Groups), func(g ledger.Group) bool { return value(g) == 0 })
	if len(groups) == 0 {
		return
	}
	leftOut := max(len(groups)-maxBars, 0)
	largestFirst := func(a, b ledger.Group) int { return cmp.Compare(value(b), value(a)) }
	if usage.By.IsTime() {
		groups = groups[leftOut:]
	} else {
		slices.SortStableFunc(groups, largestFirst)
		groups = groups[:len(groups)-leftOut]
	}
	largest := value(slices.MinFunc(groups, largestFirst))
	var rows [][]string
	for _, g := range groups {
		drawn := bar(float64(value(g)) / float64(largest))
		rows = append(rows, []string{shortFirstLine(cmp.Or(g.Key, "(none)")), unit.Of(value(g)).Rounded(), drawn})
	}
	fmt.Fprintln(w)
	table(w, usageHeading(usage)+" SPENT", rows)
	if leftOut > 0 {
		fmt.Fprintf(w, "(%d more are not drawn)\n", leftOut)
	}
}

// bar draws a share from 0 to 1. Any share above 0 shows.
func bar(share float64) string { return strings.Repeat("█", int(math.Ceil(min(share, 1)*barWidth))) }

// Budgets draws how full the allowances of each budget are.
func Budgets(w io.Writer, budgets []decision.BudgetUse) {
	var rows [][]string
	for _, b := range budgets {
		row := func(holder, used string, share float64) []string {
			drawn := []rune(bar(share) + strings.Repeat("░", barWidth))[:barWidth]
			return []string{
				b.Name(), holder, used, b.Limit.String(), timestamp(b.EndsAt),
				fmt.Sprintf("%s %.0f%%", string(drawn), math.Floor(100*share)),
			}
		}
		for _, a := range b.Allowances {
			holder := cmp.Or(a.Key, "("+b.Shared(a)+")")
			if a.Verified {
				holder += " (verified)"
			}
			rows = append(rows, row(holder, a.Used.Rounded(), a.Share))
		}
		if len(b.Allowances) == 0 {
			rows = append(rows, row("", "", 0))
		}
	}
	if rows != nil {
		fmt.Fprintln(w)
		table(w, "BUDGET FOR USED OF UNTIL FULL", rows)
	}
}
