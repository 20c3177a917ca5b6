package store

import (
	"context"

	"imdp/internal/platform/sqldb"
)

// SQLite writes a whole row again whenever the row changes, as a delegation's does for each step and each progress
// report. So a large context has a row of its own. PostgreSQL does the same by itself.

// largeContext is the size above which a context is kept apart.
const largeContext = 32 << 10

// keptApart stands in `payload` for a context that is in large_contexts.
const keptApart = "-"

// storedContext is the SQL for the context of a delegation that still has one.
const storedContext = `COALESCE((SELECT context FROM large_contexts l WHERE l.ref = delegations.ref), payload)`

// payloadSize is the SQL for the length of a delegation's payload, wherever that is kept.
const payloadSize = `COALESCE((SELECT length(context) FROM large_contexts l WHERE l.ref = delegations.ref),
	length(payload))`

// contextIsUnneeded is the SQL condition for a row of large_contexts that can be deleted.
const contextIsUnneeded = `NOT EXISTS (SELECT 1 FROM delegations d
	WHERE d.ref = large_contexts.ref AND (d.ended_at IS NULL OR d.question_until IS NOT NULL))`

func (s *Store) keepsApart(d *Delegation) bool { return len(d.Context) > largeContext && !s.Shared() }

// payloadOf returns what the row of a new delegation holds of its context.
func (s *Store) payloadOf(d *Delegation) []byte {
	if s.keepsApart(d) {
		return []byte(keptApart)
	}
	return d.Context
}

// insertLargeContext must be in the transaction that inserts the delegation.
func (s *Store) insertLargeContext(tx sqldb.Tx, d *Delegation) {
	if s.keepsApart(d) {
		tx.Queue(`INSERT INTO large_contexts (ref, context) VALUES (?, ?)`, string(d.ID), []byte(d.Context))
		s.largeContexts.Store(d.ID, true)
	}
}

// dropLargeContext deletes the context of a delegation that has ended, with the next commit. That is so for those which
// this process has stored. The others, and those that are kept for a question, are left to purgeLargeContexts.
func (s *Store) dropLargeContext(d *Delegation) {
	if _, isLarge := s.largeContexts.LoadAndDelete(d.ID); isLarge {
		s.db.ExecLater(`DELETE FROM large_contexts WHERE ref = ? AND `+contextIsUnneeded, string(d.ID))
	}
}

// purgeLargeContexts gives each context a commit of its own, so that other writes do not wait long.
func (s *Store) purgeLargeContexts(ctx context.Context) error {
	refs, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[string],
		`SELECT ref FROM large_contexts WHERE `+contextIsUnneeded)
	for i := 0; i < len(refs) && err == nil && ctx.Err() == nil; i++ {
		_, err = s.db.Exec(`DELETE FROM large_contexts WHERE ref = ?`, refs[i])
	}
	return err
}
