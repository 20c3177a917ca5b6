package decision

import (
	"fmt"
	"strconv"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// This file says whose allowance a delegation uses under each budget, and whether that has room.

// limitOf returns the kind of window in which a budget counts.
func limitOf(b *policy.Budget) ledger.Limit {
	if b.ID == "" {
		return ledger.Budget
	}
	return ledger.NamedBudget(b.ID, string(b.Each), b.Unit)
}

// accountOf returns the allowance that d uses under a budget. The originator pays for every hop of its chain, so the
// labels are its own.
func (j *judge) accountOf(d *ledger.Delegation, b *policy.Budget) ledger.Account {
	a := ledger.Account{Limit: limitOf(b), PerMS: b.Per.Milliseconds()}
	switch {
	case b.Each == policy.EachOriginator:
		a.Holder = d.Originator
	case b.Each != policy.EachUser:
		a.Holder = j.labels()[d.Originator][b.Each.Label()]
	case d.User.UserID == "" && !d.User.Erased():
		// All work with no user shares the allowance that has no holder.
	case d.Terms.UserVerified:
		a.Holder, a.OfUser = ledger.VerifiedUser, true
	case j.usersChecked:
		// A caller could otherwise get a new allowance by making up a name.
		a.Holder = ledger.UnverifiedUsers + d.Originator
	default:
		a.Holder, a.OfUser = ledger.AssertedUser, true
	}
	return a
}

// setAccounts says where the charge of d will count, if it is allowed.
func (j *judge) setAccounts(d *ledger.Delegation, budgets []*policy.Budget) {
	accounts := make([]ledger.Account, len(budgets))
	for i, b := range budgets {
		accounts[i] = j.accountOf(d, b)
		if accounts[i].OfUser && d.User.UserHash == "" {
			d.User.UserHash = j.UserHash(d.User.UserID)
		}
	}
	d.SetAccounts(accounts)
}

// shortfall is a budget that has no room for a reservation. Needed and used are in the budget's unit.
type shortfall struct {
	*policy.Budget
	account      ledger.Account
	window       ledger.Window
	needed, used int64
}

// shortfalls returns those of the budgets that have no room for the reservation of d.
func (j *judge) shortfalls(d *ledger.Delegation, budgets []*policy.Budget) (list []shortfall) {
	cost := d.Terms.Tariff.Cost(reservation(d), nil)
	for _, b := range budgets {
		s := shortfall{Budget: b, account: j.accountOf(d, b), needed: b.Unit.Pick(reservation(d), cost)}
		s.window = s.account.WindowAt(d, j.Now)
		s.used = j.Used(s.window)
		if s.needed > s.Limit-s.used || s.uncountable() {
			list = append(list, s)
		}
	}
	return list
}

// uncountable reports whether the reservation may cost more than any delegation can be charged.
func (s shortfall) uncountable() bool { return s.Unit == money.USD && s.needed >= int64(money.MaxCost) }

func (j *judge) denyShortfall(s shortfall) *protocol.Decision {
	holder := s.holder(func(name string) string { return name })
	budget, key := "budget of "+holder, "budget.tokens"
	if s.ID != "" {
		budget, key = "budget "+s.ID, fmt.Sprintf("%s of budget %s", s.Unit, s.ID)
		holder = fmt.Sprintf("budget %s, for %s,", s.ID, holder)
	}
	needed := s.figure(s.needed)
	if s.Unit == money.Tokens {
		needed += " tokens"
	}
	switch {
	case s.uncountable():
		return deny(protocol.ReasonBudget,
			"the delegation reserves %s or more, which is too much for one; lower the reservation", money.MaxCost)
	case s.needed > s.Limit:
		return deny(protocol.ReasonBudget,
			"the delegation reserves %s, more than the whole %s (%s); raise %s, or lower the reservation",
			needed, budget, s.figure(s.Limit), key)
	}
	return j.retryAfter(s.window, deny(protocol.ReasonBudget,
		"the delegation reserves %s and %s has %s of %s left; wait until %s, or raise %s",
		needed, holder, s.figure(max(s.Limit-s.used, 0)), s.figure(s.Limit), endOf(s.window), key))
}

// figure writes money with its sign, and tokens as a bare number.
func (s shortfall) figure(n int64) string {
	if s.Unit == money.USD {
		return money.Amount(n).String()
	}
	return strconv.FormatInt(n, 10)
}

// holder says whose allowance it is. It never names a user, because a reason is kept after an erasure.
func (s shortfall) holder(quote func(string) string) string {
	label := s.Each.Label()
	switch {
	case s.Each == policy.EachOriginator:
		return quote(s.account.Holder)
	case label != "" && s.account.Holder == "":
		return "the apps with no " + quote(label)
	case label != "":
		return quote(label) + " " + quote(s.account.Holder)
	case s.account.OfUser:
		return "this user"
	case s.account.Holder == "":
		return "work with no user"
	}
	return "the originator's unverified users"
}
