package ledger

import (
	"context"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
)

// The audit log's head is one row, which every writer locks first. It starts in audit_head, where replicas of the
// first release look for it, so that they keep working during a rolling upgrade. It moves to moved_head once the store
// holds something that those replicas would ignore. From then on each of their transactions fails, even one that
// would write nothing, such as a dry run.

// Head returns the audit log's head.
func (s *Store) Head(ctx context.Context) (head audit.Head, err error) {
	const query = `SELECT seq, hash FROM audit_head UNION ALL SELECT seq, hash FROM moved_head`
	_, err = sqldb.Get(s.db.Read(ctx), []any{&head.Seq, &head.Hash}, query)
	return head, err
}

// lockHead reads and locks the head, and reports whether it was found. It looks first where the head was last time.
// It can be in the other table after another replica has moved it, or after a restore from a backup.
func (s *Store) lockHead(b *Batch) bool {
	for range 2 {
		query := `SELECT seq, hash, 0 FROM audit_head`
		if s.headMoved {
			query = `SELECT seq, hash, suspensions FROM moved_head`
		}
		if b.get([]any{&b.head.Seq, &b.head.Hash, &b.suspensionCount}, query+s.db.ForUpdate()) {
			b.headMoved = s.headMoved
			return true
		}
		s.headMoved = !s.headMoved
	}
	return false
}

// ShutOutFirstRelease moves the head, unless it has been moved already.
func (b *Batch) ShutOutFirstRelease() {
	if !b.headMoved {
		b.tx.Queue(`INSERT INTO moved_head SELECT seq, hash, 0 FROM audit_head`)
		b.tx.Queue(`DELETE FROM audit_head`)
		b.headMoved = true
	}
}

func (b *Batch) writeHead() {
	if b.headMoved {
		b.tx.Queue(`UPDATE moved_head SET seq = ?, hash = ?, suspensions = ?`,
			b.head.Seq, b.head.Hash, b.suspensionCount)
	} else {
		b.tx.Queue(`UPDATE audit_head SET seq = ?, hash = ?`, b.head.Seq, b.head.Hash)
	}
}
