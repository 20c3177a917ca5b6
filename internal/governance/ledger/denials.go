package ledger

import (
	"cmp"
	"context"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Denials searches the audit log for denied REQUESTs and VERIFYs. The reason may be empty.
func (s *Store) Denials(ctx context.Context, q Search, reason protocol.ReasonCode) (Found[audit.Entry], error) {
	where := q.where("a.at")
	where.And("a.reason_code IS NOT NULL")
	where.Equal("a.reason_code", string(reason))
	l := q.lookup()
	l.terms = l.terms.with(byReason, cmp.Or(string(reason), anyReason))
	rows, err := search(ctx, s, l, q.Limit+1, scanEntry, selectEntries, where)
	return pageOf(rows, q.Limit, seqOfEntry), err
}

// Reasons counts the latest denials, at most limit of them, by their reason.
func (s *Store) Reasons(ctx context.Context, limit int) (map[protocol.ReasonCode]int64, error) {
	const query = `SELECT reason_code, count(*)
		FROM (SELECT reason_code FROM audit WHERE reason_code IS NOT NULL ORDER BY seq DESC LIMIT ?) latest
		GROUP BY reason_code`
	counts := map[protocol.ReasonCode]int64{}
	return counts, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var reason protocol.ReasonCode
		var n int64
		err := row.Scan(text(&reason), &n)
		counts[reason] = n
		return err
	}, query, limit)
}
