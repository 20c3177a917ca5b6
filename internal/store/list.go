package store

import (
	"context"
	"math"
	"strconv"

	"imdp/internal/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sqldb"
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

// page also returns the cursor of the next page, which is its Before, or "" if there is none.
func page[T interface{ position() int64 }](read sqldb.Querier, selection string, scan func(sqldb.Row) (T, error), f Filter, where clause) ([]T, string, error) {
	where.equal("originator", f.Originator)
	where.equal("capability_id", f.CapabilityID)
	if f.Before == 0 {
		f.Before = math.MaxInt64
	}
	// Open rows are few, and found by their own index. The sum keeps a planner from walking the whole table in order instead.
	seq := "seq"
	if f.Status != "" && !f.Status.Ended() {
		seq, where.sql = "seq + 0", where.sql+` AND ended_at IS NULL`
	}
	rows, err := sqldb.Select(read, scan, selection+`WHERE `+seq+` < ?`+where.sql+` ORDER BY `+seq+` DESC LIMIT ?`,
		append(append([]any{f.Before}, where.args...), f.Limit+1)...)
	if len(rows) <= f.Limit {
		return rows, "", err
	}
	return rows[:f.Limit], strconv.FormatInt(rows[f.Limit-1].position(), 10), nil
}

func (d *Delegation) position() int64 { return d.Seq }
func (t *Task) position() int64       { return t.Seq }

// Delegations lists delegations without their payloads.
func (s *Store) Delegations(ctx context.Context, f Filter) (rows []*Delegation, next string, err error) {
	var where clause
	where.equal("delegate", f.Peer)
	where.equal("parent", string(f.Parent))
	where.equal("status", string(f.Status))
	if f.Status.Ended() && f.Status != protocol.StatusSuccess {
		where.sql += ` AND ended_at IS NOT NULL AND status <> 'SUCCESS'` // the terms of delegations_failed
	}
	return page(s.db.Read(ctx), selectBrief, scanBrief, f, where)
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
	return page(s.db.Read(ctx), selectTask, scanTask, f, where)
}
