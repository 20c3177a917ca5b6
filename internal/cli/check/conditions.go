package check

import (
	"fmt"
	"maps"
	"slices"

	"imdp/internal/capability/manifest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/rules"
)

// offer is a capability of an app whose manifest is here.
type offer struct {
	appID string
	*manifest.Capability
}

// checkConditions finds the conditions and approvals that cannot work as they are written.
func (r *Report) checkConditions(g *governanceFile) {
	for _, deny := range g.rules.Denies() {
		r.checkCondition(g, deny.When, nil, r.offersOf(&deny.Rule, ""))
	}
	r.checkBudgets(g)
	for _, o := range g.rules.Originators() {
		for i, guard := range o.Guards {
			if guard == (policy.Guard{}) {
				continue
			}
			// A rule's conditions are never evaluated for a capability that needs a context type which it lacks.
			rule := &o.Rules[i]
			offers := slices.DeleteFunc(r.offersOf(rule, o.AppID),
				func(c offer) bool { return lackingTypes(rule, c.Capability) != nil })
			r.checkCondition(g, guard.When, nil, offers)
			r.checkBypass(o, i)
			if guard.Approval != nil {
				r.checkCondition(g, guard.Approval.When, guard.When, offers)
				r.checkGroups(g, guard.Approval)
			}
		}
	}
}

// offersOf lists the capabilities that a rule names. It leaves out the originator's own, which it can never use.
func (r *Report) offersOf(rule *policy.Rule, originator string) (offers []offer) {
	for _, s := range r.sidecars {
		if s.offers == nil || s.AppID == originator {
			continue
		}
		for _, c := range s.offers.Capabilities {
			if rules.Names(rule, s.AppID, c.ID) {
				offers = append(offers, offer{s.AppID, c})
			}
		}
	}
	return offers
}

// checkCondition compares a condition with the capabilities that it is for. Before, unless nil, is the condition that
// must be true for this one to be evaluated.
func (r *Report) checkCondition(g *governanceFile, when, before *policy.Condition, offers []offer) {
	if when == nil {
		return
	}
	if when.Reads("user.verified", "user.claims") && g.Users == nil {
		r.Problems = append(r.Problems, problemAt(when.Place,
			"reads user.verified or user.claims, but no user is ever verified; add `users` to %s", g.path))
	}
	for _, fact := range when.Facts() {
		var lacking, declared []string
		for _, o := range offers {
			if !o.HasFact(fact.Name) {
				lacking = append(lacking, o.ID+" at "+o.appID)
				declared = slices.AppendSeq(declared, maps.Keys(o.Facts))
			}
		}
		byNone := len(lacking) == len(offers)
		if len(lacking) == 0 || fact.Optional && !byNone {
			continue
		}
		slices.Sort(declared)
		found := fmt.Sprintf("reads facts.%s, which is not among the `facts` of %s%s",
			fact.Name, policy.ShortList(lacking), yamlfile.Suggest(fact.Name, declared))
		const fix = "declare it in the manifest, or narrow `to` and `capabilities`"
		switch {
		case fact.Optional:
			r.Warnings = append(r.Warnings, problemAt(when.Place, "%s, so it is always absent; %s", found, fix))
		case !byNone && (choosesOffers(when) || choosesOffers(before)):
			r.Warnings = append(r.Warnings, problemAt(when.Place, "%s, so that work may be denied; %s", found, fix))
		default:
			r.Problems = append(r.Problems, problemAt(when.Place, "%s, so that work is denied; %s", found, fix))
		}
	}
}

// choosesOffers reports whether a condition tells capabilities apart. It may then read a fact only of those that
// declare it.
func choosesOffers(c *policy.Condition) bool {
	return c != nil && c.Reads("capability.id", "capability.inputs_sha256", "delegate.id", "delegate.labels")
}

// checkGroups finds a group in which nobody could approve. With sign_in, only the issuer knows who is in a group.
func (r *Report) checkGroups(g *governanceFile, approval *policy.ApprovalRule) {
	if g.SignIn != nil {
		return
	}
	var groups, withRole []string
	for _, operator := range g.Operators {
		groups = append(groups, operator.Groups...)
		if len(operator.Roles) > 0 {
			withRole = append(withRole, operator.Groups...)
		}
	}
	for _, group := range approval.By {
		switch {
		case !slices.Contains(groups, group):
			r.Problems = append(r.Problems, problemAt(approval.Place,
				"the group %s has no member%s; add it to the `groups` of one of the `operators` in %s",
				group, yamlfile.Suggest(group, groups), g.path))
		case !slices.Contains(withRole, group):
			r.Problems = append(r.Problems, problemAt(approval.Place,
				"no member of the group %s has a role, so none can approve; give one `roles: [viewer]` in %s",
				group, g.path))
		}
	}
}

// checkBypass warns of a rule whose `when` limits nothing, because another rule allows the same work without one. It
// accepts a `when` that only says where an approval is needed.
func (r *Report) checkBypass(o *policy.Originator, position int) {
	rule, guard := &o.Rules[position], o.Guards[position]
	if guard.When == nil || guard.Approval != nil && guard.Approval.When == nil {
		return
	}
	senders := rule.Via
	if senders == nil {
		senders = []string{""}
	}
	for _, via := range senders {
		for _, capability := range rule.Capabilities {
			hop := rules.Hop{To: rule.To, Capability: capability, ContextTypes: rule.ContextTypes}
			for other := range o.Allowing(via, hop) {
				if o.Guards[other] == (policy.Guard{}) {
					r.Warnings = append(r.Warnings, problemAt(guard.When.Place,
						"when this is false, rule %s still allows %s, with no approval; "+
							"narrow that rule, or put the limit under `deny`",
						o.Rules[other].ID, capability))
					return
				}
			}
		}
	}
}

// problemAt gives a message to a place.
func problemAt(place yamlfile.Problem, format string, args ...any) yamlfile.Problem {
	place.Message = fmt.Sprintf(format, args...)
	return place
}
