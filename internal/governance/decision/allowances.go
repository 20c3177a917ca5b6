package decision

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// This file has what operators see of budgets. The check is in accounts.go.

// ShownAllowances is the most allowances that are listed for one budget.
const ShownAllowances = 10

// BudgetUse says how full the current window of a budget is.
type BudgetUse struct {
	// ID is that of an item of `budgets`. It is empty for the `budget` of an originator, which is then named.
	ID         string         `json:"id,omitzero"`
	Originator string         `json:"originator,omitzero"`
	Each       policy.Each    `json:"each"`
	Limit      money.Quantity `json:"limit"`
	PerSeconds int64          `json:"per_seconds"`
	EndsAt     time.Time      `json:"ends_at"`
	// Allowances are the fullest of those that have been used, fullest first.
	Allowances []Allowance `json:"allowances"`
}

// Allowance is what one holder has used of a budget, reservations included.
type Allowance struct {
	ledger.Holder
	Used money.Quantity `json:"used"`
	// Share is the used part of the limit. It is above 1 if work has used more than it reserved.
	Share float64 `json:"share"`
}

// Name is the budget's id, or "originator:APP".
func (b BudgetUse) Name() string { return cmp.Or(b.ID, "originator:"+b.Originator) }

// Shared says who shares an allowance that has no key.
func (b BudgetUse) Shared(a Allowance) string {
	switch {
	case a.Erased:
		return "an erased user"
	case a.UnverifiedOf != "":
		return "the unverified users of " + a.UnverifiedOf
	case b.Each == policy.EachUser:
		return "work with no user"
	}
	return "apps with no " + b.Each.Label()
}

func newBudgetUse(b *policy.Budget, now time.Time, balances ...ledger.Balance) BudgetUse {
	use := BudgetUse{
		ID:         b.ID,
		Each:       b.Each,
		Limit:      b.Unit.Of(b.Limit),
		PerSeconds: int64(b.Per.Seconds()),
		EndsAt:     protocol.FromMillis(windowOf(b, "", now).End),
	}
	for _, balance := range balances {
		if balance.Used > 0 {
			share := float64(balance.Used) / float64(max(b.Limit, 1))
			use.Allowances = append(use.Allowances, Allowance{balance.Holder, b.Unit.Of(balance.Used), share})
		}
	}
	return use
}

func windowOf(b *policy.Budget, holder string, now time.Time) ledger.Window {
	return ledger.WindowAt(holder, limitOf(b), b.Per, now)
}

// Budgets lists the items of `budgets`, and then the originators' own. The filter's user and originator select among
// the allowances that are for a user or an originator. Its other fields have no effect.
func (s *Service) Budgets(ctx context.Context, f ledger.Filter) ([]BudgetUse, error) {
	p, now := s.Policy(), s.opts.Clock()
	keys := map[policy.Each]string{policy.EachUser: f.UserID, policy.EachOriginator: f.Originator}
	var list []BudgetUse
	for _, b := range p.Budgets() {
		balances, err := s.opts.Ledger.Balances(ctx, ledger.BalanceQuery{
			Window: windowOf(b, "", now), Most: ShownAllowances, OfUsers: b.Each == policy.EachUser, Key: keys[b.Each],
		})
		if err != nil {
			return nil, err
		}
		list = append(list, newBudgetUse(b, now, balances...))
	}
	used, err := s.opts.Ledger.OpenWindows(ctx, now)
	for _, app := range KnownOriginators(p, used) {
		if o := p.Originator(app); o != nil && o.Budget != nil && cmp.Or(f.Originator, app) == app {
			balance := ledger.Balance{Holder: ledger.Holder{Key: app}, Used: used[windowOf(o.Budget, app, now)]}
			use := newBudgetUse(o.Budget, now, balance)
			use.Originator = app
			list = append(list, use)
		}
	}
	return list, err
}

// KnownOriginators lists, in order, the apps that the policy names and those that have an open window. The apps that
// fall under "*" are known only by what they have used.
func KnownOriginators(p *policy.Policy, open map[ledger.Window]int64) []string {
	apps := map[string]bool{}
	for _, o := range p.Originators() {
		apps[o.AppID] = true
	}
	delete(apps, policy.Any)
	for w := range open {
		apps[w.Holder] = true
	}
	return slices.Sorted(maps.Keys(apps))
}

// fullestShares returns the share of the fullest allowance of each budget, by the budget's name.
func (s *Service) fullestShares(ctx context.Context) (map[string]float64, error) {
	list, err := s.Budgets(ctx, ledger.Filter{})
	shares := map[string]float64{}
	for _, b := range list {
		shares[b.Name()] = 0
		if len(b.Allowances) > 0 {
			shares[b.Name()] = b.Allowances[0].Share
		}
	}
	return shares, err
}
