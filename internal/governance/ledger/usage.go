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
	// Next is the `after` of the next page of groups. It is empty on the last page.
	Next string `json:"next,omitzero"`
	// Total covers the groups of all pages.
	Total Counts `json:"total"`
}

// Group is the usage of one originator, delegate, capability or user. Its key is empty
// for the delegations that had no delegate, no user, or a user who has been erased.
type Group struct {
	Key string `json:"key"`
	Counts
}

// maxGroups is the most groups on a page of usage. A group's size is limited, so a page stays below 5 MiB.
const maxGroups = 5000

// Usage sums up the delegations that were created in the filter's period. Unless after is empty, it lists only the
// groups whose keys come after it.
func (s *Store) Usage(ctx context.Context, by Dimension, f Filter, after string) (Usage, error) {
	if _, known := dimensionColumns[by]; !known {
		return Usage{}, protocol.Errorf(protocol.CodeInvalidMessage,
			"?by must be originator, delegate, capability or user")
	}
	f.Since = f.Since.UTC().Truncate(time.Hour)
	f.Until = f.Until.UTC().Add(time.Hour - 1).Truncate(time.Hour)
	rows, args := usageRows(by, f)
	query := `SELECT name, ` + eachCount("CAST(sum(#) AS BIGINT)") +
		` FROM (` + rows + `) parts GROUP BY name HAVING sum(delegations) > 0`
	// The groups are sorted here, because the order of a database depends on its collation.
	usage := Usage{By: by, Since: f.Since, Until: f.Until}
	err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
		group, err := scanGroup(row)
		usage.Total.add(group.Counts, 1)
		if after == "" || group.Key > after {
			usage.Groups = append(usage.Groups, group)
		}
		if len(usage.Groups) == 2*maxGroups {
			usage.keepFirstPage()
		}
		return err
	}, query, args...)
	usage.keepFirstPage()
	return usage, err
}

// keepFirstPage sorts the groups, and drops those that do not fit on a page.
func (u *Usage) keepFirstPage() {
	slices.SortFunc(u.Groups, func(a, b Group) int { return cmp.Compare(a.Key, b.Key) })
	if len(u.Groups) > maxGroups {
		u.Groups = u.Groups[:maxGroups]
		u.Next = u.Groups[maxGroups-1].Key
	}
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
