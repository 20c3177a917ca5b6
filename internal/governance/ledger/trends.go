package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
)

// maxFlows bounds the lines of a graph.
const maxFlows = 20_000

// Traffic sums up some delegations. Troubled counts those that failed, timed out or expired.
type Traffic struct{ Delegations, Denied, Troubled, Tokens int64 }

// Flow is the traffic from one app to another in the chains of one originator.
type Flow struct {
	Originator, Sender, Delegate string
	Traffic
}

// Flows sums up who delegated to whom, and returns at most the maxFlows busiest flows. It leaves out what was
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
		where.Args(maxFlows)...)
}

// OpenWindows returns how much is used of the current windows of each originator's own budget and rate.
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
