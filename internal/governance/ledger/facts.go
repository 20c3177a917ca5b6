package ledger

import (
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
