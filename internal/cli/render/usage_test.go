package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/governance/policy"
)

func TestChartsOfUsageAndBudgets(t *testing.T) {
	var out strings.Builder
	UsageChart(&out, &ledger.Usage{By: ledger.ByUser, Total: ledger.Counts{USD: 1}, Groups: []ledger.Group{
		{Counts: ledger.Counts{USD: 1}},
		{Key: "free"},
		{Key: "u\x1b[2J", Counts: ledger.Counts{USD: 3 * money.Dollar}},
	}})
	Budgets(&out, []decision.BudgetUse{{
		ID: "per-user", Each: policy.EachUser, Limit: money.USD.Of(2_000_000), EndsAt: time.Unix(0, 0),
		Allowances: []decision.Allowance{
			{Holder: ledger.Holder{Key: "u-1", Verified: true}, Used: money.USD.Of(3_000_000), Share: 1.5},
			{Used: money.USD.Of(1_000_000), Share: 0.5},
		},
	}})
	assert.Equal(t, `
USER      SPENT
u\x1b[2J  $3.00      ██████████████████████████████
(none)    $0.000001  █

BUDGET    FOR                  USED   OF     UNTIL                 FULL
per-user  u-1 (verified)       $3.00  $2.00  1970-01-01T00:00:00Z  ██████████████████████████████ 150%
per-user  (work with no user)  $1.00  $2.00  1970-01-01T00:00:00Z  ███████████████░░░░░░░░░░░░░░░ 50%
`, out.String())
}
