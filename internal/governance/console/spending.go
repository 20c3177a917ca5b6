package console

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
)

const (
	// bySettlement splits the chart by how the charges were settled. The ledger has no such dimension.
	bySettlement ledger.Dimension = "settlement"

	// maxBars is the most groups in a breakdown. The stylesheet has as many colours for the chart.
	maxBars = 6
	// maxLabelCards is the most labels that are summed without being asked for.
	maxLabelCards = 2
	// maxQuickDelegations is the most delegations in a period that are summed by user without being asked for. Each
	// can have a row of its own there, whereas the other dimensions have one for each route and hour.
	maxQuickDelegations = 50_000
)

// spendingView is what was charged in a period: over time by one dimension, and in sum by several.
type spendingView struct {
	Unit       money.Unit
	By         ledger.Dimension
	Dimensions []ledger.Dimension
	Chart      chart
	Breakdowns []breakdown

	period period
	filter ledger.Filter
	// slow says that the sums take too long to be repeated every few seconds.
	slow bool
}

// Units lists the values of ?unit.
func (spendingView) Units() []money.Unit { return []money.Unit{money.USD, money.Tokens} }

// breakdown is the largest groups of one dimension.
type breakdown struct {
	By ledger.Dimension
	// Skipped says that the groups were not summed.
	Skipped bool
	Bars    []groupBar
	// More is the number of groups that have no bar.
	More int64
}

type groupBar struct {
	Key, Value, Class string
	Share             percent
}

// None names the group that has no key.
func (b breakdown) None() string {
	switch b.By {
	case ledger.ByModel:
		return "not metered"
	case ledger.ByUser:
		return "no user, or erased"
	}
	return "none"
}

