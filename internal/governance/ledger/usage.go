package ledger

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
)

// Usage is the sums that GET /v1/usage gives.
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

// Group is the usage of one value of a dimension. Its key is empty for the delegations that had no such value, or a
// user who has been erased.
type Group struct {
	Key string `json:"key"`
	Counts
}

// maxGroups is the most groups on a page of usage. A group's size is limited, so a page stays below 5 MiB.
const maxGroups = 5000

// Usage sums up the delegations that were created in the filter's period. Unless after is empty, it lists only the
// groups whose keys come after it.
func (s *Store) Usage(ctx context.Context, by Dimension, f Filter, after string) (Usage, error) {
	return s.usage(ctx, by, f, after, maxGroups)
}

// WholeUsage is Usage with all groups on one page.
func (s *Store) WholeUsage(ctx context.Context, by Dimension, f Filter) (Usage, error) {
	return s.usage(ctx, by, f, "", math.MaxInt)
}

func (s *Store) usage(ctx context.Context, by Dimension, f Filter, after string, pageSize int) (Usage, error) {
	f.Since = f.Since.UTC().Truncate(time.Hour)
	f.Until = f.Until.UTC().Add(time.Hour - 1).Truncate(time.Hour)
	usage := Usage{By: by, Since: f.Since, Until: f.Until}
	err := s.sum(ctx, sumQuery{Filter: f, by: by, columns: countColumns}, func(row sumRow) {
		group := Group{Key: row.key}
		for i, field := range group.fields() {
			*field = row.values[i]
		}
		usage.Total.add(group.Counts, 1)
		if after == "" || group.Key > after {
			usage.Groups = append(usage.Groups, group)
		}
		if len(usage.Groups)/2 == pageSize {
			usage.keepFirstPage(pageSize)
		}
	})
	usage.keepFirstPage(pageSize)
	return usage, err
}

// HasUsage reports whether any delegation matches the filter.
func (s *Store) HasUsage(ctx context.Context, f Filter) (bool, error) {
	where := f.usageWhere()
	return sqldb.Get(s.db.Read(ctx), []any{new(int64)}, `SELECT 1 FROM usage a`+where.SQL()+`LIMIT 1`, where.Args()...)
}

// keepFirstPage sorts the groups, and drops those that do not fit on a page. They are sorted here, because the order of
// a database depends on its collation.
func (u *Usage) keepFirstPage(size int) {
	slices.SortFunc(u.Groups, func(a, b Group) int { return cmp.Compare(a.Key, b.Key) })
	if len(u.Groups) > size {
		u.Groups = u.Groups[:size]
		u.Next = u.Groups[size-1].Key
	}
}
