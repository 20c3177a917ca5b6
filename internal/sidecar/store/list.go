package store

import (
	"context"
	"errors"
	"strconv"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	// maxScan bounds the rows that one page looks through, so that a filter which matches few rows is still quick.
	maxScan = 20_000
	// MaxPageBytes bounds the errors and questions of one page's rows. The first row is returned whatever its size.
	MaxPageBytes = 1 << 20
)

// Filter selects a page of rows, newest first. An empty field matches everything.
type Filter struct {
	// Peer is a delegation's delegate, or a task's sender.
	Peer         string
	Originator   string
	CapabilityID string
	Status       protocol.Status
	// Parent, Conversation, Session and SessionFor apply to delegations only.
	Parent       TaskRef
	Conversation protocol.ID
	// Session is a SessionKey. SessionFor, a Terms.ClaimedUser, narrows it to one user.
	Session, SessionFor string
	// Before is the cursor that the previous page returned. Zero starts at the newest row.
	Before int64
	Limit  int
}

// listed is a row that can appear in a page.
type listed interface {
	// listing returns the row's position, and the size of the only parts of a listed row that can be large.
	listing() (seq int64, size int)
}

func (d *Delegation) listing() (int64, int) {
	size := len(failureColumn(d.Error))
	if d.Question != nil {
		size += len(d.Question.Message) + len(d.Question.Schema)
	}
	return d.Seq, size
}

func (t *Task) listing() (int64, int) { return t.Seq, len(failureColumn(t.Failure)) }

// errPageFull stops the query of a page.
var errPageFull = errors.New("the page is full")

// Delegations lists delegations without their payloads. Next is the cursor of the next page, or "" on the last.
func (s *Store) Delegations(ctx context.Context, f Filter) (rows []*Delegation, next string, err error) {
	var where sqldb.Where
	where.Equal("delegate", f.Peer)
	where.Equal("parent", string(f.Parent))
	where.Equal("session", f.Session)
	where.Equal("session_for", f.SessionFor)
	where.Equal("status", string(f.Status))
	return page(s.db.Read(ctx), "delegations", selectBrief, scanBrief, f, where)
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
	return page(s.db.Read(ctx), "tasks", selectTask, scanTask, f, where)
}

// page reads matching rows until it has f.Limit of them, or until the next one would exceed MaxPageBytes.
func page[T listed](
	read sqldb.Querier, table, selection string, scan func(sqldb.Row) (T, error), f Filter, where sqldb.Where,
) (rows []T, next string, err error) {
	var oldest, newest int64
	_, err = sqldb.Get(read, []any{&oldest, &newest}, `SELECT COALESCE((SELECT MIN(seq) FROM `+table+`), 0),
		COALESCE((SELECT MAX(seq) FROM `+table+`), 0)`)
	if err != nil {
		return nil, "", err
	}
	if f.Before == 0 || f.Before > newest {
		f.Before = newest + 1
	}
	where.Equal("originator", f.Originator)
	where.Equal("capability_id", f.CapabilityID)
	seq, from := chooseIndex(f, &where)
	where.And(seq+` >= ? AND `+seq+` < ?`, from, f.Before)

	size := 0
	err = read.Query(func(stored sqldb.Row) error {
		row, err := scan(stored)
		_, rowSize := row.listing()
		size += rowSize
		if len(rows) == f.Limit || len(rows) > 0 && size > MaxPageBytes {
			from, _ = rows[len(rows)-1].listing()
			return errPageFull
		}
		rows = append(rows, row)
		return err
	}, selection+where.SQL()+`ORDER BY `+seq+` DESC LIMIT ?`, where.Args(f.Limit+1)...)
	if err != nil && !errors.Is(err, errPageFull) {
		return nil, "", err
	}
	if from <= oldest {
		return rows, "", nil
	}
	return rows, strconv.FormatInt(from, 10), nil
}

// chooseIndex adds the conditions that let the database use the best index for the filter. It returns the SQL by
// which to compare and order rows, and the lowest seq to look at.
func chooseIndex(f Filter, where *sqldb.Where) (seq string, from int64) {
	switch {
	case f.Conversation != "":
		where.And(`(ref = ? OR conversation = ?)`, string(f.Conversation), string(f.Conversation))
		return "seq + 0", 0
	case f.Status != "" && !f.Status.Ended():
		// Open rows are few and have their own index. The sum stops the planner from using the primary key instead.
		where.And(`ended_at IS NULL`)
		return "seq + 0", 0
	case f.Status != "" && f.Status != protocol.StatusSuccess:
		// This repeats the condition of the index of failures.
		where.And(`ended_at IS NOT NULL AND status <> 'SUCCESS'`)
		return "seq", 0
	case f.Parent != "" || f.Session != "":
		return "seq", 0
	}
	return "seq", f.Before - maxScan
}
