package console

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
)

// BudgetsPage is the address of the page that shows spending and budgets.
const BudgetsPage = Path + "budgets"

// maxTableRows bounds the tables that grow with the number of apps.
const maxTableRows = 200

type budgetsView struct {
	Period   period
	Spending *spendingView
	// Budgets are the items of the policy's `budgets`.
	Budgets []namedBudget
	// Accounts has the fullest budget first. More is how many did not fit.
	Accounts []account
	More     int64
}

// namedBudget is the current window of an item of `budgets`.
type namedBudget struct{ decision.BudgetUse }

// Per is the length of a window, in milliseconds.
func (b namedBudget) Per() int64 { return b.PerSeconds * 1000 }

// Crowded reports whether emptier allowances may have been left out.
func (b namedBudget) Crowded() bool { return len(b.Allowances) == decision.ShownAllowances }

// Gauge shows one of its allowances.
func (b namedBudget) Gauge(a decision.Allowance) *gauge {
	return &gauge{Used: a.Used.Rounded(), Limit: b.Limit.String(), Share: percent(100 * min(a.Share, 1))}
}

// account is an originator's limits now, and its tokens over the period.
type account struct {
	Originator string
	// Listed is false if the policy has no entry for it, so that all it asks is denied.
	Listed bool
	// Budget and Rate are nil when unlimited.
	Budget, Rate *gauge
	Tokens       int64
}

// gauge shows the current window of a limit. Its times are in milliseconds, and zero if they are shown elsewhere.
type gauge struct {
	Used, Limit string
	Per, Ends   int64
	Share       percent
}

// UsedUp reports whether nothing is left.
func (g *gauge) UsedUp() bool { return g.Share >= 100 }

// Tone is the CSS class that colours it.
func (g *gauge) Tone() string {
	switch {
	case g.UsedUp():
		return "failed"
	case g.Share >= 80:
		return "timeout"
	}
	return "running"
}

func (a account) fullness() percent {
	if a.Budget == nil {
		return -1
	}
	return a.Budget.Share
}

func (c *Console) budgets(v *visit) (any, error) {
	p, err := v.period()
	if err != nil {
		return nil, err
	}
	view := budgetsView{Period: p}
	if view.Spending, err = c.spending(v, p); err != nil {
		return nil, err
	}
	budgets, err := c.opts.Service.Budgets(v.ctx, view.Spending.filter)
	if err != nil {
		return nil, err
	}
	for _, b := range budgets {
		if b.ID != "" {
			view.Budgets = append(view.Budgets, namedBudget{b})
		}
	}
	accounts, err := c.accounts(v, view.Spending.filter)
	view.Accounts = accounts[:min(len(accounts), maxTableRows)]
	view.More = int64(len(accounts) - len(view.Accounts))
	v.Live = !view.Spending.slow
	return view, err
}

// accounts lists the originators, with the fullest budget first.
func (c *Console) accounts(v *visit, filter ledger.Filter) (accounts []account, _ error) {
	spendings, err := c.opts.Ledger.Spendings(v.ctx, ledger.SpendingQuery{Filter: filter, By: ledger.ByOriginator})
	if err != nil {
		return nil, err
	}
	used, err := c.opts.Ledger.OpenWindows(v.ctx, v.now)
	if err != nil {
		return nil, err
	}
	rules := c.opts.Service.Policy()
	tokens := map[string]int64{}
	for _, app := range decision.KnownOriginators(rules, used) {
		tokens[app] = 0
	}
	for _, s := range spendings {
		tokens[s.Key] = s.Tokens
	}
	if filter.Originator != "" {
		maps.DeleteFunc(tokens, func(app string, _ int64) bool { return app != filter.Originator })
	}
	for app, spent := range tokens {
		measure := func(kind ledger.Limit, limit int64, per time.Duration) *gauge {
			w := ledger.WindowAt(app, kind, per, v.now)
			g := &gauge{humanize.Comma(used[w]), humanize.Comma(limit), per.Milliseconds(), w.End, 100}
			if used[w] < limit {
				g.Share = share(used[w], limit)
			}
			return g
		}
		o := rules.Originator(app)
		a := account{Originator: app, Listed: o != nil, Tokens: spent}
		if a.Listed && o.Budget != nil {
			a.Budget = measure(ledger.Budget, o.Budget.Limit, o.Budget.Per)
		}
		if a.Listed && o.Rate != nil {
			a.Rate = measure(ledger.Rate, o.Rate.Delegations, o.Rate.Per)
		}
		accounts = append(accounts, a)
	}
	slices.SortFunc(accounts, func(a, b account) int {
		return cmp.Or(cmp.Compare(b.fullness(), a.fullness()), cmp.Compare(b.Tokens, a.Tokens),
			cmp.Compare(a.Originator, b.Originator))
	})
	return accounts, nil
}
