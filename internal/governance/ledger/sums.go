package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Dimension is what usage is grouped by. It is one of the constants, or "label:NAME" for a label of the originator.
type Dimension string

// The dimensions of usage.
const (
	ByOriginator Dimension = "originator"
	ByDelegate   Dimension = "delegate"
	ByCapability Dimension = "capability"
	ByUser       Dimension = "user"
	ByModel      Dimension = "model"
	ByDay        Dimension = "day"
	ByHour       Dimension = "hour"
)

// ByLabel returns the dimension of a label.
func ByLabel(name string) Dimension { return Dimension("label:" + name) }

// IsTime reports whether the groups are periods of time.
func (d Dimension) IsTime() bool { return d == ByDay || d == ByHour }

// sumQuery asks for sums of the usage table.
type sumQuery struct {
	Filter
	by Dimension
	// step, unless zero, also groups the hours into periods of this length.
	step time.Duration
	// columns are the expressions to sum, for a table with the alias a.
	columns []string
	// users, unless nil, are the only ones who get a group of their own.
	users []string
}

// sumRow has a value for each column of a sumQuery. Start is the beginning of its period, in Unix milliseconds.
type sumRow struct {
	key    string
	start  int64
	values []int64
}

// grouping says how to read the groups of one dimension.
type grouping struct {
	from, column string
	where        *sqldb.Where
	// partial says that these rows do not cover all of usage. The rest is the group with no key.
	partial bool
	// rename, unless nil, gives the key of a row. It may give several rows the same key.
	rename func(sumRow) string
}

func (s *Store) groupingOf(ctx context.Context, q *sumQuery) (g grouping, err error) {
	g = grouping{from: "usage a", column: "a.originator", where: q.usageWhere()}
	switch q.by {
	case ByOriginator:
	case ByDelegate:
		g.column = "a.delegate"
	case ByCapability:
		g.column = "a.capability_id"
	case ByModel:
		g = grouping{from: "model_usage a", column: "a.model", where: g.where, partial: true}
	case ByUser:
		// SQLite keeps the order of a cross join. It thus reads only the period's hours of each user, and need not sort.
		g = grouping{from: "users u CROSS JOIN usage a", column: "u.user_id", where: q.where("a.hour"), partial: true}
		g.where.And("a.user_hash = u.user_hash")
		if q.users != nil {
			in, args := sqldb.InList(anys(q.users))
			g.where.And("u.user_id"+in, args...)
		}
	case ByDay:
		q.step = 24 * time.Hour
		g.rename = func(row sumRow) string { return time.UnixMilli(row.start).UTC().Format(time.DateOnly) }
	case ByHour:
		q.step = time.Hour
		g.rename = func(row sumRow) string { return time.UnixMilli(row.start).UTC().Format(time.RFC3339) }
	default:
		name, isLabel := strings.CutPrefix(string(q.by), string(ByLabel("")))
		if !isLabel || !protocol.ValidName(name) {
			return g, protocol.Errorf(protocol.CodeInvalidMessage,
				"?by must be originator, delegate, capability, user, model, label:NAME, day or hour")
		}
		var labels Labels
		labels, err = s.Labels(ctx)
		g.rename = func(row sumRow) string { return labels[row.key][name] }
	}
	return g, err
}

func anys(texts []string) (values []any) {
	for _, text := range texts {
		values = append(values, text)
	}
	return values
}

// sum calls visit once for each group and period that has a value other than zero, in no order.
func (s *Store) sum(ctx context.Context, q sumQuery, visit func(sumRow)) error {
	g, err := s.groupingOf(ctx, &q)
	if err != nil {
		return err
	}
	merged := mergedRows{}
	query, args := q.statement(g)
	err = s.db.Read(ctx).Query(func(scanned sqldb.Row) error {
		var isTotal int64
		row := sumRow{values: make([]int64, len(q.columns))}
		dest := []any{&isTotal, &row.key, &row.start}
		for i := range row.values {
			dest = append(dest, &row.values[i])
		}
		if err := scanned.Scan(dest...); err != nil {
			return err
		}
		switch {
		case isTotal == 1:
			merged.add("", row, 1)
		case g.rename != nil:
			merged.add(g.rename(row), row, 1)
		default:
			if g.partial {
				merged.add("", row, -1)
			}
			row.visitUnlessZero(visit)
		}
		return nil
	}, query, args...)
	for _, row := range merged {
		row.visitUnlessZero(visit)
	}
	return err
}

// statement returns the query for the groups and, if they are partial, for the total. It is one statement, so that
// both parts see the same data.
func (q sumQuery) statement(g grouping) (query string, args []any) {
	start := "0"
	if ms := q.step.Milliseconds(); ms > 0 {
		start = fmt.Sprintf("a.hour - a.hour %% %d", ms)
	}
	sums := start
	for _, column := range q.columns {
		sums += ", CAST(COALESCE(sum(" + column + "), 0) AS BIGINT)"
	}
	groups := `SELECT 0, ` + g.column + `, ` + sums + ` FROM ` + g.from + g.where.SQL() + `GROUP BY 2`
	all := q.usageWhere()
	total := `SELECT 1, '', ` + sums + ` FROM usage a` + all.SQL()
	if q.step > 0 {
		groups += `, 3`
		total += `GROUP BY 3`
	}
	if !g.partial {
		return groups, g.where.Args()
	}
	return groups + ` UNION ALL ` + total, slices.Concat(g.where.Args(), all.Args())
}

func (r sumRow) visitUnlessZero(visit func(sumRow)) {
	if slices.ContainsFunc(r.values, func(n int64) bool { return n != 0 }) {
		visit(r)
	}
}

type groupAndPeriod struct {
	key   string
	start int64
}

// mergedRows holds the sums that are made of several rows of a query.
type mergedRows map[groupAndPeriod]sumRow

// add adds a row to the group with the key if sign is 1, and subtracts it if sign is -1.
func (m mergedRows) add(key string, row sumRow, sign int64) {
	at := groupAndPeriod{key, row.start}
	if _, found := m[at]; !found {
		m[at] = sumRow{key, row.start, make([]int64, len(row.values))}
	}
	for i, n := range row.values {
		m[at].values[i] += sign * n
	}
}
