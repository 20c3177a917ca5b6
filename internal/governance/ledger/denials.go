package ledger

import (
	"context"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Denials searches the audit log for denied REQUESTs and VERIFYs. The reason may be empty.
func (s *Store) Denials(ctx context.Context, q Search, reason protocol.ReasonCode) (Found[audit.Entry], error) {
	c := where("a.reason_code IS NOT NULL")
	q.apply(c, "a.at")
	c.equal("a.reason_code", string(reason))
	return walk[audit.Entry]{
		Search: q, began: time.Now(), seq: func(e audit.Entry) int64 { return e.Seq },
		newest: `SELECT seq FROM audit WHERE reason_code IS NOT NULL AND seq <= ? ORDER BY seq DESC LIMIT 1`,
		read:   newestFirst(s.db.Read(ctx), scanEntry, selectEntries, c, "a.seq"),
	}.run(ctx, s)
}

// Reasons counts the latest denials, at most limit of them, by their reason.
func (s *Store) Reasons(ctx context.Context, limit int) (map[protocol.ReasonCode]int64, error) {
	counts := map[protocol.ReasonCode]int64{}
	return counts, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var reason protocol.ReasonCode
		var n int64
		err := row.Scan(text(&reason), &n)
		counts[reason] = n
		return err
	}, `SELECT reason_code, count(*) FROM (SELECT reason_code FROM audit WHERE reason_code IS NOT NULL ORDER BY seq DESC LIMIT ?) latest GROUP BY reason_code`, limit)
}
