package policy

import (
	"slices"

	"imdp/internal/protocol/rules"
)

// MissingFacts lists, in order, the facts that a condition about this request names and that the request lacks.
func (p *Policy) MissingFacts(r *Request) (missing []string) {
	for _, when := range p.conditionsAbout(r) {
		if when == nil {
			continue
		}
		for _, fact := range when.Facts() {
			missing = append(missing, fact.Name)
		}
	}
	for present := range r.Facts.All() {
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == present })
	}
	slices.Sort(missing)
	return slices.Compact(missing)
}

// conditionsAbout returns the conditions of the budgets and of the rules that match by name. Some may be nil.
func (p *Policy) conditionsAbout(r *Request) (conditions []*Condition) {
	for i := range p.denies {
		if deny := &p.denies[i]; rules.Names(&deny.Rule, r.Delegate.ID, r.Capability.ID) {
			conditions = append(conditions, deny.When)
		}
	}
	for _, budget := range p.budgets {
		conditions = append(conditions, budget.When)
	}
	o := p.Originator(r.Originator.ID)
	if o == nil {
		return conditions
	}
	for i := range o.Allowing(r.via(), r.hop()) {
		guard := o.Guards[i]
		conditions = append(conditions, guard.When)
		if guard.Approval != nil {
			conditions = append(conditions, guard.Approval.When)
		}
	}
	return conditions
}
