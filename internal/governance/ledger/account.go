package ledger

import (
	"context"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/money"
	"imdp/internal/platform/sqldb"
)

// NamedBudget returns the kind of window for an item of the policy's `budgets`. A budget that comes to count something
// else, or for other holders, thus starts with empty windows.
func NamedBudget(id, each string, unit money.Unit) Limit {
	return Limit(string(unit) + " " + each + " " + id)
}

// Unit returns what the windows of a budget count.
func (l Limit) Unit() money.Unit {
	if strings.HasPrefix(string(l), string(money.USD)+" ") {
		return money.USD
	}
	return money.Tokens
}

// These begin the name of a holder under a budget for each user. The first two are followed by the user's hash, and
// the third by an originator. Work with no user has the holder "".
const (
	AssertedUser    = "user:"
	VerifiedUser    = "verified:"
	UnverifiedUsers = "unverified:"
)

// Account is the allowance of one holder under one budget, in whichever window.
type Account struct {
	Limit  Limit  `json:"l"`
	Holder string `json:"h,omitzero"`
	// OfUser says that the hash of the delegation's user follows Holder. A new user has no hash before the ALLOW.
	OfUser bool  `json:"u,omitzero"`
	PerMS  int64 `json:"p"`
}

// WindowAt returns the account's window for a charge of d at time t.
func (a Account) WindowAt(d *Delegation, t time.Time) Window {
	if a.OfUser {
		a.Holder += d.User.UserHash
	}
	return WindowAt(a.Holder, a.Limit, time.Duration(a.PerMS)*time.Millisecond, t)
}

// SetAccounts says where the charge of d will count. The account of the originator's own budget goes in BudgetMS,
// where the first release looks for it.
func (d *Delegation) SetAccounts(accounts []Account) {
	d.BudgetMS = 0
	d.Terms.Accounts = nil
	for _, a := range accounts {
		if a.Limit == Budget {
			d.BudgetMS = a.PerMS
		} else {
			d.Terms.Accounts = append(d.Terms.Accounts, a)
		}
	}
}

func (d *Delegation) accounts() []Account {
	if d.BudgetMS == 0 {
		return d.Terms.Accounts
	}
	return append([]Account{{Limit: Budget, Holder: d.Originator, PerMS: d.BudgetMS}}, d.Terms.Accounts...)
}

// Charge replaces what an ALLOW costs, in tokens and in money. It prices the tokens by the ALLOW's own tariff and by
// d.Meter. The charge counts in the budgets and the windows in which the ALLOW was given, even if those have ended.
func (b *Batch) Charge(d *Delegation, settlement audit.Settlement, tokens int64) {
	cost := d.Terms.Tariff.Cost(tokens, d.Meter.Usage())
	for _, a := range d.accounts() {
		b.Spend(a.WindowAt(d, time.UnixMilli(d.AllowedAt())), a.Limit.Unit().Pick(tokens-d.Tokens, cost-d.USD))
	}
	d.Settlement = settlement
	d.Tokens = tokens
	d.USD = cost
}

// Holder is whoever has one allowance under a budget.
type Holder struct {
	// Key is an originator, the value of a label or a user's id. It is empty for the allowance that is shared by work
	// with no such label or no user, and for the last two cases below.
	Key string `json:"key"`
	// Verified tells a verified user from a caller who only asserts the same id.
	Verified bool `json:"verified,omitzero"`
	// UnverifiedOf is the originator whose unverified users share the allowance.
	UnverifiedOf string `json:"unverified_of,omitzero"`
	Erased       bool   `json:"erased,omitzero"`
}

// Balance is how much one holder has used of a window.
type Balance struct {
	Holder
	Used int64
}

// BalanceQuery asks for the Most fullest of the windows that differ from Window only in their holder.
type BalanceQuery struct {
	Window Window
	Most   int
	// OfUsers says that the budget is for each user.
	OfUsers bool
	// Key, unless empty, selects the holders with that key.
	Key string
}

// Balances lists the holders who have used some of a window, fullest first.
func (s *Store) Balances(ctx context.Context, q BalanceQuery) ([]Balance, error) {
	db := s.db.Read(ctx)
	where := &sqldb.Where{}
	where.And("ends_at = ? AND kind = ? AND starts_at = ? AND used > 0",
		q.Window.End, string(q.Window.Limit), q.Window.Start)
	if q.OfUsers && q.Key != "" {
		var hash string
		if _, err := sqldb.Get(db, []any{digest(&hash)}, selectUserHash, q.Key); err != nil {
			return nil, err
		}
		where.And("originator IN (?, ?)", AssertedUser+hash, VerifiedUser+hash)
	} else {
		where.Equal("originator", q.Key)
	}
	query := `SELECT originator, used FROM windows` + where.SQL() + `ORDER BY used DESC, originator LIMIT ?`
	balances, err := sqldb.Select(db, func(row sqldb.Row) (b Balance, err error) {
		err = row.Scan(&b.Key, &b.Used)
		return b, err
	}, query, where.Args(q.Most)...)
	for i := 0; i < len(balances) && q.OfUsers && err == nil; i++ {
		balances[i].Holder, err = s.userHolder(ctx, balances[i].Key)
	}
	return balances, err
}

// userHolder reads the name of a holder under a budget for each user.
func (s *Store) userHolder(ctx context.Context, name string) (h Holder, _ error) {
	if originator, found := strings.CutPrefix(name, UnverifiedUsers); found || name == "" {
		return Holder{UnverifiedOf: originator}, nil
	}
	hash, verified := strings.CutPrefix(strings.TrimPrefix(name, AssertedUser), VerifiedUser)
	const query = `SELECT user_id FROM users WHERE user_hash = ?`
	found, err := sqldb.Get(s.db.Read(ctx), []any{&h.Key}, query, binary(hash))
	h.Verified = verified
	h.Erased = !found
	return h, err
}
