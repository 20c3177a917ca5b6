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

// anyDepth is the key in the index for rules that have no `via`. It is not a valid app id.
const anyDepth = ""

type target struct{ to, capability string }

// index maps each value of a rule's fields to the positions of the rules that have it, in ascending order. Match
// reads only the shortest lists that must contain the matching rule, so its cost does not grow with the policy.
type index struct {
	byTarget map[target][]int
	byVia    map[string][]int
	byType   map[string][]int
}

func newIndex(rules []Rule) index {
	x := index{map[target][]int{}, map[string][]int{}, map[string][]int{}}
	for i, rule := range rules {
		for _, capability := range rule.Capabilities {
			t := target{rule.To, capability}
			x.byTarget[t] = append(x.byTarget[t], i)
		}
		for _, contextType := range rule.ContextTypes {
			x.byType[contextType] = append(x.byType[contextType], i)
		}
		for _, via := range rule.Via {
			x.byVia[via] = append(x.byVia[via], i)
		}
		if rule.Via == nil {
			x.byVia[anyDepth] = append(x.byVia[anyDepth], i)
		}
	}
	return x
}

// candidates are the rules in up to four of the index's lists.
type candidates [4][]int

func (c candidates) size() int { return len(c[0]) + len(c[1]) + len(c[2]) + len(c[3]) }

func fewer(a, b candidates) candidates {
	if b.size() < a.size() {
		return b
	}
	return a
}

// Match checks a hop to a delegate's capability. Via is the app that sub-delegates, or "" for the first hop.
// A single rule must allow all the context types: the types of two rules are not combined.
func (o *Originator) Match(via, to, capability string, contextTypes []string) Match {
	forHop := o.index.forHop(via, to, capability)
	shortest := forHop
	for _, contextType := range contextTypes {
		shortest = fewer(shortest, candidates{o.index.byType[contextType], o.index.byType[Any]})
	}

	first := len(o.Rules)
	for _, list := range shortest {
		for _, i := range list {
			if i >= first {
				break
			}
			if rule := &o.Rules[i]; rule.isFor(via, to, capability) && !slices.ContainsFunc(contextTypes, rule.lacks) {
				first = i
			}
		}
	}
	if first < len(o.Rules) {
		return Match{RuleID: o.Rules[first].ID}
	}
	return o.nearestMiss(forHop, via, to, capability, contextTypes)
}

// forHop returns candidates that include every rule for the hop, whatever its context types.
func (x *index) forHop(via, to, capability string) candidates {
	byVia := candidates{x.byVia[anyDepth]}
	if via != "" {
		byVia = candidates{x.byVia[anyDepth], x.byVia[via], x.byVia[Any]}
	}
	return fewer(byVia, candidates{
		x.byTarget[target{to, capability}],
		x.byTarget[target{to, Any}],
		x.byTarget[target{Any, capability}],
		x.byTarget[target{Any, Any}],
	})
}

// nearestMiss explains why no rule allows a hop.
func (o *Originator) nearestMiss(rules candidates, via, to, capability string, contextTypes []string) Match {
	denial := Match{Reason: protocol.ReasonNoRule}
	seen := 0
	for _, i := range slices.Concat(rules[:]...) {
		rule := &o.Rules[i]
		if !rule.isFor(via, to, capability) {
			continue
		}
		missing := slices.DeleteFunc(slices.Clone(contextTypes), func(t string) bool { return !rule.lacks(t) })
		if seen == 0 || len(missing) < len(denial.Missing) {
			denial = Match{RuleID: rule.ID, Reason: protocol.ReasonContextType, Missing: missing}
		}
		seen++
		if seen == maxNearMisses {
			break
		}
	}
	return denial
}

func (r *Rule) isFor(via, to, capability string) bool {
	return (r.To == to || r.To == Any) && covers(r.Capabilities, capability) &&
		(r.Via == nil || via != "" && covers(r.Via, via))
}

func (r *Rule) lacks(contextType string) bool { return !covers(r.ContextTypes, contextType) }
