package policytest

import (
	"cmp"
	"fmt"

	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// Result is how one case went.
type Result struct {
	File     string      `json:"file"`
	Line     int         `json:"line"`
	Name     string      `json:"name"`
	Passed   bool        `json:"passed"`
	Expected Expectation `json:"expected"`
	// Decided always has a reason.
	Decided policy.Outcome `json:"decided"`
}

// Run judges every case by p.
func (f *File) Run(p *policy.Policy) []Result {
	results := make([]Result, len(f.cases))
	for i, c := range f.cases {
		place, decided := c.at.Describe(""), judge(p, &c.request)
		results[i] = Result{
			File:     place.File,
			Line:     place.Line,
			Name:     cmp.Or(c.name, fmt.Sprint("case ", i+1)),
			Passed:   c.expect.isMetBy(decided),
			Expected: c.expect,
			Decided:  decided,
		}
	}
	return results
}

// judge checks the chain and then the policy, as governance does.
func judge(p *policy.Policy, r *policy.Request) policy.Outcome {
	chain := protocol.Chain{r.Originator.ID, r.Sender.ID}[:r.Depth]
	if broken := chain.CheckHop(r.Delegate.ID); broken != nil {
		return policy.Outcome{Decision: policy.Denied, ReasonCode: protocol.ReasonChain, Reason: broken.Message}
	}
	verdict := p.Judge(r)
	outcome := verdict.Outcome()
	if verdict.ReasonCode == "" {
		outcome.Reason = explainRule(&verdict)
	} else if when := verdict.Condition; when != nil {
		outcome.Reason += fmt.Sprintf(" (%s:%d)", when.Place.File, when.Place.Line)
	}
	return outcome
}

// explainRule says why the verdict's rule allows a request, or asks for approval.
func explainRule(v *policy.Verdict) string {
	var guard policy.Guard
	for i, rule := range v.Originator.Rules {
		if rule.ID == v.RuleID {
			guard = v.Originator.Guards[i]
		}
	}
	text := "rule " + v.RuleID + " matches"
	if guard.When != nil {
		text += fmt.Sprintf(", and `%s` is true", guard.When)
	}
	switch {
	case guard.Approval == nil:
		return text + "; no rule asks for approval"
	case guard.Approval.When == nil:
		return text + "; it always asks for approval"
	case v.Approval == nil:
		return text + fmt.Sprintf("; it asks for no approval, because `%s` is false", guard.Approval.When)
	}
	return text + fmt.Sprintf("; it asks for approval, because `%s` is true", guard.Approval.When)
}
