package ledger

import (
	"context"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/async"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// StopJob is the audit entry of a suspension or of an app's removal, while there may still be open work that it
// matches. That work is stopped in several commits, so the job is stored until the last one. Any replica can finish it.
type StopJob struct{ audit.Entry }

// RemoveApp notes that an app has left the directory, and adds a job that stops its open work.
func (b *Batch) RemoveApp(appID string) {
	b.addStopJob(audit.Entry{
		Event: audit.EventRemoval, Signer: protocol.GovernanceID, Delegate: appID,
		Reason: appID + " was removed from the directory",
	})
}

func (b *Batch) addStopJob(e audit.Entry) StopJob {
	b.AppendAction(e)
	e.Seq = b.head.Seq
	b.tx.Queue(`INSERT INTO stop_jobs (seq) VALUES (?)`, e.Seq)
	b.addedStopJob = true
	return StopJob{e}
}

// EndStopJob deletes a job, and reports whether it was still there.
func (b *Batch) EndStopJob(job StopJob) bool {
	var seq int64
	return b.get([]any{&seq}, `DELETE FROM stop_jobs WHERE seq = ? RETURNING seq`, job.Seq)
}

// StopJobs lists the jobs that are not finished, oldest first.
func (s *Store) StopJobs(ctx context.Context) ([]StopJob, error) {
	return sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (StopJob, error) {
		e, err := scanEntry(row)
		return StopJob{e}, err
	}, selectEntries+` WHERE a.seq IN (SELECT seq FROM stop_jobs) ORDER BY a.seq`)
}

// StopJobAdded is raised after this process has committed a job.
func (s *Store) StopJobAdded() async.Signal { return s.stopJobAdded }

// StoppedBy counts the delegations that the job of a suspension has stopped, on any replica.
func (s *Store) StoppedBy(ctx context.Context, job StopJob) (count int64, err error) {
	const query = `SELECT count(*) FROM audit WHERE seq > ? AND event = ? AND rule_id = ?`
	_, err = sqldb.Get(s.db.Read(ctx), []any{&count}, query, job.Seq, string(audit.EventStop), job.RuleID)
	return count, err
}

// OpenCursor is a position among the open delegations. The zero value is before the first.
type OpenCursor struct{ expiresAt, seq int64 }

// OpenAfter returns the keys of up to limit open delegations, and the position of the last one.
func (s *Store) OpenAfter(ctx context.Context, after OpenCursor, limit int) (keys []Key, last OpenCursor, err error) {
	const query = `SELECT chain_key, expires_at, seq FROM delegations
		WHERE expires_at > 0 AND expires_at >= ? AND (expires_at > ? OR seq > ?) ORDER BY expires_at, seq LIMIT ?`
	keys, err = sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (Key, error) {
		var key []byte
		err := row.Scan(&key, &last.expiresAt, &last.seq)
		return Key(key), err
	}, query, after.expiresAt, after.expiresAt, after.seq, limit)
	return keys, last, err
}
