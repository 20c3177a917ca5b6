package store

import (
	"context"
	"strconv"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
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
	// Before is the Seq of the last row of the page before; zero starts at the newest.
	Before int64
	Limit  int
}

// clause is a WHERE clause in the making. Its text is only ever made of constants.
type clause struct {
	sql  string
	args []any
}

func (c *clause) equal(column, value string) {
	if value != "" {
		c.sql, c.args = c.sql+` AND `+column+` = ?`, append(c.args, value)
	}
}

// maxScan bounds the rows that one page looks through, so that a filter which matches few answers as quickly as any other.
const maxScan = 20_000

// page also returns the cursor of the next page, which is its Before, or "" if there is none.
func page[T interface{ position() int64 }](
	read sqldb.Querier,
	table, selection string,
	scan func(sqldb.Row) (T, error),
	f Filter,
	where clause,
) ([]T, string, error) {
	where.equal("originator", f.Originator)
	where.equal("capability_id", f.CapabilityID)
	var oldest, newest int64
	if _, err := sqldb.Get(
		read,
		[]any{&oldest, &newest},
		`SELECT COALESCE((SELECT MIN(seq) FROM `+table+`), 0), COALESCE((SELECT MAX(seq) FROM `+table+`), 0)`,
	); err != nil {
		return nil, "", err
	}
	if f.Before == 0 || f.Before > newest {
		f.Before = newest + 1
	}
	seq, from := "seq", int64(0)
	switch {
	case f.Status != "" && !f.Status.Ended():
		// Open rows are few, and found by their own index. The sum keeps a planner from walking the whole table in order instead.
		seq, where.sql = "seq + 0", where.sql+` AND ended_at IS NULL`
	case f.Status != "" && f.Status != protocol.StatusSuccess:
		where.sql += ` AND ended_at IS NOT NULL AND status <> 'SUCCESS'` // the terms of the index of failures
	case f.Parent == "":
		from = f.Before - maxScan
	}
	rows, err := sqldb.Select(
		read,
		scan,
		selection+`WHERE `+seq+` >= ? AND `+seq+` < ?`+where.sql+` ORDER BY `+seq+` DESC LIMIT ?`,
		append(append([]any{from, f.Before}, where.args...), f.Limit+1)...)
	if len(rows) > f.Limit {
		rows, from = rows[:f.Limit], rows[f.Limit-1].position()
	}
	if from <= oldest {
		return rows, "", err
	}
	return rows, strconv.FormatInt(from, 10), err
}

func (d *Delegation) position() int64 { return d.Seq }
func (t *Task) position() int64       { return t.Seq }

// Delegations lists delegations without their payloads.
func (s *Store) Delegations(ctx context.Context, f Filter) (rows []*Delegation, next string, err error) {
	var where clause
	where.equal("delegate", f.Peer)
	where.equal("parent", string(f.Parent))
	where.equal("status", string(f.Status))
	return page(s.db.Read(ctx), "delegations", selectBrief, scanBrief, f, where)
}

// Tasks lists tasks without their payloads.
func (s *Store) Tasks(ctx context.Context, f Filter) (rows []*Task, next string, err error) {
	var where clause
	where.equal("lane", f.Peer)
	switch f.Status {
	case protocol.StatusPending:
		where.equal("state", string(agentapi.TaskQueued))
	case protocol.StatusRunning:
		where.sql += withAgent
	default:
		where.equal("status", string(f.Status))
	}
	return page(s.db.Read(ctx), "tasks", selectTask, scanTask, f, where)
}
