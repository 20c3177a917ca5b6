package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// endColumns maps each final status to what counts it in the usage table.
var endColumns = map[protocol.Status]string{
	protocol.StatusSuccess: "success", protocol.StatusPartial: "partial", protocol.StatusFailed: "failed + questions",
	protocol.StatusTimeout: "timeout", protocol.StatusRejected: "rejected", StatusExpired: "expired",
}

// Delegations searches the delegations. Status and id may be empty. A root's id also finds the rest of its chain.
func (s *Store) Delegations(
	ctx context.Context, q Search, status protocol.Status, id protocol.ID,
) (Found[*Delegation], error) {
	search := searcher[*Delegation]{
		Search: q,
		newest: `SELECT seq FROM delegations WHERE seq <= ? ORDER BY seq DESC LIMIT 1`,
		narrow: func() ([]span, error) { return s.spansOf(ctx, q.Filter, status) },
		seq:    func(d *Delegation) int64 { return d.Seq },
	}
	where := q.where("a.created_at")
	where.Equal("a.status", string(status))
	switch {
	case id != "":
		whereDelegation(where, id)
	case status == protocol.StatusPending || status == protocol.StatusRunning:
		where.And("a.expires_at > 0")
	default:
		search.read = newestFirst(s.db.Read(ctx), scanDelegation, selectDelegations, where, "a.seq")
		return search.run(ctx, s)
	}
	// The other cases have an index, so one query is enough. The "+ 0" stops the planner from using the index on seq.
	read := newestFirst(s.db.Read(ctx), scanDelegation, selectDelegations, where, "a.seq + 0")
	rows, err := read(span{1, cmp.Or(q.Before, math.MaxInt64) - 1}, q.Limit+1)
	return search.page(rows), err
}

// whereDelegation selects one sub-delegation, or a root with its chain. An empty id selects all.
func whereDelegation(where *sqldb.Where, id protocol.ID) {
	if id.Root() != id {
		where.And("a.chain_key = ?", []byte(id))
	} else if id != "" {
		whereKeyUnder(where, string(id))
	}
}

func whereKeyUnder(where *sqldb.Where, prefix string) {
	first, end := keysUnder(prefix)
	where.And("a.chain_key >= ? AND a.chain_key < ?", first, end)
}

// spansOf uses the usage table to find the ranges of seq that can have matches, so that a search skips the hours
// that have none.
func (s *Store) spansOf(ctx context.Context, f Filter, status protocol.Status) ([]span, error) {
	f.Since = time.Time{}
	f.Until = time.Time{}
	if f == (Filter{}) && status == "" {
		return everything, nil
	}
	// Usage is kept for longer than delegations are, so hours before the oldest delegation are skipped.
	const firstAndLast = `SELECT created_at FROM delegations
		WHERE seq IN ((SELECT min(seq) FROM delegations), (SELECT max(seq) FROM delegations))`
	times, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[int64], firstAndLast)
	if err != nil || len(times) == 0 {
		return nil, err
	}
	f.Since = time.UnixMilli(slices.Min(times)).Add(-24 * time.Hour)
	_, tooMany, err := s.hourBeyondReach(ctx, Filter{UserID: f.UserID, Since: f.Since})
	if err != nil || tooMany {
		return everything, err
	}
	where := f.usageWhere()
	if column, ended := endColumns[status]; ended {
		where.And(column + " > 0")
	}
	query := `SELECT min(a.first_seq), max(a.last_seq) FROM usage a` + where.SQL() + `GROUP BY a.hour ORDER BY 2 DESC`
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (within span, err error) {
		err = row.Scan(&within.first, &within.last)
		return within, err
	}, query, where.Args()...)
}

// Chain returns up to limit delegations of the chain that id belongs to, in order of arrival.
func (s *Store) Chain(ctx context.Context, originator string, id protocol.ID, limit int) ([]*Delegation, error) {
	where := &sqldb.Where{}
	where.And("a.originator = ?", originator)
	whereKeyUnder(where, string(id.Root())+"~"+originator)
	query := selectDelegations + where.SQL() + `ORDER BY a.chain_key LIMIT ?`
	chain, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query, where.Args(limit)...)
	slices.SortFunc(chain, byArrival)
	return chain, err
}
