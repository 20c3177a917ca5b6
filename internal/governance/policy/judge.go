package policy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// Request is one hop, with all that a policy may judge of it.
type Request struct {
	condition.Input
	ContextTypes []string `json:"context_types,omitempty"`
	// ConsentTier and Models are what the capability needs.
	ConsentTier int      `json:"consent_tier,omitzero"`
	Models      []string `json:"models,omitempty"`
}

// via returns the app that sub-delegates, or "" for the first hop.
func (r *Request) via() string {
	if r.Depth > 1 {
		return r.Sender.ID
	}
	return ""
}

func (r *Request) hop() rules.Hop {
	return rules.Hop{
		To:           r.Delegate.ID,
		Capability:   r.Capability.ID,
		ContextTypes: r.ContextTypes,
		HasFacts:     r.Facts != "",
		ConsentTier:  r.ConsentTier,
		Models:       r.Models,
	}
}

func (r *Request) describe() string {
	if via := r.via(); via != "" {
		return r.Capability.ID + " at " + r.Delegate.ID + " via " + via
	}
	return r.Capability.ID + " at " + r.Delegate.ID
}

// Verdict is a policy's answer. A request is denied if there is a ReasonCode. Otherwise it needs approval if there is
// an Approval, and is allowed if there is none.
type Verdict struct {
	ReasonCode protocol.ReasonCode
	// Reason is one line for people. It never quotes a fact or a claim.
	Reason string
	// RuleID is the rule that allows, denies or first asks for approval. It is "" for NO_RULE.
	RuleID string
	// Condition is the one that caused a denial, or nil.
	Condition *Condition
	Approval  *Approval

	// Originator is the entry that gives the terms, and Models are those that the agent may use. A denial has neither.
	Originator *Originator
	Models     []string
	// Budgets are those that must have room. A denial has none.
	Budgets []*Budget
	// ReadFacts says that the verdict depends on the facts or on inputs_sha256, so the delegate must confirm them.
	ReadFacts bool
}

// Approval is what all the matching rules together ask for.
type Approval struct {
	By Approvers
	// Expires is the shortest time that any of them gives.
	Expires time.Duration
}

// Judge decides a request by the rules, the consent tier, the models, `deny`, the conditions and `approval`. It reads
// nothing but its arguments, so it knows nothing of suspensions, the shape of the chain or how full a budget is.
func (p *Policy) Judge(r *Request) Verdict {
	o := p.Originator(r.Originator.ID)
	if o == nil {
		return denial(protocol.ReasonNoRule, "",
			"the policy has no entry for %s; add one under originators, with a rule that allows %s",
			r.Originator.ID, r.describe())
	}
	hop := r.hop()
	match, models := o.Judge(r.via(), hop)
	if match.Reason != "" {
		return explainMatch(r, o, match)
	}
	verdict := Verdict{RuleID: match.RuleID, Models: models}
	if p.beyondRules {
		// The copy keeps r off the heap when there are no conditions.
		e := condition.NewEvaluation(new(r.Input))
		verdict = p.applyDenies(r, e)
		if verdict.ReasonCode == "" {
			verdict = o.applyGuards(r, e, hop)
		}
		if verdict.ReasonCode == "" {
			verdict.Models = models
			verdict = p.applyBudgets(r, e, verdict)
		}
		verdict.ReadFacts = e.ReadFacts()
	}
	if verdict.ReasonCode == "" {
		// Which rules allow an answer depends on whether there are facts.
		verdict.ReadFacts = verdict.ReadFacts || slices.Contains(r.ContextTypes, protocol.AnswerType)
		verdict.Originator = o
		if o.Budget != nil {
			verdict.Budgets = append(verdict.Budgets, o.Budget)
		}
	}
	return verdict
}

// applyDenies returns the denial by the first item of `deny` that holds or cannot be evaluated, or the zero Verdict.
func (p *Policy) applyDenies(r *Request, e *condition.Evaluation) Verdict {
	for i := range p.denies {
		deny := &p.denies[i]
		if !rules.Names(&deny.Rule, r.Delegate.ID, r.Capability.ID) {
			continue
		}
		holds, err := deny.When.holds(e)
		if err != nil {
			return notEvaluated(r, e, deny.ID, deny.When, err)
		}
		if holds {
			verdict := denial(protocol.ReasonDenyRule, deny.ID, "rule %s denies %s", deny.ID, r.describe())
			verdict.Condition = deny.When
			if deny.When != nil {
				verdict.Reason += fmt.Sprintf(" when `%s`", deny.When)
			}
			return verdict
		}
	}
	return Verdict{}
}

