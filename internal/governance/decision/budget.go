package decision

import (
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// checkBudgetsAndRate returns a denial if a budget or the rate has no room for d, and otherwise nil. Of several denials
// it returns the one that lasts longest. It runs in the same transaction as reserve, so concurrent requests cannot
// overspend.
func (j *judge) checkBudgetsAndRate(d *ledger.Delegation, verdict *policy.Verdict) (denial *protocol.Decision) {
	keepLongest := func(next *protocol.Decision) {
		if denial == nil || next != nil && lastsLonger(next, denial) {
			denial = next
		}
	}
	for _, s := range j.shortfalls(d, verdict.Budgets) {
		keepLongest(j.denyShortfall(s))
	}
	keepLongest(j.checkRate(verdict.Originator.Rate, d.Originator))
	return denial
}

// lastsLonger reports whether denial a applies for longer than b. A denial with no time to retry applies for ever.
func lastsLonger(a, b *protocol.Decision) bool {
	return b.RetryAfterSeconds != 0 && (a.RetryAfterSeconds == 0 || a.RetryAfterSeconds > b.RetryAfterSeconds)
}

func (j *judge) checkRate(rate *policy.Rate, originator string) *protocol.Decision {
	if rate == nil {
		return nil
	}
	if rate.Delegations == 0 {
		return deny(protocol.ReasonRate, "the rate of %s allows no delegations; raise rate.delegations", originator)
	}
	w := ledger.WindowAt(originator, ledger.Rate, rate.Per, j.Now)
	if j.Used(w) < rate.Delegations {
		return nil
	}
	return j.retryAfter(w, deny(protocol.ReasonRate,
		"%s has made the %d delegations that its rate allows; wait until %s, or raise rate.delegations",
		originator, rate.Delegations, endOf(w)))
}

// retryAfter makes a denial tell the sender to wait until w ends.
func (j *judge) retryAfter(w ledger.Window, denial *protocol.Decision) *protocol.Decision {
	denial.RetryAfterSeconds = async.Seconds(time.UnixMilli(w.End).Sub(j.Now))
	return denial
}

func endOf(w ledger.Window) string { return time.UnixMilli(w.End).UTC().Format(time.RFC3339) }

// reservation returns the tokens that an ALLOW of d reserves.
func reservation(d *ledger.Delegation) int64 {
	if d.Terms.MaxTokens == nil {
		return 0
	}
	return *d.Terms.MaxTokens
}

// reserve counts a new ALLOW against its budgets and its originator's rate.
func (j *judge) reserve(d *ledger.Delegation) {
	o := j.policy.Originator(d.Originator)
	j.Charge(d, audit.Reserved, reservation(d))
	if o.Rate != nil {
		j.Spend(ledger.WindowAt(d.Originator, ledger.Rate, o.Rate.Per, j.Now), 1)
	}
}

// settle closes an ALLOW and sets its charge. Tokens that cannot be read cost the whole reservation. So do missing
// tokens, unless no VERIFY was allowed, in which case the work cannot have started.
func (j *judge) settle(d *ledger.Delegation, tokens *protocol.Tokens) {
	reported := tokens.Reported()
	switch {
	case d.Meter != nil:
		j.chargeMetered(d, reported)
	case reported != nil:
		j.Charge(d, audit.Reported, reported.Used())
		j.charges = append(j.charges, charge{d.Originator, "reported", d.Tokens})
	case tokens != nil || d.VerifiedAt != 0:
		j.Charge(d, audit.Assumed, reservation(d))
		j.charges = append(j.charges, charge{d.Originator, "assumed", d.Tokens})
	default:
		j.Charge(d, audit.Released, 0)
	}
	if d.Open() {
		j.close(d)
		j.stopWaitingBelow(d, parentIsOver)
	}
}
