package policy

import (
	"strings"

	"imdp/internal/protocol"
)

// Decision is what a policy says of a request, in the words of `imdp policy test` and `imdp policy replay`.
type Decision string

// The decisions.
const (
	Allowed       Decision = "allow"
	Denied        Decision = "deny"
	NeedsApproval Decision = "approval"
)

// ReasonCodes lists the reasons for which Judge denies.
var ReasonCodes = []protocol.ReasonCode{
	protocol.ReasonNoRule, protocol.ReasonContextType, protocol.ReasonConsentTier, protocol.ReasonModel,
	protocol.ReasonDenyRule, protocol.ReasonCondition,
}

// Outcome is the part of a verdict that people read and compare.
type Outcome struct {
	Decision   Decision            `json:"decision"`
	ReasonCode protocol.ReasonCode `json:"reason_code,omitzero"`
	RuleID     string              `json:"rule_id,omitzero"`
	By         Approvers           `json:"by,omitempty"`
	Reason     string              `json:"reason,omitzero"`
}

// Outcome sums up the verdict.
func (v *Verdict) Outcome() Outcome {
	switch {
	case v.ReasonCode != "":
		return Outcome{Decision: Denied, ReasonCode: v.ReasonCode, RuleID: v.RuleID, Reason: v.Reason}
	case v.Approval != nil:
		return Outcome{Decision: NeedsApproval, RuleID: v.RuleID, By: v.Approval.By}
	}
	return Outcome{Decision: Allowed, RuleID: v.RuleID}
}

// String leaves out the reason, as in "deny (DENY_RULE, rule too-large)" or "approval by finance (rule refunds)".
func (o Outcome) String() string {
	text := string(o.Decision)
	if len(o.By) > 0 {
		text += " by " + o.By.String()
	}
	var details []string
	if o.ReasonCode != "" {
		details = append(details, string(o.ReasonCode))
	}
	if o.RuleID != "" {
		details = append(details, "rule "+o.RuleID)
	}
	if details != nil {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}
