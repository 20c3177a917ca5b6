package ledger

import (
	"cmp"
	"context"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Dimension is what usage is grouped by.
type Dimension string

// The dimensions of usage.
const (
	ByOriginator Dimension = "originator"
	ByDelegate   Dimension = "delegate"
	ByCapability Dimension = "capability"
	ByUser       Dimension = "user"
)

var dimensionColumns = map[Dimension]string{
	ByOriginator: "a.originator", ByDelegate: "a.delegate", ByCapability: "a.capability_id", ByUser: "u.user_id",
}

// Usage is the answer of GET /v1/usage.
type Usage struct {
	By Dimension `json:"by"`
	// Since and Until are the period that was asked for, widened to whole hours.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Groups []Group   `json:"groups"`
	Total  Counts    `json:"total"`
}

// Group is the usage of one originator, delegate, capability or user. Its key is empty
// for the delegations that had no delegate, no user, or a user who has been erased.
type Group struct {
	Key string `json:"key"`
	Counts
}

// Usage sums up the delegations that were created in the filter's period.
func (s *Store) Usage(ctx context.Context, by Dimension, f Filter) (Usage, error) {
	if _, known := dimensionColumns[by]; !known {
		return Usage{}, protocol.Errorf(protocol.CodeInvalidMessage,
			"?by must be originator, delegate, capability or user")
	}
	f.Since = f.Since.UTC().Truncate(time.Hour)
	f.Until = f.Until.UTC().Add(time.Hour - 1).Truncate(time.Hour)
	rows, args := usageRows(by, f)
	query := `SELECT name, ` + eachCount("CAST(sum(#) AS BIGINT)") +
		` FROM (` + rows + `) parts GROUP BY name HAVING sum(delegations) > 0`
	groups, err := sqldb.Select(s.db.Read(ctx), scanGroup, query, args...)
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.Key, b.Key) })
	usage := Usage{By: by, Since: f.Since, Until: f.Until, Groups: groups}
	for _, group := range groups {
		usage.Total.add(group.Counts, 1)
	}
	return usage, err
}

// usageRows returns a query for the rows of usage to sum up. Each row has the name of its group, and the counts.
func usageRows(by Dimension, f Filter) (query string, args []any) {
	const withUsers = ` FROM usage a JOIN users u ON u.user_hash = a.user_hash`
	named := `SELECT ` + dimensionColumns[by] + ` AS name, ` + eachCount("a.#")
	all := f.usageWhere()
	switch {
	case f.UserID != "":
		return named + withUsers + all.SQL(), all.Args()
	case by != ByUser:
		return named + ` FROM usage a` + all.SQL(), all.Args()
	}
	// The group without a user is the total minus the known users. It is one statement, so that all three parts see
	// the same data.
	users := f.where("a.hour")
	users.And("a.user_hash > ?", []byte{})
	query = named + withUsers + users.SQL() +
		`UNION ALL SELECT '', ` + eachCount("-a.#") + withUsers + users.SQL() +
		`UNION ALL SELECT '', ` + eachCount("a.#") + ` FROM usage a` + all.SQL()
	return query, slices.Concat(users.Args(), users.Args(), all.Args())
}

// scanGroup reads a key and then the counts.
func scanGroup(row sqldb.Row) (g Group, err error) {
	dest := []any{&g.Key}
	for _, field := range g.fields() {
		dest = append(dest, field)
	}
	err = row.Scan(dest...)
	return g, err
}
