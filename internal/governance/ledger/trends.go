package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// maxUsageRows is the most rows of usage that one page of the console sums up.
const maxUsageRows = 20_000

// hourBeyondReach counts maxUsageRows rows back from the end of f's period, and returns the hour of the next row.
// If the period has no more rows than that, found is false.
func (s *Store) hourBeyondReach(ctx context.Context, f Filter) (hour int64, found bool, err error) {
	where := f.usageWhere()
	query := `SELECT a.hour FROM usage a` + where.SQL() + `ORDER BY a.hour DESC LIMIT 1 OFFSET ?`
	found, err = sqldb.Get(s.db.Read(ctx), []any{&hour}, query, where.Args(maxUsageRows)...)
	return hour, found, err
}

// Reach returns how far back from until, which is a whole hour, usage can be summed quickly. That is since, or a
// later hour in a mesh with very many routes. The period is always at least one hour long.
func (s *Store) Reach(ctx context.Context, since, until time.Time) (time.Time, error) {
	hour, found, err := s.hourBeyondReach(ctx, Filter{Since: since, Until: until})
	if !found {
		return since, err
	}
	return time.UnixMilli(min(hour+time.Hour.Milliseconds(), until.Add(-time.Hour).UnixMilli())), err
}

// Traffic sums up some delegations. Troubled counts those that failed, timed out or expired.
type Traffic struct{ Delegations, Denied, Troubled, Tokens int64 }

// Flow is the traffic from one app to another in the chains of one originator.
type Flow struct {
	Originator, Sender, Delegate string
	Traffic
}

// Flows sums up who delegated to whom, and returns at most the maxUsageRows busiest flows. It leaves out what was
// refused before a delegate was chosen.
func (s *Store) Flows(ctx context.Context, f Filter) ([]Flow, error) {
	where := f.usageWhere()
	where.And("a.delegate <> ''")
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (f Flow, err error) {
		err = row.Scan(&f.Originator, &f.Sender, &f.Delegate, &f.Delegations, &f.Denied, &f.Troubled, &f.Tokens)
		return f, err
	}, `SELECT a.originator, a.sender, a.delegate,
		CAST(sum(a.delegations) AS BIGINT), CAST(sum(a.denied) AS BIGINT),
		CAST(sum(a.failed + a.timeout + a.expired) AS BIGINT), CAST(sum(`+allTokens+`) AS BIGINT)
		FROM usage a`+where.SQL()+`GROUP BY a.originator, a.sender, a.delegate ORDER BY 4 DESC LIMIT ?`,
		where.Args(maxUsageRows)...)
}

// OpenWindows says how much is taken of the windows of each originator's own budget and rate that have not ended at now.
func (s *Store) OpenWindows(ctx context.Context, now time.Time) (map[Window]int64, error) {
	used := map[Window]int64{}
	return used, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var w Window
		var n int64
		err := row.Scan(&w.Holder, text(&w.Limit), &w.Start, &w.End, &n)
		used[w] = n
		return err
	}, `SELECT originator, kind, starts_at, ends_at, used FROM windows WHERE ends_at > ? AND kind IN (?, ?)`,
		now.UnixMilli(), string(Budget), string(Rate))
}
