package console

import (
	"cmp"
	"maps"
	"math"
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

// gauge is the present window of a limit. Its times are in milliseconds.
type gauge struct {
	Used, Limit, Per, Ends int64
	Share                  percent
}

// Tone is the class that colours it.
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
	rules, tokens := c.opts.Policy(), map[string]int64{}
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
		return cmp.Or(
			cmp.Compare(b.fullness(), a.fullness()),
			cmp.Compare(b.Tokens, a.Tokens),
			cmp.Compare(a.Originator, b.Originator),
		)
	})
	v.Live = true
	shown := min(len(accounts), maxTableRows)
	return budgetsView{p, chartOf(p, spendings), accounts[:shown], int64(len(accounts) - shown)}, nil
}

// chart is tokens over time, as stacked bars.
type chart struct {
	Columns []column
	Sum     column
	// Step is the time that a bar covers, in milliseconds.
	Step          int64
	Levels, Times []tick
}

type column struct {
	Start                       time.Time
	Reported, Assumed, Reserved int64
	bar
	Parts []part
}

// Total is its tokens of every settlement.
func (c column) Total() int64 { return c.Reported + c.Assumed + c.Reserved }

func (c *column) add(s ledger.Spending) {
	c.Reported, c.Assumed, c.Reserved = c.Reported+s.Reported, c.Assumed+s.Assumed, c.Reserved+s.Reserved
}

type part struct {
	Class     string
	Y, Height percent
}

func chartOf(p period, spendings []ledger.Spending) chart {
	ch, first := chart{Step: p.step.Milliseconds()}, p.Since.Truncate(p.step)
	for start := first; start.Before(p.Until); start = start.Add(p.step) {
		ch.Columns = append(ch.Columns, column{Start: start})
	}
	// A bar that the period cuts into says so by its time.
	ch.Columns[0].Start = p.Since
	var tallest int64
	for _, s := range spendings {
		col := &ch.Columns[(s.Hour-first.UnixMilli())/ch.Step]
		col.add(s)
		ch.Sum.add(s)
		tallest = max(tallest, col.Total())
	}
	const levels = 4
	level := roundUp(float64(tallest) / levels)
	for i := range int64(levels + 1) {
		ch.Levels = append(ch.Levels, tick{100 - share(i, levels), short(i * level)})
	}
	slot := share(1, int64(len(ch.Columns)))
	for i := range ch.Columns {
		col, top := &ch.Columns[i], percent(100)
		col.bar = bar{slot * (percent(i) + 0.12), slot * 0.76}
		stack := func(class string, tokens int64) {
			if height := share(tokens, levels*level); tokens > 0 {
				top -= height
				col.Parts = append(col.Parts, part{class, top, height})
			}
		}
		stack("reported", col.Reported)
		stack("assumed", col.Assumed)
		stack("reserved", col.Reserved)
		if start := col.Start.Truncate(p.step); len(ch.Columns) < 8 || start.Truncate(p.labelEvery).Equal(start) {
			ch.Times = append(ch.Times, tick{slot * (percent(i) + 0.5), timeLabel(start)})
		}
	}
	return ch
}

func timeLabel(t time.Time) string {
	if t.Hour() == 0 {
		return t.Format("Jan 2")
	}
	return t.Format("15:04")
}

// roundUp is the first of 1, 2, 3, 5, 10, 20 and so on that is at least n.
func roundUp(n float64) int64 {
	unit := math.Pow(10, math.Floor(math.Log10(max(n, 1))))
	for _, times := range []float64{1, 2, 3, 5} {
		if times*unit >= n {
			return int64(times * unit)
		}
	}
	return int64(10 * unit)
}
