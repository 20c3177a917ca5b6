package decision

import (
	"cmp"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// checkPolicy applies the originator's policy, whoever the sender is (RFC 8.3), and sets the rule and the terms of d.
// It returns a denial, or nil. The budget and the rate are checked last, so that a sender is told to wait only when
// waiting can help.
func (j *judge) checkPolicy(c provenChain, r *protocol.Request, d *ledger.Delegation) *protocol.Decision {
	if broken := c.apps.CheckHop(r.Delegate); broken != nil { // RFC 8.1, 8.2
		return deny(protocol.ReasonChain,
			"%s; the work needs a shorter chain, in which no app comes twice",
			broken.Message)
	}
	via := ""
	if c.root != nil {
		if !c.root.Open() {
			return parentEnded()
		}
		via = c.apps.Sender()
	}
	o := j.policy.Originator(r.AppID)
	if o == nil {
		return deny(protocol.ReasonNoRule,
			"the policy has no entry for %s; add one under originators, with a rule that allows %s",
			r.AppID, describeHop(r, via))
	}
	match, models := o.Judge(via, rules.Hop{
		To:           r.Delegate,
		Capability:   r.CapabilityID,
		ContextTypes: d.Terms.ContextTypes,
		ConsentTier:  r.ConsentTier,
		Models:       r.Models,
	})
	d.RuleID = match.RuleID
	switch match.Reason {
	case "":
	case protocol.ReasonNoRule:
		return deny(match.Reason, "no rule of %s allows %s; add one to its may_delegate", r.AppID, describeHop(r, via))
	case protocol.ReasonContextType:
		return deny(match.Reason,
			"rule %s of %s does not allow the context %s; "+
				"add that to the rule's context_types, or leave it out of the context",
			match.RuleID, r.AppID, shortList(match.Missing))
	case protocol.ReasonConsentTier:
		return deny(protocol.ReasonConsentTier,
			"%s needs consent tier %d and %s has %d; raise its consent_tier",
			r.CapabilityID, r.ConsentTier, r.AppID, o.ConsentTier)
	default:
		return deny(protocol.ReasonModel,
			"%s may use none of the models of %s (%s); add one of them to its models",
			r.AppID, r.CapabilityID, shortList(r.Models))
	}
	d.Terms.Models = models
	d.Terms.ConsentTier = o.ConsentTier
	if o.Budget != nil {
		d.Terms.DefaultMaxTokens = o.Budget.DefaultMaxTokens
	}
	d.Terms.MaxTokens = cmp.Or(r.MaxTokens, d.Terms.DefaultMaxTokens)
	return j.checkBudgetAndRate(o, r.AppID, reservation(d))
}

func describeHop(r *protocol.Request, via string) string {
	if via != "" {
		via = " via " + via
	}
	return r.CapabilityID + " at " + r.Delegate + via
}
