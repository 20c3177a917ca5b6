package console

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
)

// maxTableRows bounds the tables that grow with the number of apps.
const maxTableRows = 200

type budgetsView struct {
	Period period
	Chart  chart
	// Accounts has the fullest budget first. More is how many did not fit.
	Accounts []account
	More     int64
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

// gauge shows the current window of a limit. Its times are in milliseconds.
type gauge struct {
	Used, Limit, Per, Ends int64
	Share                  percent
}

// Tone is the CSS class that colours it.
func (g *gauge) Tone() string {
	switch {
	case g.Used >= g.Limit:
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
	p, err := c.period(v)
	if err != nil {
		return nil, err
	}
	filter := p.filter()
	filter.Originator = v.Query.Get("originator")
	spendings, err := c.opts.Ledger.Spendings(v.ctx, filter)
	if err != nil {
		return nil, err
	}
	used, err := c.opts.Ledger.OpenWindows(v.ctx, v.now)
	if err != nil {
		return nil, err
	}

	// The apps that fall under "*" are known only by what they have used.
	rules := c.opts.Service.Policy()
	tokens := map[string]int64{}
	for _, o := range rules.Originators() {
		tokens[o.AppID] = 0
	}
	delete(tokens, policy.Any)
	for w := range used {
		tokens[w.Originator] = 0
	}
	for _, s := range spendings {
		tokens[s.Originator] += s.Reported + s.Assumed + s.Reserved
	}
	if filter.Originator != "" {
		maps.DeleteFunc(tokens, func(app string, _ int64) bool { return app != filter.Originator })
	}

	var accounts []account
	for app, spent := range tokens {
		measure := func(kind ledger.Limit, limit int64, per time.Duration) *gauge {
			w := ledger.WindowAt(app, kind, per, v.now)
			return &gauge{used[w], limit, per.Milliseconds(), w.End, share(used[w], limit)}
		}
		o := rules.Originator(app)
		a := account{Originator: app, Listed: o != nil, Tokens: spent}
		if a.Listed && o.Budget != nil {
			a.Budget = measure(ledger.Budget, o.Budget.Tokens, o.Budget.Per)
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
	v.Live = true
	shown := min(len(accounts), maxTableRows)
	return budgetsView{p, chartOf(p, spendings), accounts[:shown], int64(len(accounts) - shown)}, nil
}
