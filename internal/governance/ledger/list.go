package ledger

import (
	"context"
	"slices"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Delegation returns the delegation of an originator with this id, or nil.
func (s *Store) Delegation(ctx context.Context, originator string, id protocol.ID) (*Delegation, error) {
	const query = selectDelegations + ` WHERE a.chain_key = ? AND a.originator = ?`
	return s.oneDelegation(ctx, query, []byte(KeyOf(originator, id)), originator)
}

// oneDelegation returns the first row of a query, or nil.
func (s *Store) oneDelegation(ctx context.Context, query string, args ...any) (*Delegation, error) {
	rows, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query, args...)
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0], err
}

// Delegations searches the delegations. Status and id may be empty. A root's id also finds the rest of its chain.
func (s *Store) Delegations(
	ctx context.Context, q Search, status protocol.Status, id protocol.ID,
) (Found[*Delegation], error) {
	l := q.lookup()
	where := q.where("a.created_at")
	whereStatus(where, status)
	isOpen := status == protocol.StatusPending || status == protocol.StatusRunning
	if id != "" || isOpen {
		whereDelegation(where, id)
		if id == "" {
			where.And("a.expires_at > 0")
		}
		// These have an index, so one query is enough. The "+ 0" stops the planner from using the index on seq.
		where.And("a.seq + 0 <= ?", l.seqs.last)
		query := selectDelegations + where.SQL() + `ORDER BY a.seq + 0 DESC LIMIT ?`
		rows, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query, where.Args(q.Limit+1)...)
		return pageOf(rows, q.Limit, seqOfDelegation), err
	}
	if status != "" && status != protocol.StatusSuccess {
		// This lets the planner use delegations_unsuccessful.
		where.And("a.status NOT IN ('PENDING', 'RUNNING', 'SUCCESS')")
	}
	// A delegation has the seq, time, parties and user of its first audit entry, so the log's index serves here too.
	// The log also has the entries of delegations that have been deleted.
	_, err := sqldb.Get(s.db.Read(ctx), []any{&l.seqs.first}, `SELECT COALESCE(min(seq), 1) FROM delegations`)
	if err != nil {
		return Found[*Delegation]{}, err
	}
	rows, err := search(ctx, s, l, q.Limit+1, scanDelegation, selectDelegations, where)
	return pageOf(rows, q.Limit, seqOfDelegation), err
}

// whereStatus selects a status. A delegation that has asked a question counts as INPUT_REQUIRED, and not as FAILED.
func whereStatus(where *sqldb.Where, status protocol.Status) {
	switch status {
	case protocol.StatusInputRequired:
		where.And("a.status = 'FAILED' AND a.error_code = 'INPUT_REQUIRED'")
	case protocol.StatusFailed:
		where.And("a.status = 'FAILED' AND COALESCE(a.error_code, '') <> 'INPUT_REQUIRED'")
	default:
		where.Equal("a.status", string(status))
	}
}

func seqOfDelegation(d *Delegation) int64 { return d.Seq }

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
