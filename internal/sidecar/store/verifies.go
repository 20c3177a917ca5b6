package store

import (
	"context"

	"imdp/internal/platform/sqldb"
)

// OwedVerify is a task that started under a grant, and whose VERIFY governance has not answered yet.
type OwedVerify struct {
	Ref                      TaskRef
	Originator, CapabilityID string
	// Traceparent is that of the task's span.
	Traceparent string
}

// OwedVerifies lists up to limit of them, oldest first. Those that another replica has just started are left to it.
// A task that is back in its queue has no owner, so any replica sends its VERIFY.
func (s *Store) OwedVerifies(ctx context.Context, limit int) ([]OwedVerify, error) {
	const query = `SELECT ref, originator, capability_id, terms FROM tasks
		WHERE verify_owed IS NOT NULL AND (owner IN (?, 0) OR created_at <= ?) ORDER BY seq LIMIT ?`
	scan := func(row sqldb.Row) (owed OwedVerify, err error) {
		var terms struct {
			Span Span `json:"span"`
		}
		err = row.Scan((*string)(&owed.Ref), &owed.Originator, &owed.CapabilityID, document{&terms})
		owed.Traceparent = terms.Span.Self
		return owed, err
	}
	epoch, _ := s.Epoch()
	return sqldb.Select(s.db.Read(ctx), scan, query, epoch, millis(s.takeOverBefore()), limit)
}

// Verified notes that governance has answered the VERIFY of up to sqldb.MaxInList tasks.
func (s *Store) Verified(refs []TaskRef) error {
	in, args := refsIn(refs, func(ref TaskRef) string { return string(ref) })
	_, err := s.db.Exec(`UPDATE tasks SET verify_owed = NULL WHERE ref`+in, args...)
	return err
}
