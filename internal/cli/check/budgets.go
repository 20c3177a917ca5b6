package check

import (
	"cmp"
	"maps"
	"slices"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/money"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
)

// checkBudgets finds the items of `budgets` that cannot work as they are written.
func (r *Report) checkBudgets(g *governanceFile) {
	r.checkPrices(g)
	everything := &policy.Rule{To: policy.Any, Capabilities: []string{policy.Any}}
	var labels []string
	for _, app := range g.Apps {
		labels = slices.AppendSeq(labels, maps.Keys(app.Labels))
	}
	slices.Sort(labels)
	for _, budget := range g.rules.Budgets() {
		r.checkCondition(g, budget.When, nil, r.offersOf(everything, ""))
		if label := budget.Each.Label(); label != "" && !slices.Contains(labels, label) {
			r.Warnings = append(r.Warnings, problemAt(budget.Place,
				"no app in %s has the label %s%s, so all work shares one allowance; add it to the apps' `labels`",
				g.path, label, yamlfile.Suggest(label, labels)))
		}
	}
}

// checkPrices warns of the models that `prices` leaves out, which usage would show as free. Under a budget in money
// they are denied instead, and checkReservation finds that.
func (r *Report) checkPrices(g *governanceFile) {
	alwaysMoney := func(b *policy.Budget) bool { return b.Unit == money.USD && b.When == nil }
	if len(g.rules.Prices()) == 0 || slices.ContainsFunc(g.rules.Budgets(), alwaysMoney) {
		return
	}
	var models []string
	for _, o := range g.rules.Originators() {
		models = append(models, o.Models...)
	}
	slices.Sort(models)
	if _, lacking := g.rules.PricedModels(slices.Compact(models)); lacking != "" {
		r.warn(g.policyRoot.Get("prices"),
			"has no price for %s, so usage shows no cost for those tokens; add the price, or 0 for a free model",
			lacking)
	}
}

// checkReservation finds a budget under which a capability can never be allowed. For a budget with a `when` that is
// only a warning, since it may not apply to this work.
func (r *Report) checkReservation(p *policy.Policy, o *policy.Originator, at yamlfile.Value, c *manifest.Capability) {
	budgets := p.Budgets()
	if o.Budget != nil {
		budgets = slices.Concat(budgets, []*policy.Budget{o.Budget})
	}
	models, _ := o.AllowedModels(c.Models)
	priced, lacking := p.PricedModels(models)
	for _, budget := range budgets {
		tokens := *cmp.Or(c.MaxTokens, policy.DefaultMaxTokens(budgets))
		needed := budget.Unit.Pick(tokens, p.Prices().TariffFor(priced).Cost(tokens, nil))
		var found yamlfile.Problem
		switch {
		case budget.Unit == money.USD && lacking != "":
			found = at.Describe("budget %s denies %s, because there is no price for %s; add that to `prices`",
				budget.ID, c.ID, lacking)
		case needed <= budget.Limit:
			continue
		case budget.ID == "":
			found = at.Describe("%s reserves %s, more than the whole budget of %s; raise budget.tokens",
				c.ID, budget.Unit.Of(needed), o.AppID)
		default:
			found = at.Describe("%s reserves %s, more than the whole budget %s; raise its %s",
				c.ID, budget.Unit.Of(needed), budget.ID, budget.Unit)
		}
		if budget.When == nil {
			r.Problems = append(r.Problems, found)
		} else {
			r.Warnings = append(r.Warnings, found)
		}
	}
}
