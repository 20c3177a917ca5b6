// Package rules matches a hop against an originator's permissions (RFC 8.3). Governance decides by it, and a sidecar
// uses it to leave out of its lists what could never be allowed. It does no I/O, and knows nothing of budgets.
package rules

import (
	"slices"

	"imdp/internal/protocol"
)

// Any is the wildcard, which matches every name.
const Any = "*"

// Set is one originator's permissions, ready for matching. It never changes, so it is safe to share.
type Set struct {
	protocol.Permissions
	// index maps each delegate and capability to the positions of the rules that name them. With it, a decision takes
	// no longer under 10,000 rules than under ten, unless most of them are for the same delegate and capability.
	index map[target][]int
	// byDelegate has the same positions by delegate alone.
	byDelegate map[string][]int
}

type target struct{ to, capability string }

// NewSet indexes the permissions.
func NewSet(p protocol.Permissions) *Set {
	s := &Set{Permissions: p, index: map[target][]int{}, byDelegate: map[string][]int{}}
	for i, rule := range p.Rules {
		for _, capability := range rule.Capabilities {
			t := target{rule.To, capability}
			s.index[t] = append(s.index[t], i)
		}
		if len(rule.Capabilities) > 0 {
			s.byDelegate[rule.To] = append(s.byDelegate[rule.To], i)
		}
	}
	return s
}

// Hop is one delegation, as far as permissions concern it.
type Hop struct {
	To, Capability string
	ContextTypes   []string
	// HasFacts means that a rule allows an answer only if it names that context type. An answer could change what was
	// judged or approved by the facts.
	HasFacts bool
	// ConsentTier and Models are what the capability needs.
	ConsentTier int
	Models      []string
}

// Judge applies the rules, the consent tier and the models to a hop. Via is the app that sub-delegates, or "" for the
// first hop. If the hop is allowed, models are those that its agent may use.
func (s *Set) Judge(via string, hop Hop) (match Match, models []string) {
	match = s.match(via, hop)
	models, anyModel := s.AllowedModels(hop.Models)
	switch {
	case match.Reason != "":
	case hop.ConsentTier > s.ConsentTier:
		match.Reason = protocol.ReasonConsentTier
	case !anyModel:
		match.Reason = protocol.ReasonModel
	}
	return match, models
}

// Reaches reports whether some rule allows some capability of a delegate. Via is as for Judge.
func (s *Set) Reaches(via, to string) bool {
	applies := func(i int) bool { return AllowsVia(&s.Rules[i], via) }
	return slices.ContainsFunc(s.byDelegate[to], applies) || slices.ContainsFunc(s.byDelegate[Any], applies)
}

// AllowedModels applies the function of that name to the originator's models.
func (s *Set) AllowedModels(wanted []string) (models []string, ok bool) {
	return AllowedModels(s.Models, wanted)
}

// AllowedModels returns the models that an agent may use, given the models that its capability wants. If the
// capability names none, they are all that are allowed. If it names some and none is allowed, ok is false.
func AllowedModels(allowed, wanted []string) (models []string, ok bool) {
	models = []string{}
	if len(wanted) == 0 || slices.Contains(wanted, Any) {
		return append(models, allowed...), len(wanted) == 0 || len(allowed) > 0
	}
	for _, model := range wanted {
		if Covers(allowed, model) {
			models = append(models, model)
		}
	}
	return models, len(models) > 0
}
