package store

import (
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// BeginOutput commits a new part of the output of t's attempt, and returns where that part starts. With afterLoss it
// is never the attempt's first part. The error is ErrAttemptOver if the attempt is not in progress.
func (s *Store) BeginOutput(t *Task, afterLoss bool) (protocol.Position, error) {
	const query = `UPDATE tasks SET output_attempt = attempt,
			output_part = CASE WHEN output_attempt = attempt THEN output_part + 1 ELSE ? END
		WHERE ref = ? AND attempt = ?` + withAgent + ` RETURNING output_part`
	start := protocol.Position{Attempt: int64(t.Attempt)}
	var inProgress bool
	err := s.db.Tx(func(tx sqldb.Tx) (err error) {
		inProgress, err = sqldb.Get(tx, []any{&start.Part}, query, flag(afterLoss), string(t.Ref), t.Attempt)
		return err
	})
	if err == nil && !inProgress {
		return start, ErrAttemptOver()
	}
	return start, err
}

// WithoutOutput holds if g does and the task has no output.
func (g Guard) WithoutOutput() Guard { return g.and(`output_attempt = 0`) }

// OutputBegan notes that an open delegation has output, and reports whether it is open. Output also proves that the
// peer has accepted the delegation.
func (s *Store) OutputBegan(id protocol.ID) (bool, error) {
	return changed(s.db.Exec(setRunning+`, has_output = 1, waiting_reason = NULL WHERE ref = ?`+stillOpen, string(id)))
}
