package telemetry

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

var budgetUsed = newGauge(
	"imdp_budget_used_ratio",
	"The used part of the fullest allowance of a budget, in its current window.",
	"budget",
)

// WatchBudgets makes each scrape call read, for imdp_budget_used_ratio. If that fails, the scrape leaves it out. The
// fullest budgets get a series each, and "other" is the fullest of the rest.
func (m *Metrics) WatchBudgets(read func(context.Context) (map[string]float64, error)) {
	m.readStore(func(ctx context.Context, ch chan<- prometheus.Metric) {
		shares, err := read(ctx)
		if err != nil {
			return
		}
		fullestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(shares[b], shares[a]), cmp.Compare(a, b)) }
		budgets := open("budget")
		for _, name := range slices.SortedFunc(maps.Keys(shares), fullestFirst) {
			if shown := budgets.bound(name); !budgets.values[shown] {
				budgets.values[shown] = true
				ch <- budgetUsed.at(shares[name], shown)
			}
		}
	})
}
