package ledger

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
)

// Suspension keeps work from running. It matches the work that agrees with every field that it names.
type Suspension struct {
	ID           string `json:"id"`
	App          string `json:"app,omitzero"`
	CapabilityID string `json:"capability_id,omitzero"`
	UserID       string `json:"user_id,omitzero"`
	// UserHash is what the store holds in place of UserID.
	UserHash string `json:"-"`
	// All is true if it names nothing else.
	All       bool      `json:"all,omitzero"`
	Operator  string    `json:"operator"`
	Reason    string    `json:"reason"`
	CreatedAt time.Time `json:"created_at"`
	// EndsAt is zero if it lasts until it is lifted.
	EndsAt time.Time `json:"ends_at,omitzero"`
}

// Lapsed reports whether the suspension's time is over.
func (s Suspension) Lapsed(now time.Time) bool { return !s.EndsAt.IsZero() && !now.Before(s.EndsAt) }

// Describe says in a few words what is suspended.
func (s Suspension) Describe() string {
	var parts []string
	if s.App != "" {
		parts = append(parts, "app "+s.App)
	}
	if s.CapabilityID != "" {
		parts = append(parts, "capability "+s.CapabilityID)
	}
	if s.UserID != "" {
		parts = append(parts, "user "+strconv.Quote(s.UserID))
	}
	if len(parts) == 0 {
		return "all work"
	}
	return strings.Join(parts, " and ")
}

// Suspensions lists the stored suspensions, oldest first. One that has lapsed stays for a moment, until the lapse is
// in the audit log.
func (s *Store) Suspensions(ctx context.Context) ([]Suspension, error) {
	return readSuspensions(s.db.Read(ctx))
}

func readSuspensions(q sqldb.Querier) ([]Suspension, error) {
	const query = `SELECT a.id, a.app, a.capability_id, a.user_hash, u.user_id, a.operator, a.reason, a.created_at,
		a.ends_at FROM suspensions a LEFT JOIN users u ON u.user_hash = a.user_hash ORDER BY a.created_at, a.id`
	return sqldb.Select(q, func(row sqldb.Row) (s Suspension, err error) {
		var createdAt, endsAt int64
		err = row.Scan(&s.ID, &s.App, &s.CapabilityID, digest(&s.UserHash), text(&s.UserID), &s.Operator, &s.Reason,
			&createdAt, &endsAt)
		s.All = s.App == "" && s.CapabilityID == "" && s.UserHash == ""
		s.CreatedAt = time.UnixMilli(createdAt).UTC()
		if endsAt != 0 {
			s.EndsAt = time.UnixMilli(endsAt).UTC()
		}
		return s, err
	}, query)
}

// Suspensions lists the stored suspensions, oldest first. It needs no query if there are none.
func (b *Batch) Suspensions() []Suspension {
	if b.suspensionCount > 0 && b.cache.suspensions == nil && b.err == nil {
		b.cache.suspensions, b.err = readSuspensions(b.tx)
	}
	return b.cache.suspensions
}

// Suspend stores a suspension with its audit entry, and a job that stops the open work which it matches.
func (b *Batch) Suspend(s Suspension, e audit.Entry) StopJob {
	b.ShutOutFirstRelease()
	b.setSuspensions(append(b.Suspensions(), s))
	var endsAt int64
	if !s.EndsAt.IsZero() {
		endsAt = s.EndsAt.UnixMilli()
	}
	b.tx.Queue(`INSERT INTO suspensions (id, app, capability_id, user_hash, operator, reason, created_at, ends_at)
		VALUES `+placeholders(8),
		s.ID, s.App, s.CapabilityID, optionalBinary(s.UserHash), s.Operator, s.Reason, s.CreatedAt.UnixMilli(), endsAt)
	return b.addStopJob(e)
}

// Lift deletes a suspension, and adds the audit entry that says why. It does not change a list that Suspensions has
// returned.
func (b *Batch) Lift(id string, e audit.Entry) {
	b.setSuspensions(slices.DeleteFunc(slices.Clone(b.Suspensions()), func(s Suspension) bool { return s.ID == id }))
	b.tx.Queue(`DELETE FROM suspensions WHERE id = ?`, id)
	b.AppendAction(e)
}

func (b *Batch) setSuspensions(list []Suspension) {
	b.cache.suspensions = list
	b.suspensionCount = int64(len(list))
}
