package store

import (
	"context"
	"errors"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

const openTasksQuery = `SELECT capability_id, COUNT(*), COUNT(CASE state WHEN 'queued' THEN 1 END)
	FROM tasks WHERE ended_at IS NULL GROUP BY capability_id`

// owedQuery counts the undelivered messages of each kind, and finds the time of the oldest. A wait for
// approval is no delay of a message, so it does not count.
const owedQuery = `
	SELECT CASE waiting_for WHEN 'governance' THEN 'REQUEST' WHEN 'peer' THEN 'DELEGATE' ELSE 'CANCEL' END AS kind,
		COUNT(*), MIN(COALESCE(ended_at, allowed_at, created_at))
		FROM delegations WHERE send_at IS NOT NULL AND lane > '' GROUP BY 1
	UNION ALL SELECT 'RECORD', COUNT(*), MIN(ended_at) FROM delegations WHERE record_owed IS NOT NULL
	UNION ALL SELECT 'DELEGATE_RESULT', COUNT(*), MIN(ended_at) FROM tasks WHERE send_at IS NOT NULL
	UNION ALL SELECT 'VERIFY', COUNT(*), MIN(created_at) FROM tasks WHERE verify_owed IS NOT NULL
	UNION ALL SELECT 'METER', COUNT(*), MIN(report_at) FROM accounts WHERE report_at IS NOT NULL`

// Backlog measures the work that is waiting, across all replicas.
func (s *Store) Backlog(ctx context.Context) (telemetry.Backlog, error) {
	backlog := telemetry.Backlog{
		Queued:  map[string]int{},
		Running: map[string]int{},
		Owed:    map[protocol.MessageType]telemetry.Owed{},
	}
	read := s.db.Read(ctx)
	tasksErr := read.Query(func(row sqldb.Row) error {
		var capability string
		var all, waiting int
		err := row.Scan(&capability, &all, &waiting)
		backlog.Queued[capability] = waiting
		backlog.Running[capability] = all - waiting
		return err
	}, openTasksQuery)
	owedErr := read.Query(func(row sqldb.Row) error {
		var kind string
		var owed telemetry.Owed
		var since time.Time
		err := row.Scan(&kind, &owed.Count, moment{&since})
		if owed.Count > 0 {
			owed.Oldest = max(s.Now().Sub(since), 0)
		}
		backlog.Owed[protocol.MessageType(kind)] = owed
		return err
	}, owedQuery)
	var approvalsErr error
	backlog.AwaitingApproval, approvalsErr = s.Approvals.Count(ctx, LaneGovernance)
	return backlog, errors.Join(tasksErr, owedErr, approvalsErr)
}
