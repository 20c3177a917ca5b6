package policy

import (
	"slices"

	"imdp/internal/protocol"
)

// Match is the result of checking one hop against an originator's rules.
type Match struct {
	// RuleID is the first rule that allows the hop or, for CONTEXT_TYPE, the one that lacks the fewest types.
	RuleID string
	// Reason is "" when the hop is allowed, and otherwise NO_RULE or CONTEXT_TYPE.
	Reason protocol.ReasonCode
	// Missing lists, for CONTEXT_TYPE, the context types that the rule lacks.
	Missing []string
}

// maxNearMisses is the most rules that are compared to find the most helpful denial.
const maxNearMisses = 8

type target struct{ to, capability string }

// indexRules maps each delegate and capability to the positions of the rules that name them. With it, a decision
// takes no longer under 10,000 rules than under ten, unless most of them are for the same delegate and capability.
func indexRules(rules []Rule) map[target][]int {
	index := map[target][]int{}
	for i, rule := range rules {
		for _, capability := range rule.Capabilities {
			t := target{rule.To, capability}
			index[t] = append(index[t], i)
		}
	}
	return index
}

// Match checks a hop to a delegate's capability. Via is the app that sub-delegates, or "" for the first hop.
// A single rule must allow all the context types: the types of two rules are not combined.
func (o *Originator) Match(via, to, capability string, contextTypes []string) Match {
	positions := slices.Concat(
		o.index[target{to, capability}], o.index[target{to, Any}],
		o.index[target{Any, capability}], o.index[target{Any, Any}],
	)
	slices.Sort(positions)
	var nearMisses []*Rule
	for _, i := range positions {
		rule := &o.Rules[i]
		if !rule.allowsVia(via) {
			continue
		}
		if !slices.ContainsFunc(contextTypes, rule.lacks) {
			return Match{RuleID: rule.ID}
		}
		if len(nearMisses) < maxNearMisses {
			nearMisses = append(nearMisses, rule)
		}
	}
	denial := Match{Reason: protocol.ReasonNoRule}
	for i, rule := range nearMisses {
		missing := slices.DeleteFunc(slices.Clone(contextTypes), func(t string) bool { return !rule.lacks(t) })
		if i == 0 || len(missing) < len(denial.Missing) {
			denial = Match{RuleID: rule.ID, Reason: protocol.ReasonContextType, Missing: missing}
		}
	}
	return denial
}

func (r *Rule) allowsVia(via string) bool { return r.Via == nil || via != "" && covers(r.Via, via) }

func (r *Rule) lacks(contextType string) bool { return !covers(r.ContextTypes, contextType) }
