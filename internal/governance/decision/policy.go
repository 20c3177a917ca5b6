package decision

import (
	"cmp"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// checkPolicy applies the originator's policy, whoever the sender is (RFC 8.3), and sets the rule and the terms of d.
// It returns the approval that is needed, or nil, and a denial, or nil. It returns both only if a budget or the rate
// denies. Those are checked last, so that a sender is told to try later only when that can help.
func (j *judge) checkPolicy(c provenChain, d *ledger.Delegation) (*policy.Approval, *protocol.Decision) {
	if broken := c.apps.CheckHop(d.Delegate); broken != nil { // RFC 8.1, 8.2
		return nil, deny(protocol.ReasonChain,
			"%s; the work needs a shorter chain, in which no app comes twice",
			broken.Message)
	}
	if c.root != nil && !c.root.Open() {
		return nil, parentEnded()
	}
	verdict := j.policy.Judge(new(policyRequest(d, j.labels(), j.Now)))
	d.RuleID = verdict.RuleID
	if verdict.ReasonCode != "" {
		return nil, deny(verdict.ReasonCode, "%s", verdict.Reason)
	}
	o := verdict.Originator
	d.Terms.ReadFacts = d.Terms.ReadFacts || verdict.ReadFacts
	d.Terms.Models = verdict.Models
	d.Terms.ConsentTier = o.ConsentTier
	d.Terms.DefaultMaxTokens = policy.DefaultMaxTokens(verdict.Budgets)
	d.Terms.MaxTokens = cmp.Or(d.Terms.Needs.MaxTokens, d.Terms.DefaultMaxTokens)
	d.Terms.Tariff = j.policy.Prices().TariffFor(verdict.Models)
	j.setAccounts(d, verdict.Budgets)
	return verdict.Approval, j.checkBudgetsAndRate(d, &verdict)
}

// labels returns the apps' labels, or nil if the policy has no use for them.
func (j *judge) labels() ledger.Labels {
	if !j.policy.ReadsLabels() {
		return nil
	}
	return j.Labels()
}

// policyRequest returns what a policy judges of a delegation. It uses only what the ledger keeps, so a past request can
// be judged again. That is exact unless d.Terms.Needs is nil or d.FactsErased().
func policyRequest(d *ledger.Delegation, labels ledger.Labels, now time.Time) policy.Request {
	app := func(id string) condition.App {
		own, listed := labels[id]
		return condition.App{ID: id, Labels: own, Unlisted: !listed}
	}
	chain := d.Key.ID().Chain(d.Originator)
	r := policy.Request{
		Input: condition.Input{
			Facts: d.Facts,
			User: condition.User{
				ID: d.User.UserID, Verified: d.Terms.UserVerified, Claims: d.Claims, Erased: d.User.Erased(),
			},
			Originator: app(d.Originator),
			Sender:     app(chain.Sender()),
			Delegate:   app(d.Delegate),
			Capability: condition.Capability{ID: d.CapabilityID, InputsSHA256: d.Terms.InputsSHA256},
			Depth:      len(chain),
			Now:        now,
		},
		ContextTypes: d.Terms.ContextTypes,
	}
	if needs := d.Terms.Needs; needs != nil {
		r.ConsentTier = needs.ConsentTier
		r.Models = needs.Models
	}
	return r
}

// SetPolicy applies p to new requests. Delegations that were already allowed keep their terms.
func (s *Service) SetPolicy(p *policy.Policy) {
	s.policy.Store(p)
	if p.BeyondRules() {
		s.shutOutFirstRelease()
	}
}
