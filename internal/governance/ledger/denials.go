package ledger

import (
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
	search := searcher[audit.Entry]{
		Search: q,
		newest: `SELECT seq FROM audit WHERE reason_code IS NOT NULL AND seq <= ? ORDER BY seq DESC LIMIT 1`,
		read:   newestFirst(s.db.Read(ctx), scanEntry, selectEntries, where, "a.seq"),
		seq:    func(e audit.Entry) int64 { return e.Seq },
	}
	return search.run(ctx, s)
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
