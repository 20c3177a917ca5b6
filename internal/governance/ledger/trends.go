package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// usageReach is the most rows of usage that a page may wait for.
const usageReach = 20_000

// ofUsage is the filter as conditions on usage, for its user's rows or else for everybody's.
func (f Filter) ofUsage() *conditions {
	c := where("TRUE")
	if f.UserID == "" {
		c.and("a.user_hash = ?", []byte{})
	}
	f.apply(c, "a.hour")
	return c
}

// hourBeyondReach is the latest hour that does not fit in usageReach, counting back from the end of f's period.
func (s *Store) hourBeyondReach(ctx context.Context, f Filter) (hour int64, found bool, err error) {
	c := f.ofUsage()
	found, err = sqldb.Get(s.db.Read(ctx), []any{&hour},
		`SELECT a.hour FROM usage a`+c.clause+` ORDER BY a.hour DESC LIMIT 1 OFFSET ?`, append(c.args, usageReach)...)
	return hour, found, err
}

// Reach says how far back from until, a whole hour, usage can be summed quickly:
// to since, or to a later hour in a mesh with very many routes. It is always at least an hour.
func (s *Store) Reach(ctx context.Context, since, until time.Time) (time.Time, error) {
	hour, found, err := s.hourBeyondReach(ctx, Filter{Since: since, Until: until})
	if !found {
		return since, err
	}
	return time.UnixMilli(min(hour+time.Hour.Milliseconds(), until.Add(-time.Hour).UnixMilli())), err
}

// Traffic sums up some delegations. Troubled counts those that failed, timed out or expired.
type Traffic struct{ Delegations, Denied, Troubled, Tokens int64 }

// Flow is what one app asked of another on an originator's authority.
type Flow struct {
	Originator, Sender, Delegate string
	Traffic
}

// Flows sums up who delegated to whom. It leaves out what was refused before a delegate was chosen.
func (s *Store) Flows(ctx context.Context, f Filter) ([]Flow, error) {
	c := f.ofUsage()
	c.and("a.delegate <> ''")
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (f Flow, err error) {
		err = row.Scan(&f.Originator, &f.Sender, &f.Delegate, &f.Delegations, &f.Denied, &f.Troubled, &f.Tokens)
		return f, err
	}, `SELECT a.originator, a.sender, a.delegate, CAST(sum(a.delegations) AS BIGINT), CAST(sum(a.denied) AS BIGINT),
		CAST(sum(a.failed + a.timeout + a.expired) AS BIGINT), CAST(sum(a.reserved + a.reported + a.assumed) AS BIGINT)
		FROM usage a`+c.clause+` GROUP BY a.originator, a.sender, a.delegate`, c.args...)
}

// Spending is the tokens of the delegations that an originator began in one hour, by settlement.
type Spending struct {
	// Hour is in Unix milliseconds.
	Hour                        int64
	Originator                  string
	Reported, Assumed, Reserved int64
}

// Spendings lists tokens by hour and originator.
func (s *Store) Spendings(ctx context.Context, f Filter) ([]Spending, error) {
	c := f.ofUsage()
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (s Spending, err error) {
		err = row.Scan(&s.Hour, &s.Originator, &s.Reported, &s.Assumed, &s.Reserved)
		return s, err
	}, `SELECT a.hour, a.originator, CAST(sum(a.reported) AS BIGINT), CAST(sum(a.assumed) AS BIGINT), CAST(sum(a.reserved) AS BIGINT)
		FROM usage a`+c.clause+` GROUP BY a.hour, a.originator`, c.args...)
}

// OpenWindows says how much is taken of each budget and rate window that has not ended at now.
func (s *Store) OpenWindows(ctx context.Context, now time.Time) (map[Window]int64, error) {
	used := map[Window]int64{}
	return used, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var w Window
		var n int64
		err := row.Scan(&w.Originator, text(&w.Limit), &w.Start, &w.End, &n)
		used[w] = n
		return err
	}, `SELECT originator, kind, starts_at, ends_at, used FROM windows WHERE ends_at > ?`, now.UnixMilli())
}
