package ledger

import (
	"context"
	"time"

	"imdp/internal/governance/money"
)

// allTokens is the tokens of every settlement in a row of usage.
const allTokens = "a.reserved + a.reported + a.assumed + a.metered"

// Spending is what one group of usage has been charged, or has reserved.
type Spending struct {
	Key string
	// Start is the beginning of its period in Unix milliseconds, and zero if it covers all periods.
	Start  int64
	Tokens int64
	USD    money.Amount
}

// SpendingQuery selects groups of usage. Its Since and Until are whole hours.
type SpendingQuery struct {
	Filter
	By Dimension
	// Step, unless zero, splits each group into periods of this length.
	Step time.Duration
	// Users, unless nil, leaves all other users in the group with no key. It has no effect on other dimensions.
	Users []string
}

// Spendings is a quicker Usage, with only tokens and money. The list has no order.
func (s *Store) Spendings(ctx context.Context, q SpendingQuery) (list []Spending, _ error) {
	sums := sumQuery{Filter: q.Filter, by: q.By, step: q.Step, users: q.Users, columns: []string{allTokens, "a.usd"}}
	err := s.sum(ctx, sums, func(row sumRow) {
		list = append(list, Spending{row.key, row.start, row.values[0], money.Amount(row.values[1])})
	})
	return list, err
}
