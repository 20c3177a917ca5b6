package store

import (
	"cmp"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// stillOpen tests the status and not ended_at, so that no planner prefers a partial index to the unique key.
const stillOpen = ` AND status IN ('PENDING', 'RUNNING')`

// LaneGovernance is the lane of the delegations that are waiting to send a REQUEST. The lane of a peer's DELEGATEs is
// named by its app id.
const LaneGovernance = protocol.GovernanceID

// CancelLane returns the name of the lane of a peer's CANCELs.
func CancelLane(peer string) string { return cancelLanePrefix + peer }

// PeerOfCancelLane reports whether a lane holds CANCELs, and for which peer.
func PeerOfCancelLane(lane string) (string, bool) { return strings.CutPrefix(lane, cancelLanePrefix) }

const cancelLanePrefix = "cancel "

// Admission says how, and under which conditions, a new delegation is stored.
type Admission struct {
	// IdempotencyKey, unless it is empty, must not be in use.
	IdempotencyKey string
	// If there is a parent, it must be running ParentAttempt and have fewer than MaxChildren children.
	ParentAttempt, MaxChildren int
	// Lane is where the delegation waits for its first try. Empty means the lane of its delegate.
	Lane string
}

// Create stores a new delegation. It may have ended already, because it was refused, and then it owes a RECORD.
// If a condition of the admission does not hold, the error is a *protocol.Error for the caller.
func (s *Store) Create(d *Delegation, admit Admission) error {
	var refusal, err error
	notifies := d.Status.Ended() && s.notifiesEnds()
	if d.Parent == "" && !notifies && !d.Terms.IsAnswer() && !s.keepsApart(d) {
		refusal, err = s.insert(s.db, d, admit)
		return cmp.Or(err, refusal)
	}
	err = s.db.Tx(func(tx sqldb.Tx) (err error) {
		if d.Parent == "" {
			refusal, err = s.insertInTx(tx, d, admit)
		} else {
			refusal, err = s.insertChild(tx, d, admit)
		}
		if refusal == nil {
			s.insertLargeContext(tx, d)
		}
		if notifies && refusal == nil {
			s.notifyEnd(tx, d)
		}
		return err
	})
	if notifies {
		s.wakeNotifications()
	}
	return cmp.Or(err, refusal)
}

// insertChild locks the parent, so that the parent cannot end without seeing this child.
func (s *Store) insertChild(tx sqldb.Tx, d *Delegation, admit Admission) (refusal, err error) {
	var children int
	query := `SELECT children FROM tasks WHERE ref = ? AND attempt = ?` + withAgent + s.db.ForUpdate()
	running, err := sqldb.Get(tx, []any{&children}, query, string(d.Parent), admit.ParentAttempt)
	if !running || err != nil {
		return ErrAttemptOver(), err
	}
	if children >= admit.MaxChildren {
		return protocol.Errorf(protocol.CodeChildLimit,
			"this task has made its %d sub-delegations (limits.max_children); finish it with what it has",
			admit.MaxChildren), nil
	}
	refusal, err = s.insertInTx(tx, d, admit)
	if refusal == nil {
		tx.Queue(`UPDATE tasks SET children = children + 1 WHERE ref = ?`, string(d.Parent))
	}
	return refusal, err
}

func (s *Store) insert(to execer, d *Delegation, admit Admission) (refusal, err error) {
	const query = `INSERT INTO delegations (ref, originator, delegate, capability_id, parent, idempotency_key,
			status, waiting_for, created_at, deadline, ended_at, lane, send_at, record_owed, recorder,
			terms, outcome, withheld, payload, user_token, session, session_for, conversation)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`
	var outcome []byte
	var recordOwed any
	if d.Status.Ended() {
		outcome = protocol.Marshal(&d.Outcome)
		recordOwed = int(RecordUnallowed)
	}
	key := admit.IdempotencyKey
	if freesKey(&d.Outcome) {
		key = ""
	}
	epoch, _ := s.Epoch()
	session, sessionFor := d.sessionColumns()
	stored, err := changed(to.Exec(query,
		string(d.ID), d.Originator, d.Delegate, d.CapabilityID, nullable(string(d.Parent)), nullable(key),
		string(d.Status), string(d.WaitingFor), millis(d.CreatedAt), millis(d.Deadline), millis(d.EndedAt),
		cmp.Or(admit.Lane, d.Delegate), millis(d.SendAt), recordOwed, epoch,
		protocol.Marshal(&d.Terms), outcome, jsonList(d.Withheld), s.payloadOf(d), d.SealedUserToken,
		session, sessionFor, nullable(string(d.Terms.ConversationID)),
	))
	if !stored {
		return protocol.Errorf(protocol.CodeUnavailable,
			"a request with this Idempotency-Key was refused a moment ago; try again").RetryAfter(1), err
	}
	return nil, nil
}

// freesKey reports whether the same request is worth making again after this outcome.
func freesKey(o *protocol.Outcome) bool {
	if o.Status != protocol.StatusRejected || o.Error == nil {
		return false
	}
	// A request that was refused for its user can succeed with a new token.
	reason := o.Error.ReasonCode
	return o.Error.Retryable || reason == protocol.ReasonUserToken || reason == protocol.ReasonUserRequired
}

// reasonColumn encodes a waiting reason as JSON, because PostgreSQL's text cannot hold every string.
func reasonColumn(reason string) []byte {
	if reason == "" {
		return nil
	}
	return protocol.Marshal(reason)
}

// Allowed notes that governance has allowed a delegation. It reports false unless the delegation was PENDING.
func (s *Store) Allowed(id protocol.ID) (bool, error) {
	return changed(s.db.Exec(`UPDATE delegations SET waiting_for = 'peer', lane = delegate, user_token = NULL
		WHERE ref = ? AND status = 'PENDING'`, string(id)))
}

// Postpone sets the time of a PENDING delegation's next try, and the reason for the wait. It never takes back an ALLOW
// that another try has stored.
func (s *Store) Postpone(id protocol.ID, waitingFor agentapi.WaitingFor, at time.Time, reason string) error {
	set := `lane = CASE waiting_for WHEN 'peer' THEN delegate ELSE 'governance' END`
	if waitingFor == agentapi.WaitingForPeer {
		set = `lane = delegate, waiting_for = 'peer', user_token = NULL`
	}
	_, err := s.db.Exec(`UPDATE delegations SET `+set+`, send_at = ?, waiting_reason = ?, tries = tries + 1
		WHERE ref = ? AND status = 'PENDING'`, millis(at), reasonColumn(reason), string(id))
	return err
}

// setRunning keeps the context, because the agent may ask a question.
const setRunning = `UPDATE delegations SET status = 'RUNNING', waiting_for = '', send_at = NULL, user_token = NULL`

// Accepted makes a PENDING delegation RUNNING, and reports whether it did.
func (s *Store) Accepted(id protocol.ID) (bool, error) {
	return changed(s.db.Exec(setRunning+`, waiting_reason = NULL WHERE ref = ? AND status = 'PENDING'`, string(id)))
}

// Report stores an open delegation's progress if it is the newest so far, and reports whether it did. Progress also
// proves that the peer has accepted the delegation.
func (s *Store) Report(id protocol.ID, report *protocol.Report) (bool, error) {
	const query = setRunning + `, progress_seq = ?, progress = ?, waiting_reason = ?
		WHERE ref = ? AND progress_seq < ?` + stillOpen
	return changed(s.db.Exec(query,
		report.Sequence, protocol.Marshal(report), reasonColumn(report.Waiting), string(id), report.Sequence))
}

// End ends an open delegation, which then owes a RECORD, and also a CANCEL if owesCancel is set. It returns a copy of
// d with the outcome, or nil if the delegation had already ended: the first end wins. One that waits for approval
// owes no CANCEL, because its peer has never heard of it.
func (s *Store) End(d *Delegation, outcome protocol.Outcome, owesCancel bool) (*Delegation, error) {
	if !s.notifiesEnds() && !d.Terms.IsAnswer() {
		return s.end(s.db, d, outcome, owesCancel)
	}
	var ended *Delegation
	err := s.db.Tx(func(tx sqldb.Tx) (err error) {
		if ended, err = s.endInTx(tx, d, outcome, owesCancel); ended != nil {
			s.notifyEnd(tx, ended)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.wakeNotifications()
	return ended, nil
}

func (s *Store) end(to execer, open *Delegation, outcome protocol.Outcome, owesCancel bool) (*Delegation, error) {
	if open.WaitingFor == agentapi.WaitingForApproval {
		if ended, err := s.endIf(to, notYetAllowed, open, outcome, false); ended != nil || err != nil {
			return ended, err
		}
	}
	return s.endIf(to, stillOpen, open, outcome, owesCancel)
}

func (s *Store) endIf(
	to execer, guard string, open *Delegation, outcome protocol.Outcome, owesCancel bool,
) (*Delegation, error) {
	d := open.endedWith(outcome, s.Now())
	if owesCancel {
		d.SendAt = d.EndedAt
	}
	// The large parts of the outcome have columns of their own.
	brief := d.Outcome
	brief.SubDelegations = nil
	var data []byte
	if result := d.Result; result != nil {
		data = result.Data
		d.ResultSHA256 = result.Data.SHA256()
		brief.Result = &protocol.Result{ContextType: result.ContextType, SchemaVersion: result.SchemaVersion}
	}
	briefJSON := protocol.Marshal(&brief)
	children := jsonList(d.SubDelegations)
	d.Size = int64(len(briefJSON) + len(children) + len(data))

	query := `UPDATE delegations SET status = ?, waiting_for = '', ended_at = ?, lane = ?, send_at = ?, tries = 0,
		record_owed = ?, recorder = ?, result_sha256 = ?, outcome = ?, children = ?, user_token = NULL`
	var kept any = data
	if d.Question == nil {
		query += `, payload = ?`
	} else {
		// A replica of the first release may have deleted the context, and the question is then expired.
		query += `, question_status = 'open', question_until = CASE WHEN payload IS NOT NULL THEN CAST(? AS BIGINT) END`
		d.Asked = QuestionState{Status: agentapi.QuestionOpen, Until: d.EndedAt.Add(protocol.QuestionLifetime)}
		kept = millis(d.Asked.Until)
	}
	if freesKey(&outcome) {
		query += `, idempotency_key = NULL`
	}
	epoch, _ := s.Epoch()
	ended, err := changed(to.Exec(query+` WHERE ref = ?`+guard,
		string(d.Status), millis(d.EndedAt), CancelLane(d.Delegate), millis(d.SendAt),
		int(d.RecordOwed), epoch, d.ResultSHA256, briefJSON, children, kept, string(d.ID)))
	if !ended {
		return nil, err
	}
	s.dropLargeContext(d)
	return d, nil
}

// endedWith returns a copy of an open delegation that has ended at the given time.
func (d Delegation) endedWith(outcome protocol.Outcome, now time.Time) *Delegation {
	d.RecordOwed = RecordEnd
	if d.WaitingFor == agentapi.WaitingForGovernance {
		d.RecordOwed = RecordUnallowed
	}
	d.Outcome = outcome
	d.EndedAt = now
	if d.DurationMS == 0 {
		d.DurationMS = max(now.Sub(d.CreatedAt).Milliseconds(), 0)
	}
	d.WaitingFor = ""
	d.WaitingReason = ""
	d.Context = nil
	d.SealedUserToken = nil
	d.SendAt = time.Time{}
	return &d
}

// IsNews reports whether a result for this ended delegation adds anything to what is stored. It does if it brings the
// first tokens, or if it is the first result to come and differs from the stored end.
func (d *Delegation) IsNews(late *protocol.Outcome) bool {
	if d.ResultSHA256 != "" && late.Status != d.Status {
		// The peer contradicts its own result, as after a restore from a backup. Its tokens are not those of the work.
		return false
	}
	if d.Tokens == nil && late.Tokens != nil {
		return true
	}
	hasResult := d.HasLate || d.ResultSHA256 != "" || d.ErrorCode() == protocol.CodeResultInvalid
	sameEnd := d.Status == late.Status && d.ErrorCode() == late.ErrorCode()
	return !hasResult && !sameEnd
}

// Late stores a result for a delegation that has ended, if IsNews holds, and reports whether it did. The status does
// not change. If the result brings the first tokens, the delegation owes another RECORD.
func (s *Store) Late(id protocol.ID, late protocol.Outcome) (news bool, err error) {
	late.OutputEnd = nil
	// The context is gone, so a late question cannot be answered.
	late.Question = nil
	epoch, _ := s.Epoch()
	query := selectBrief + `WHERE ref = ? AND outcome IS NOT NULL` + s.db.ForUpdate()
	err = s.db.Tx(func(tx sqldb.Tx) error {
		d, err := first(sqldb.Select(tx, scanBrief, query, string(id)))
		news = d != nil && d.IsNews(&late)
		if !news {
			return err
		}
		if d.Tokens != nil || late.Tokens == nil {
			tx.Queue(`UPDATE delegations SET late = ? WHERE ref = ?`, protocol.Marshal(&late), string(id))
			return nil
		}
		d.Tokens = late.Tokens
		tx.Queue(`UPDATE delegations SET late = ?, outcome = ?, record_owed = ?, recorder = ? WHERE ref = ?`,
			protocol.Marshal(&late), protocol.Marshal(&d.Outcome), int(RecordLateTokens), epoch, string(id))
		return nil
	})
	return news && err == nil, err
}

// PostponeCancel sets the time of the next try at a CANCEL. The zero time means that no more tries are needed.
func (s *Store) PostponeCancel(id protocol.ID, at time.Time) error {
	const query = `UPDATE delegations SET send_at = ?, tries = tries + 1
		WHERE ref = ? AND outcome IS NOT NULL AND send_at IS NOT NULL`
	_, err := s.db.Exec(query, millis(at), string(id))
	return err
}
