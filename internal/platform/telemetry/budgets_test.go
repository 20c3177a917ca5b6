package telemetry

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheFullestBudgetsGetASeries(t *testing.T) {
	shares := map[string]float64{}
	for i := range 1000 {
		shares[fmt.Sprint("originator:app-", i)] = float64(i) / 1000
	}
	m := NewMetrics()
	m.WatchBudgets(func(context.Context) (map[string]float64, error) { return shares, nil })
	page := scrape(t, m)
	assert.Equal(t, maxLabelValues+1, strings.Count(page, "imdp_budget_used_ratio{"))
	assert.Contains(t, page, `imdp_budget_used_ratio{budget="originator:app-999"} 0.999`)
	assert.Contains(t, page, `imdp_budget_used_ratio{budget="other"} 0.871`)
}
