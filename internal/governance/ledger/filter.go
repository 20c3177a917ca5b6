package ledger

import (
	"time"

	"imdp/internal/platform/sqldb"
)

// Filter selects audit entries, delegations or usage. A zero field matches everything.
type Filter struct {
	Originator, Delegate, CapabilityID, UserID string
	// Since is inclusive, and Until is exclusive.
	Since, Until time.Time
}

// where returns the filter's conditions for a table with the alias a, whose time is in timeColumn.
func (f Filter) where(timeColumn string) *sqldb.Where {
	where := &sqldb.Where{}
	where.Equal("a.originator", f.Originator)
	where.Equal("a.delegate", f.Delegate)
	where.Equal("a.capability_id", f.CapabilityID)
	if f.UserID != "" {
		where.And("a.user_hash = (SELECT user_hash FROM users WHERE user_id = ?)", f.UserID)
	}
	if !f.Since.IsZero() {
		where.And(timeColumn+" >= ?", f.Since.UnixMilli())
	}
	if !f.Until.IsZero() {
		where.And(timeColumn+" < ?", f.Until.UnixMilli())
	}
	return where
}

// usageWhere returns the filter's conditions for the usage table. Without a user, it selects the rows for all users.
func (f Filter) usageWhere() *sqldb.Where {
	where := f.where("a.hour")
	if f.UserID == "" {
		where.And("a.user_hash = ?", []byte{})
	}
	return where
}
