package policy

import (
	"slices"

	"imdp/internal/protocol"
)

// Match is what the rules say of one hop.
type Match struct {
	// RuleID is the first rule that allows the hop or, for CONTEXT_TYPE, one that comes close.
	RuleID string
	// Reason is "" when the hop is allowed, and otherwise NO_RULE or CONTEXT_TYPE.
	Reason protocol.ReasonCode
	// Missing lists, for CONTEXT_TYPE, the context types that the rule lacks.
	Missing []string
}

// nearMisses bounds the search for the rule that makes the most helpful denial.
const nearMisses = 8

// anyDepth files the rules that have no `via`. It is not a valid name.
const anyDepth = ""

type target struct{ to, capability string }

// index lists, in order, the positions of the rules that name each thing. A match
// tries only the shortest lists that must hold its rule; one index by all four
// fields would instead grow with the product of each rule's lists.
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

// candidates is a union of the index's lists.
type candidates [4][]int

func (c candidates) size() int { return len(c[0]) + len(c[1]) + len(c[2]) + len(c[3]) }

func fewer(a, b candidates) candidates {
	if b.size() < a.size() {
		return b
	}
	return a
}

// Match judges a hop to a delegate's capability. Via is the app that sub-delegates, or "" at depth 1.
// One rule must allow all the context types: two rules never add up.
func (o *Originator) Match(via, to, capability string, contextTypes []string) Match {
	x := &o.index
	byVia := candidates{x.byVia[anyDepth]}
	if via != "" {
		byVia[1], byVia[2] = x.byVia[via], x.byVia[Any]
	}
	forHop := fewer(byVia, candidates{
		x.byTarget[target{to, capability}],
		x.byTarget[target{to, Any}],
		x.byTarget[target{Any, capability}],
		x.byTarget[target{Any, Any}],
	})
	forAll := forHop
	for _, contextType := range contextTypes {
		forAll = fewer(forAll, candidates{x.byType[contextType], x.byType[Any]})
	}

	first := len(o.Rules)
	for _, list := range forAll {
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

	denial, seen := Match{Reason: protocol.ReasonNoRule}, 0
	for _, list := range forHop {
		for _, i := range list {
			rule := &o.Rules[i]
			if !rule.isFor(via, to, capability) {
				continue
			}
			missing := slices.DeleteFunc(slices.Clone(contextTypes), func(t string) bool { return !rule.lacks(t) })
			if seen == 0 || len(missing) < len(denial.Missing) {
				denial = Match{RuleID: rule.ID, Reason: protocol.ReasonContextType, Missing: missing}
			}
			if seen++; seen == nearMisses {
				return denial
			}
		}
	}
	return denial
}

func (r *Rule) isFor(via, to, capability string) bool {
	return (r.To == to || r.To == Any) && covers(r.Capabilities, capability) &&
		(r.Via == nil || via != "" && covers(r.Via, via))
}

func (r *Rule) lacks(contextType string) bool { return !covers(r.ContextTypes, contextType) }