// applyGuards looks at every rule whose names allow the hop. One whose `when` is false allows nothing and asks for
// nothing. A condition that cannot be evaluated denies, even if another rule allows: it might have asked for approval.
func (o *Originator) applyGuards(r *Request, e *condition.Evaluation, hop rules.Hop) Verdict {
	var allowed Verdict
	firstFalse := -1
	for i := range o.Allowing(r.via(), hop) {
		id, guard := o.Rules[i].ID, o.Guards[i]
		holds, err := guard.When.holds(e)
		if err != nil {
			return notEvaluated(r, e, id, guard.When, err)
		}
		if !holds {
			if firstFalse < 0 {
				firstFalse = i
			}
			continue
		}
		allowed.RuleID = cmp.Or(allowed.RuleID, id)
		if guard.Approval == nil {
			continue
		}
		needed, err := guard.Approval.When.holds(e)
		if err != nil {
			return notEvaluated(r, e, id, guard.Approval.When, err)
		}
		if needed {
			allowed.addApproval(id, guard.Approval)
		}
	}
	if allowed.RuleID != "" {
		return allowed
	}
	id, when := o.Rules[firstFalse].ID, o.Guards[firstFalse].When
	verdict := denial(protocol.ReasonCondition, id,
		"rule %s of %s allows %s only when `%s`, and that is false", id, r.Originator.ID, r.describe(), when)
	verdict.Condition = when
	return verdict
}

func (v *Verdict) addApproval(ruleID string, rule *ApprovalRule) {
	if v.Approval == nil {
		v.RuleID = ruleID
		v.Approval = &Approval{Expires: rule.Expires}
	}
	v.Approval.Expires = min(v.Approval.Expires, rule.Expires)
	if !slices.ContainsFunc(v.Approval.By, func(by []string) bool { return slices.Equal(by, rule.By) }) {
		v.Approval.By = append(v.Approval.By, rule.By)
	}
}

func notEvaluated(r *Request, e *condition.Evaluation, ruleID string, when *Condition, cause error) Verdict {
	verdict := denial(protocol.ReasonCondition, ruleID,
		"the condition `%s` of rule %s cannot be evaluated: %v", when, ruleID, cause)
	if e.ReadFacts() && r.Facts == "" && r.Capability.InputsSHA256 == "" {
		verdict.Reason += fmt.Sprintf("; the sidecar of %s does not state facts, and must be upgraded", r.Sender.ID)
	}
	verdict.Condition = when
	return verdict
}

func explainMatch(r *Request, o *Originator, match rules.Match) Verdict {
	originator := r.Originator.ID
	switch match.Reason {
	case protocol.ReasonNoRule:
		return denial(match.Reason, "",
			"no rule of %s allows %s; add one to its may_delegate", originator, r.describe())
	case protocol.ReasonContextType:
		if slices.Equal(match.Missing, []string{protocol.AnswerType}) {
			return denial(match.Reason, match.RuleID,
				`rule %s of %s does not allow answers to questions; add %s to its context_types `+
					`("*" covers it only for a capability without facts)`,
				match.RuleID, originator, protocol.AnswerType)
		}
		return denial(match.Reason, match.RuleID,
			"rule %s of %s does not allow the context %s; "+
				"add that to the rule's context_types, or leave it out of the context",
			match.RuleID, originator, ShortList(match.Missing))
	case protocol.ReasonConsentTier:
		return denial(match.Reason, match.RuleID,
			"%s needs consent tier %d and %s has %d; raise its consent_tier",
			r.Capability.ID, r.ConsentTier, originator, o.ConsentTier)
	}
	return denial(protocol.ReasonModel, match.RuleID,
		"%s may use none of the models of %s (%s); add one of them to its models",
		originator, r.Capability.ID, ShortList(r.Models))
}

func denial(code protocol.ReasonCode, ruleID, format string, args ...any) Verdict {
	return Verdict{ReasonCode: code, RuleID: ruleID, Reason: fmt.Sprintf(format, args...)}
}

// ShortList joins the first few names, so that a stored reason stays short however many names a request lists.
func ShortList(names []string) string { return plain.List(names, 5) }
