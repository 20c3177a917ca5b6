package store

import (
	"context"
	"strconv"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	// maxScan bounds the rows that one page looks through, so that a filter which matches few rows is still quick.
	maxScan = 20_000
	// MaxPageBytes bounds the errors and terms of one page's rows. The first row is returned whatever its size.
	MaxPageBytes = 1 << 20
)

// Filter selects a page of rows, newest first. An empty field matches everything.
type Filter struct {
	// Peer is a delegation's delegate, or a task's sender.
	Peer         string
	Originator   string
	CapabilityID string
	Status       protocol.Status
	// Parent applies to delegations only.
	Parent TaskRef
	// Before is the cursor that the previous page returned. Zero starts at the newest row.
	Before int64
	Limit  int
}

// listing describes how the rows of one table are listed.
type listing[T any] struct {
	table     string
	selection string
	scan      func(sqldb.Row) (T, error)
	seq       func(T) int64
	// size is the SQL for the bytes in a row's columns of variable size.
	size string
}

var (
	delegationListing = listing[*Delegation]{
		table:     "delegations",
		selection: selectBrief,
		scan:      scanBrief,
		seq:       func(d *Delegation) int64 { return d.Seq },
		size:      `length(terms) + COALESCE(length(outcome), 0)`,
	}
	taskListing = listing[*Task]{
		table:     "tasks",
		selection: selectTask,
		scan:      scanTask,
		seq:       func(t *Task) int64 { return t.Seq },
		size:      `length(terms) + COALESCE(length(failure), 0)`,
	}
)

// Delegations lists delegations without their payloads. Next is the cursor of the next page, or "" on the last.
func (s *Store) Delegations(ctx context.Context, f Filter) (rows []*Delegation, next string, err error) {
	var where sqldb.Where
	where.Equal("delegate", f.Peer)
	where.Equal("parent", string(f.Parent))
	where.Equal("status", string(f.Status))
	return delegationListing.page(s.db.Read(ctx), f, where)
}

// Tasks lists tasks without their payloads. Next is the cursor of the next page, or "" on the last.
func (s *Store) Tasks(ctx context.Context, f Filter) (rows []*Task, next string, err error) {
	var where sqldb.Where
	where.Equal("lane", f.Peer)
	switch f.Status {
	case protocol.StatusPending:
		where.Equal("state", string(agentapi.TaskQueued))
	case protocol.StatusRunning:
		where.And(`state IN ('started', 'detached')`)
	default:
		where.Equal("status", string(f.Status))
	}
	return taskListing.page(s.db.Read(ctx), f, where)
}

// page reads the sizes of the matching rows first, and then only the rows that fit.
func (l listing[T]) page(read sqldb.Querier, f Filter, where sqldb.Where) (rows []T, next string, err error) {
	var oldest, newest int64
	_, err = sqldb.Get(read, []any{&oldest, &newest}, `SELECT COALESCE((SELECT MIN(seq) FROM `+l.table+`), 0),
		COALESCE((SELECT MAX(seq) FROM `+l.table+`), 0)`)
	if err != nil {
		return nil, "", err
	}
	if f.Before == 0 || f.Before > newest {
		f.Before = newest + 1
	}
	where.Equal("originator", f.Originator)
	where.Equal("capability_id", f.CapabilityID)
	seq, from := chooseIndex(f, &where)
	where.And(seq+` < ?`, f.Before)
	clauses := where.SQL() + `AND ` + seq + ` >= ? ORDER BY ` + seq + ` DESC`

	sizes, err := sqldb.Select(read, scanRowSize,
		`SELECT seq, `+l.size+` FROM `+l.table+clauses+` LIMIT ?`, where.Args(from, f.Limit+1)...)
	if err != nil {
		return nil, "", err
	}
	if len(sizes) > 0 {
		n := rowsThatFit(sizes, f.Limit)
		if n < len(sizes) {
			from = sizes[n-1].seq
		}
		rows, err = sqldb.Select(read, l.scan, l.selection+clauses+` LIMIT ?`, where.Args(from, n+1)...)
		if len(rows) > n {
			// More rows have come to match since their sizes were read.
			rows = rows[:n]
			from = l.seq(rows[n-1])
		}
	}
	if from > oldest {
		next = strconv.FormatInt(from, 10)
	}
	return rows, next, err
}

// chooseIndex adds the conditions that let the database use the best index for the filter. It returns the SQL by
// which to compare and order rows, and the lowest seq to look at.
func chooseIndex(f Filter, where *sqldb.Where) (seq string, from int64) {
	switch {
	case f.Status != "" && !f.Status.Ended():
		// Open rows are few and have their own index. The sum stops the planner from using the primary key instead.
		where.And(`ended_at IS NULL`)
		return "seq + 0", 0
	case f.Status != "" && f.Status != protocol.StatusSuccess:
		// This repeats the condition of the index of failures.
		where.And(`ended_at IS NOT NULL AND status <> 'SUCCESS'`)
		return "seq", 0
	case f.Parent != "":
		return "seq", 0
	}
	return "seq", f.Before - maxScan
}

type rowSize struct{ seq, bytes int64 }

func scanRowSize(row sqldb.Row) (size rowSize, err error) {
	err = row.Scan(&size.seq, &size.bytes)
	return size, err
}

// rowsThatFit returns how many of the first rows fit in a page.
func rowsThatFit(sizes []rowSize, limit int) int {
	var total int64
	for i, size := range sizes {
		total += size.bytes
		if i == limit || i > 0 && total > MaxPageBytes {
			return i
		}
	}
	return len(sizes)
}
