package ledger

import (
	"context"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Personal is the part of a delegation that is erased with its user.
type Personal struct {
	Facts protocol.Facts
	// FactsSalt is the salt of FactsSHA256.
	FactsSalt string
	// Claims are those of a verified user, as a JSON object. A sub-delegation has a copy of its root's.
	Claims protocol.Raw
}

// FactsErased reports whether the delegation had facts that are no longer known.
func (d *Delegation) FactsErased() bool { return d.FactsSHA256 != "" && d.Facts == "" }

// writePersonal stores the personal part of a new delegation. Nothing more is stored for a user who has been erased,
// because no later erasure could find it.
func (d *Delegation) writePersonal(tx sqldb.Tx) {
	if d.User.Erased() {
		d.Personal = Personal{}
	}
	if d.Facts == "" && d.Claims == nil {
		return
	}
	tx.Queue(`INSERT INTO facts (seq, user_hash, facts, salt, claims) VALUES (?, ?, ?, ?, ?)`,
		d.Seq, optionalBinary(d.User.UserHash), optional(d.Facts), optional(d.FactsSalt), []byte(d.Claims))
}

// requestsPerRead is how many delegations one query of Requests reads, so that no reader holds the store for long.
const requestsPerRead = 2000

// Requests calls visit for each stored delegation that was requested at or after since, allowed or not, oldest first.
// It also passes the labels that were in force at the time.
func (s *Store) Requests(ctx context.Context, since time.Time, visit func(*Delegation, Labels) error) error {
	const query = selectDelegations + ` WHERE a.seq > ? AND a.seq <= ? AND a.created_at >= ? AND a.decision <> ''
		ORDER BY a.seq LIMIT ?`
	head, err := s.Head(ctx)
	if err != nil {
		return err
	}
	history := labelHistory{store: s}
	for after := int64(0); ; {
		found, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query,
			after, head.Seq, since.UnixMilli(), requestsPerRead)
		if err != nil || len(found) == 0 {
			return err
		}
		for _, d := range found {
			labels, err := history.at(ctx, d.Seq)
			if err == nil {
				err = visit(d, labels)
			}
			if err != nil {
				return err
			}
			after = d.Seq
		}
	}
}
