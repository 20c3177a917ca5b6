package policytest

import (
	"slices"
	"strings"

	"imdp/internal/governance/policy"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// Expectation is what a case asks of the outcome. Only the decision is required, and an empty field matches anything.
type Expectation struct {
	Decision   policy.Decision     `json:"decision"`
	ReasonCode protocol.ReasonCode `json:"reason_code,omitzero"`
	RuleID     string              `json:"rule_id,omitzero"`
	// By is sorted, without repeats.
	By []string `json:"by,omitempty"`
}

func readExpectation(v yamlfile.Value) Expectation {
	expect := v.Get("expect")
	if expect.Text() == "" {
		expect.Problem("is missing; write allow, deny or approval")
	}
	decision := expect.OneOf(string(policy.Allowed), string(policy.Denied), string(policy.NeedsApproval))
	e := Expectation{Decision: policy.Decision(decision)}
	// A key with no value is a problem, because ignoring it would let the case pass for another reason.
	if rule := v.Get("rule"); rule.Written() {
		e.RuleID = rule.Required(`give the rule's id, in quotes if it is like "#1"`).Label()
	}
	if code := v.Get("reason_code"); code.Written() {
		e.ReasonCode = readReasonCode(code)
		if e.Decision != policy.Denied {
			code.Problem("is only for `expect: deny`")
		}
	}
	if by := v.Get("by"); by.Written() {
		e.By = policy.Approvers{by.Strings(yamlfile.Value.Label)}.Groups()
		if e.By == nil {
			by.Problem("names no group; list the groups, as in [finance], or remove the key")
		}
		if e.Decision != policy.NeedsApproval {
			by.Problem("is only for `expect: approval`")
		}
	}
	return e
}

func readReasonCode(v yamlfile.Value) protocol.ReasonCode {
	codes := []string{string(protocol.ReasonChain)}
	for _, code := range policy.ReasonCodes {
		codes = append(codes, string(code))
	}
	code := strings.ToUpper(v.Text())
	if !slices.Contains(codes, code) {
		v.Problem("must be one of %s; a test knows no budgets, rates or suspensions", strings.Join(codes, ", "))
	}
	return protocol.ReasonCode(code)
}

func (e Expectation) isMetBy(o policy.Outcome) bool {
	return e.Decision == o.Decision &&
		(e.ReasonCode == "" || e.ReasonCode == o.ReasonCode) &&
		(e.RuleID == "" || e.RuleID == o.RuleID) &&
		(e.By == nil || slices.Equal(e.By, o.By.Groups()))
}

func (e Expectation) String() string {
	o := policy.Outcome{Decision: e.Decision, ReasonCode: e.ReasonCode, RuleID: e.RuleID}
	if e.By != nil {
		o.By = policy.Approvers{e.By}
	}
	return o.String()
}
