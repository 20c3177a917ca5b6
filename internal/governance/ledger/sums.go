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
	columnArgs   []any
	where        *sqldb.Where
	// partial says that these rows do not cover all of usage. The rest is the group with no key.
	partial bool
	// layout, unless empty, says that the groups are periods, and how their keys are written.
	layout string
}

// grouping returns the grouping of q.by. If that is a period, it sets q.step.
func (q *sumQuery) grouping() (grouping, error) {
	g := grouping{from: "usage a", column: "CAST('' AS TEXT)", where: q.usageWhere()}
	switch q.by {
	case ByOriginator:
		g.column = "a.originator"
	case ByDelegate:
		g.column = "a.delegate"
	case ByCapability:
		g.column = "a.capability_id"
	case ByModel:
		g = grouping{from: "model_usage a", column: "a.model", where: g.where, partial: true}
	case ByUser:
		// SQLite keeps the order of a cross join. So it reads only the period's hours of each user, with no sort.
		g = grouping{from: "users u CROSS JOIN usage a", column: "u.user_id", where: q.where("a.hour"), partial: true}
		g.where.And("a.user_hash = u.user_hash")
		if q.users != nil {
			in, args := sqldb.InList(anys(q.users))
			g.where.And("u.user_id"+in, args...)
		}
	case ByDay:
		q.step, g.layout = 24*time.Hour, time.DateOnly
	case ByHour:
		q.step, g.layout = time.Hour, time.RFC3339
	default:
		name, isLabel := strings.CutPrefix(string(q.by), string(ByLabel("")))
		if !isLabel || !protocol.ValidName(name) {
			return g, protocol.Errorf(protocol.CodeInvalidMessage,
				"?by must be originator, delegate, capability, user, model, label:NAME, day or hour")
		}
		g.column, g.columnArgs = labelOfUsage, []any{name, name}
	}
	return g, nil
}

func anys(texts []string) (values []any) {
	for _, text := range texts {
		values = append(values, text)
	}
	return values
}

// sum calls visit once for each group and period that has a value other than zero, in no order.
func (s *Store) sum(ctx context.Context, q sumQuery, visit func(sumRow)) error {
	g, err := q.grouping()
	if err != nil {
		return err
	}
	rest := remainder{}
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
		if isTotal == 1 {
			rest.add(row, 1)
			return nil
		}
		if g.partial {
			rest.add(row, -1)
		}
		if g.layout != "" {
			row.key = time.UnixMilli(row.start).UTC().Format(g.layout)
		}
		row.visitUnlessZero(visit)
		return nil
	}, query, args...)
	for _, row := range rest {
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
		return groups, slices.Concat(g.columnArgs, g.where.Args())
	}
	return groups + ` UNION ALL ` + total, slices.Concat(g.columnArgs, g.where.Args(), all.Args())
}

func (r sumRow) visitUnlessZero(visit func(sumRow)) {
	if slices.ContainsFunc(r.values, func(n int64) bool { return n != 0 }) {
		visit(r)
	}
}

// remainder is the group with no key, by the start of each period: the total less the other groups.
type remainder map[int64]sumRow

// add adds a row if sign is 1, and subtracts it if sign is -1.
func (r remainder) add(row sumRow, sign int64) {
	if _, found := r[row.start]; !found {
		r[row.start] = sumRow{start: row.start, values: make([]int64, len(row.values))}
	}
	for i, n := range row.values {
		r[row.start].values[i] += sign * n
	}
}
