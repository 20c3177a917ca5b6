package rules

import (
	"iter"
	"slices"

	"imdp/internal/protocol"
)

// Match is the result of checking one hop against an originator's rules.
type Match struct {
	// RuleID is the first rule that allows the hop or, for CONTEXT_TYPE, the one that lacks the fewest types.
	RuleID string
	// Reason is "" when the hop is allowed, and otherwise NO_RULE or CONTEXT_TYPE. Judge adds CONSENT_TIER and MODEL.
	Reason protocol.ReasonCode
	// Missing lists, for CONTEXT_TYPE, the context types that the rule lacks.
	Missing []string
}

// maxNearMisses is the most rules that are compared to find the most helpful denial.
const maxNearMisses = 8

// Match checks a hop to a delegate's capability. Via is the app that sub-delegates, or "" for the first hop.
// A single rule must allow all the context types: the types of two rules are not combined.
func (s *Set) Match(via, to, capability string, contextTypes []string) Match {
	return s.match(via, Hop{To: to, Capability: capability, ContextTypes: contextTypes})
}

func (s *Set) match(via string, hop Hop) Match {
	var nearMisses []*protocol.Rule
	for _, i := range s.naming(hop.To, hop.Capability) {
		rule := &s.Rules[i]
		if !AllowsVia(rule, via) {
			continue
		}
		if hop.allowsAll(rule) {
			return Match{RuleID: rule.ID}
		}
		if len(nearMisses) < maxNearMisses {
			nearMisses = append(nearMisses, rule)
		}
	}
	denial := Match{Reason: protocol.ReasonNoRule}
	for i, rule := range nearMisses {
		missing := slices.DeleteFunc(slices.Clone(hop.ContextTypes), func(t string) bool { return hop.allows(rule, t) })
		if i == 0 || len(missing) < len(denial.Missing) {
			denial = Match{RuleID: rule.ID, Reason: protocol.ReasonContextType, Missing: missing}
		}
	}
	return denial
}

// Allowing yields, in order, the position of every rule that would on its own let Match allow a hop.
func (s *Set) Allowing(via string, hop Hop) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, i := range s.naming(hop.To, hop.Capability) {
			if rule := &s.Rules[i]; AllowsVia(rule, via) && hop.allowsAll(rule) && !yield(i) {
				return
			}
		}
	}
}

// naming returns the positions of the rules for a capability of a delegate, in order.
func (s *Set) naming(to, capability string) []int {
	positions := slices.Concat(
		s.index[target{to, capability}], s.index[target{to, Any}],
		s.index[target{Any, capability}], s.index[target{Any, Any}],
	)
	slices.Sort(positions)
	return slices.Compact(positions)
}

// AllowsVia reports whether a rule is for the hops that via sends. Via is "" for the first hop.
func AllowsVia(r *protocol.Rule, via string) bool {
	return r.Via == nil || via != "" && Covers(r.Via, via)
}

// allowsAll reports whether a rule allows every context type of the hop.
func (h *Hop) allowsAll(rule *protocol.Rule) bool {
	return !slices.ContainsFunc(h.ContextTypes, func(t string) bool { return !h.allows(rule, t) })
}

func (h *Hop) allows(rule *protocol.Rule, contextType string) bool {
	if h.HasFacts && contextType == protocol.AnswerType {
		return slices.Contains(rule.ContextTypes, contextType)
	}
	return Covers(rule.ContextTypes, contextType)
}

// Covers reports whether a list of a rule has a name, or the wildcard.
func Covers(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return pattern == name || pattern == Any })
}
