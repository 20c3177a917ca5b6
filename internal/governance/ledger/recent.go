package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// endColumns names the column of usage that counts each way to end.
var endColumns = map[protocol.Status]string{
	protocol.StatusSuccess: "success", protocol.StatusPartial: "partial", protocol.StatusFailed: "failed",
	protocol.StatusTimeout: "timeout", protocol.StatusRejected: "rejected", StatusExpired: "expired",
}

// Delegations searches the delegations. Status and id may be empty; a root's id also finds the rest of its chain.
func (s *Store) Delegations(
	ctx context.Context,
	q Search,
	status protocol.Status,
	id protocol.ID,
) (Found[*Delegation], error) {
	w := walk[*Delegation]{
		Search: q, began: time.Now(), seq: func(d *Delegation) int64 { return d.Seq },
		newest: `SELECT seq FROM delegations WHERE seq <= ? ORDER BY seq DESC LIMIT 1`,
	}
	c := where("TRUE")
	q.apply(c, "a.created_at")
	c.equal("a.status", string(status))
	// Filter knows every table as a, and selectDelegations calls this one d.
	c.clause = strings.ReplaceAll(c.clause, " a.", " d.")
	switch {
	case id.Root() != id:
		c.and("d.chain_key = ?", []byte(id))
	case id != "":
		c.startsWith(Key(id + "~"))
	case status == protocol.StatusPending || status == protocol.StatusRunning:
		c.and("d.expires_at > 0")
	default:
		w.narrow = func() ([]span, error) { return s.spansOf(ctx, q.Filter, status) }
		w.read = newestFirst(s.db.Read(ctx), scanDelegation, selectDelegations, c, "d.seq")
		return w.run(ctx, s)
	}
	// These have an index of their own, and the + 0 keeps the planner from preferring that of seq.
	rows, err := newestFirst(
		s.db.Read(ctx),
		scanDelegation,
		selectDelegations,
		c,
		"d.seq + 0",
	)(
		span{1, cmp.Or(q.Before, math.MaxInt64) - 1},
		q.Limit+1,
	)
	return w.page(rows), err
}

// startsWith keeps the delegations whose key has a prefix that ends in ~, after which comes \x7f.
func (c *conditions) startsWith(prefix Key) {
	c.and("d.chain_key >= ? AND d.chain_key < ?", []byte(prefix), []byte(prefix[:len(prefix)-1]+"\x7f"))
}

// spansOf asks usage where the matches are, so that a search skips the hours that have none.
func (s *Store) spansOf(ctx context.Context, f Filter, status protocol.Status) ([]span, error) {
	if f.Since, f.Until = (time.Time{}), (time.Time{}); f == (Filter{}) && status == "" {
		return everything, nil
	}
	// Usage outlives the delegations, so most of it is of no use here.
	oldest, err := sqldb.Select(
		s.db.Read(ctx),
		sqldb.Column[int64],
		`SELECT created_at FROM delegations WHERE seq IN ((SELECT min(seq) FROM delegations), (SELECT max(seq) FROM delegations))`,
	)
	if err != nil || len(oldest) == 0 {
		return nil, err
	}
	scope := Filter{UserID: f.UserID, Since: time.UnixMilli(slices.Min(oldest)).Add(-24 * time.Hour)}
	if _, tooMany, err := s.hourBeyondReach(ctx, scope); err != nil || tooMany {
		return everything, err
	}
	f.Since = scope.Since
	c := f.ofUsage()
	if column, ended := endColumns[status]; ended {
		c.and("a." + column + " > 0")
	}
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (within span, err error) {
		err = row.Scan(&within.first, &within.last)
		return within, err
	}, `SELECT min(a.first_seq), max(a.last_seq) FROM usage a`+c.clause+` GROUP BY a.hour ORDER BY 2 DESC`, c.args...)
}

// Chain returns up to limit delegations of the chain that id belongs to, in order of arrival.
func (s *Store) Chain(ctx context.Context, originator string, id protocol.ID, limit int) ([]*Delegation, error) {
	c := where("d.originator = ?", originator)
	c.startsWith(KeyOf(originator, id.Root()))
	chain, err := sqldb.Select(
		s.db.Read(ctx),
		scanDelegation,
		selectDelegations+c.clause+` ORDER BY d.chain_key LIMIT ?`,
		append(c.args, limit)...)
	slices.SortFunc(chain, func(a, b *Delegation) int { return cmp.Compare(a.Seq, b.Seq) })
	return chain, err
}
