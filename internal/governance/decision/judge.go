package decision

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// judge applies the originator's policy, whoever the sender is (RFC 8.3). It returns a denial, or
// the originator's entry, having set d's terms from it. Denials that waiting cannot mend come first.
func (t *turn) judge(s standing, r *protocol.Request, d *ledger.Delegation) (*policy.Originator, *protocol.Decision) {
	if broken := s.chain.CheckHop(r.Delegate); broken != nil { // RFC 8.1, 8.2
		return nil, deny(
			protocol.ReasonChain,
			"%s; the work needs a shorter chain, in which no app comes twice",
			broken.Message,
		)
	}
	via := ""
	if s.root != nil {
		if via = s.chain.Sender(); !s.root.Open() {
			return nil, parentEnded()
		}
	}
	o := t.policy.Originator(r.AppID)
	if o == nil {
		return nil, deny(
			protocol.ReasonNoRule,
			"the policy has no entry for %s; add one under originators, with a rule that allows %s",
			r.AppID,
			hop(r, via),
		)
	}
	match := o.Match(via, r.Delegate, r.CapabilityID, d.Terms.ContextTypes)
	d.RuleID = match.RuleID
	models, anyModel := o.AllowedModels(r.Models)
	switch {
	case match.Reason == protocol.ReasonNoRule:
		return nil, deny(match.Reason, "no rule of %s allows %s; add one to its may_delegate", r.AppID, hop(r, via))
	case match.Reason != "":
		return nil, deny(
			match.Reason,
			"rule %s of %s does not allow the context %s; add that to the rule's context_types, or leave it out of the context",
			match.RuleID,
			r.AppID,
			listed(match.Missing),
		)
	case r.ConsentTier > o.ConsentTier:
		return nil, deny(protocol.ReasonConsentTier, "%s needs consent tier %d and %s has %d; raise its consent_tier",
			r.CapabilityID, r.ConsentTier, r.AppID, o.ConsentTier)
	case !anyModel:
		return nil, deny(
			protocol.ReasonModel,
			"%s may use none of the models of %s (%s); add one of them to its models",
			r.AppID,
			r.CapabilityID,
			listed(r.Models),
		)
	}
	d.Terms.Models, d.Terms.ConsentTier = models, o.ConsentTier
	if o.Budget != nil {
		d.Terms.DefaultMaxTokens = o.Budget.DefaultMaxTokens
	}
	d.Terms.MaxTokens = cmp.Or(r.MaxTokens, d.Terms.DefaultMaxTokens)
	return o, t.checkLimits(o, r.AppID, reservation(d))
}

func parentEnded() *protocol.Decision {
	return deny(
		protocol.ReasonChain,
		"the parent delegation has ended; a sub-delegation must be made while its parent is open",
	)
}

func reservation(d *ledger.Delegation) int64 {
	if d.Terms.MaxTokens == nil {
		return 0
	}
	return *d.Terms.MaxTokens
}

func (t *turn) checkLimits(o *policy.Originator, originator string, tokens int64) *protocol.Decision {
	budget, rate := o.Budget, o.Rate
	if budget != nil && tokens > budget.Tokens {
		return deny(
			protocol.ReasonBudget,
			"the delegation reserves %d tokens, more than the whole budget of %s (%d); raise budget.tokens, or lower the reservation",
			tokens,
			originator,
			budget.Tokens,
		)
	}
	if rate != nil && rate.Delegations == 0 {
		return deny(protocol.ReasonRate, "the rate of %s allows no delegations; raise rate.delegations", originator)
	}
	// Of two full windows, the one that ends later says how long to wait.
	var denial *protocol.Decision
	var until int64
	if budget != nil {
		w := ledger.WindowAt(originator, ledger.Budget, budget.Per, t.Now)
		if left := budget.Tokens - t.Used(w); tokens > left {
			denial, until = deny(
				protocol.ReasonBudget,
				"the delegation reserves %d tokens and %s has %d of %d left; wait until %s, or raise budget.tokens",
				tokens,
				originator,
				max(left, 0),
				budget.Tokens,
				endOf(w),
			), w.End
		}
	}
	if rate != nil {
		if w := ledger.WindowAt(
			originator,
			ledger.Rate,
			rate.Per,
			t.Now,
		); w.End > until &&
			t.Used(w) >= rate.Delegations {
			denial, until = deny(
				protocol.ReasonRate,
				"%s has made the %d delegations that its rate allows; wait until %s, or raise rate.delegations",
				originator,
				rate.Delegations,
				endOf(w),
			), w.End
		}
	}
	if denial != nil {
		denial.RetryAfterSeconds = async.Seconds(time.UnixMilli(until).Sub(t.Now))
	}
	return denial
}

// reserve takes a new ALLOW's share of the originator's budget and rate.
func (t *turn) reserve(o *policy.Originator, d *ledger.Delegation) {
	if o.Budget != nil {
		d.BudgetMS = o.Budget.Per.Milliseconds()
	}
	t.Charge(d, audit.Reserved, reservation(d))
	if o.Rate != nil {
		t.Spend(ledger.WindowAt(d.Originator, ledger.Rate, o.Rate.Per, t.Now), 1)
	}
}

func endOf(w ledger.Window) string { return time.UnixMilli(w.End).UTC().Format(time.RFC3339) }

func hop(r *protocol.Request, via string) string {
	if via != "" {
		via = " via " + via
	}
	return r.CapabilityID + " at " + r.Delegate + via
}

// listed keeps a reason, which is stored, short whatever the request lists.
func listed(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
