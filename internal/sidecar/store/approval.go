package store

import (
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

const (
	// notYetAllowed holds for an open delegation until its ALLOW is stored.
	notYetAllowed = ` AND waiting_for = 'governance'`
	// awaitsApproval repeats the condition of the index delegations_approvals.
	awaitsApproval = `ask_at IS NOT NULL` + notYetAllowed
	// askFirst is a due time before all others, so that a decided approval never queues behind routine repeats.
	askFirst = `1`
	// askSoon separates the REQUESTs that are being sent or retried from those that rest until a routine repeat.
	askSoon = time.Minute
)

// NeverApproved reports whether the delegation needed approval and has got no ALLOW, so its peer has not heard of it.
// After the end it is valid only for the copy that End returned.
func (d *Delegation) NeverApproved() bool { return d.Terms.Approval != nil && d.AllowedAt.IsZero() }

// AwaitApproval takes a delegation out of its lane until askAt, and stores its Terms, Deadline, Tries and
// WaitingReason. If a decision has been noted since d was read, its REQUEST is due at once instead. It reports false
// if the delegation has been allowed or has ended.
func (s *Store) AwaitApproval(d *Delegation, askAt time.Time) (bool, error) {
	const query = `UPDATE delegations SET lane = 'governance', send_at = NULL, terms = ?, deadline = ?, tries = ?,
		waiting_reason = ?, user_token = NULL,
		ask_at = CASE notices WHEN ? THEN CAST(? AS BIGINT) ELSE ` + askFirst + ` END
		WHERE ref = ?` + notYetAllowed
	return changed(s.db.Exec(query, protocol.Marshal(&d.Terms), millis(d.Deadline), d.Tries,
		reasonColumn(d.WaitingReason), d.Notices, millis(askAt), string(d.ID)))
}

// NoteDecision makes the REQUEST of a delegation due, because its approval has been decided. If the wait is not stored
// yet, AwaitApproval finds the note.
func (s *Store) NoteDecision(originator string, id protocol.ID) error {
	_, err := s.db.Exec(`UPDATE delegations
		SET notices = notices + 1, ask_at = CASE WHEN ask_at IS NOT NULL THEN `+askFirst+` END
		WHERE ref = ? AND originator = ?`+notYetAllowed, string(id), originator)
	return err
}

// Approved stores the ALLOW that followed an approval, with d's Terms and Deadline, and makes the DELEGATE due. It
// reports false if the delegation has been allowed already or has ended.
func (s *Store) Approved(d *Delegation) (bool, error) {
	const query = `UPDATE delegations SET waiting_for = 'peer', lane = delegate, send_at = ?, allowed_at = ?, terms = ?,
		deadline = ?, tries = 0, waiting_reason = NULL, user_token = NULL WHERE ref = ?` + notYetAllowed
	now := millis(s.Now())
	return changed(s.db.Exec(query, now, now, protocol.Marshal(&d.Terms), millis(d.Deadline), string(d.ID)))
}

// AskEarly makes the next routine repeats of REQUESTs due now, up to limit of them.
func (s *Store) AskEarly(limit int) error {
	query := `UPDATE delegations SET ask_at = ? WHERE seq IN (
		SELECT seq FROM delegations WHERE lane = 'governance' AND ask_at > ? AND ` + awaitsApproval + `
		ORDER BY ask_at LIMIT ?` + s.db.SkipLocked() + `)`
	now := s.Now()
	return s.db.Tx(func(tx sqldb.Tx) error {
		tx.Queue(query, millis(now), millis(now.Add(askSoon)), limit)
		return nil
	})
}