func (c *Console) spending(v *visit, p period) (*spendingView, error) {
	s := &spendingView{period: p, filter: p.filter()}
	s.filter.Originator = v.Query.Get("originator")
	hours, err := c.opts.Ledger.Usage(v.ctx, ledger.ByHour, s.filter, "")
	if err != nil {
		return nil, err
	}
	labels, err := c.labelDimensions(v)
	if err != nil {
		return nil, err
	}
	cards := []ledger.Dimension{ledger.ByOriginator, ledger.ByDelegate, ledger.ByUser, ledger.ByModel}
	s.Dimensions = append(slices.Concat(cards, []ledger.Dimension{ledger.ByCapability}, labels), bySettlement)
	if err := s.choose(v, hours.Total.USD > 0); err != nil {
		return nil, err
	}
	if s.By == bySettlement {
		s.drawSettlements(hours.Groups)
	}
	cards = append(cards, labels[:min(len(labels), maxLabelCards)]...)
	if s.By != bySettlement && !slices.Contains(cards, s.By) {
		cards = append(cards, s.By)
	}
	for _, by := range cards {
		if by == ledger.ByUser && hours.Total.Delegations > maxQuickDelegations {
			if by != s.By {
				s.Breakdowns = append(s.Breakdowns, breakdown{By: by, Skipped: true})
				continue
			}
			s.slow = true
		}
		if err := c.addBreakdown(v, s, by); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// choose reads ?unit and ?by. Unless they say otherwise, a period that has cost money is shown in money, by originator.
func (s *spendingView) choose(v *visit, hasMoney bool) error {
	unit, badUnit := api.QueryChoice(v.Query, "unit", s.Units()...)
	by, badDimension := api.QueryChoice(v.Query, "by", s.Dimensions...)
	if fault := cmp.Or(badUnit, badDimension); fault != nil {
		return fault
	}
	s.Unit, s.By = cmp.Or(unit, money.Tokens), cmp.Or(by, bySettlement)
	if hasMoney {
		s.Unit, s.By = cmp.Or(unit, money.USD), cmp.Or(by, ledger.ByOriginator)
	}
	return nil
}

// labelDimensions lists the labels that apps have, in the order of their names.
func (c *Console) labelDimensions(v *visit) ([]ledger.Dimension, error) {
	labels, err := c.opts.Ledger.Labels(v.ctx)
	found := map[ledger.Dimension]bool{}
	for _, own := range labels {
		for name := range own {
			found[ledger.ByLabel(name)] = true
		}
	}
	return slices.Sorted(maps.Keys(found)), err
}

func (s *spendingView) value(of ledger.Spending) int64 { return s.Unit.Pick(of.Tokens, of.USD) }

// addBreakdown sums one dimension. If the chart is split by that dimension, it draws the chart too.
func (c *Console) addBreakdown(v *visit, s *spendingView, by ledger.Dimension) error {
	groups, err := c.opts.Ledger.Spendings(v.ctx, ledger.SpendingQuery{Filter: s.filter, By: by})
	groups = slices.DeleteFunc(groups, func(g ledger.Spending) bool { return s.value(g) == 0 })
	if err != nil || len(groups) == 0 {
		return err
	}
	slices.SortFunc(groups, func(a, b ledger.Spending) int {
		return cmp.Or(cmp.Compare(s.value(b), s.value(a)), cmp.Compare(a.Key, b.Key))
	})
	card := breakdown{By: by, More: int64(max(len(groups)-maxBars, 0))}
	var coloured []groupBar
	for _, g := range groups[:min(len(groups), maxBars)] {
		bar := groupBar{g.Key, figure(s.Unit, s.value(g)), "others-series", share(s.value(g), s.value(groups[0]))}
		if by == s.By && g.Key != "" {
			bar.Class = fmt.Sprint("series-", len(coloured))
			coloured = append(coloured, bar)
		}
		card.Bars = append(card.Bars, bar)
	}
	s.Breakdowns = append(s.Breakdowns, card)
	if by != s.By {
		return nil
	}
	rest := card.None()
	named := slices.DeleteFunc(groups, func(g ledger.Spending) bool { return g.Key == "" })
	if len(named) > len(coloured) {
		rest = "all others"
	}
	return c.drawGroups(v, s, coloured, rest)
}

// drawGroups draws a series for each of the given groups, and one with the label rest for everything else.
func (c *Console) drawGroups(v *visit, s *spendingView, groups []groupBar, rest string) error {
	var all []series
	var keys []string
	for _, g := range groups {
		all = append(all, series{Label: g.Key, Class: g.Class})
		keys = append(keys, g.Key)
	}
	all = append(all, series{Label: rest, Class: "others-series"})
	query := ledger.SpendingQuery{Filter: s.filter, By: s.By, Step: s.period.step, Users: keys}
	spendings, err := c.opts.Ledger.Spendings(v.ctx, query)
	points := make([]point, len(spendings))
	for i, spent := range spendings {
		points[i] = point{slices.Index(keys, spent.Key), spent.Start, s.value(spent)}
		if points[i].series < 0 {
			points[i].series = len(keys)
		}
	}
	s.Chart = chartOf(s.period, s.Unit, all, points)
	return err
}

// drawSettlements draws the usage of each hour. Usage tells only reserved money from the rest.
func (s *spendingView) drawSettlements(hours []ledger.Group) {
	reserved := series{Label: "reserved", Note: ", still open", Class: "reserved"}
	all := []series{
		{Label: "metered", Note: " by sidecars", Class: "metered"},
		{Label: "reported", Note: " by agents, or corrected", Class: "reported"},
		{Label: "assumed", Note: ", with no report", Class: "assumed"},
		reserved,
	}
	if s.Unit == money.USD {
		all = []series{{Label: "charged", Class: "reported"}, reserved}
	}
	var points []point
	for _, hour := range hours {
		values := []int64{hour.Metered, hour.Reported, hour.Assumed, hour.Reserved}
		if s.Unit == money.USD {
			values = []int64{int64(hour.USD - hour.ReservedUSD), int64(hour.ReservedUSD)}
		}
		// The key of an hour always has this form.
		start, _ := time.Parse(time.RFC3339, hour.Key)
		for i, value := range values {
			points = append(points, point{i, start.UnixMilli(), value})
		}
	}
	s.Chart = chartOf(s.period, s.Unit, all, points)
}
