package store

import (
	"errors"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Guards name the status rather than ended_at, so that no planner prefers a partial index to the unique key.
const stillOpen = ` AND status IN ('PENDING', 'RUNNING')`

// LaneGovernance holds the delegations that are waiting to try a REQUEST again. A peer's lane bears its app id.
const LaneGovernance = protocol.GovernanceID

// CancelLane holds the CANCELs that a peer is owed.
func CancelLane(peer string) string { return cancelPrefix + peer }

const cancelPrefix = "cancel "

// Why Create stored nothing.
var (
	ErrKeyTaken    = errors.New("the idempotency key is taken")
	ErrParentEnded = errors.New("the parent task's attempt is over")
	ErrChildLimit  = errors.New("the parent task has all the children that it may")
)

// Admission holds the conditions under which a delegation is stored.
type Admission struct {
	// IdempotencyKey, unless empty, must be free.
	IdempotencyKey string
	// The parent, if there is one, must be running ParentAttempt and have fewer than MaxChildren.
	ParentAttempt, MaxChildren int
}

// Create stores a new delegation. One that is refused from the start has ended already, and owes its RECORD.
func (s *Store) Create(d *Delegation, admit Admission) error {
	if d.Parent == "" {
		if stored, err := s.insert(s.db, d, admit.IdempotencyKey); stored || err != nil {
			return err
		}
		return ErrKeyTaken
	}
	var refusal error
	err := s.db.Tx(func(tx sqldb.Tx) error {
		var children int
		// The lock keeps the parent from ending without seeing this child.
		running, err := sqldb.Get(
			tx,
			[]any{&children},
			`SELECT children FROM tasks WHERE ref = ? AND attempt = ?`+withAgent+s.db.ForUpdate(),
			string(d.Parent),
			admit.ParentAttempt,
		)
		if refusal = ErrParentEnded; !running || err != nil {
			return err
		}
		if refusal = ErrChildLimit; children >= admit.MaxChildren {
			return nil
		}
		stored, err := s.insert(tx, d, admit.IdempotencyKey)
		if refusal = ErrKeyTaken; stored {
			refusal = nil
			tx.Queue(`UPDATE tasks SET children = children + 1 WHERE ref = ?`, string(d.Parent))
		}
		return err
	})
	if err != nil {
		return err
	}
	return refusal
}

func (s *Store) insert(to execer, d *Delegation, key string) (bool, error) {
	var outcome []byte
	var recordOwed any
	if d.Status.Ended() {
		outcome, recordOwed = protocol.Marshal(&d.Outcome), 1
	}
	if freesKey(&d.Outcome) {
		key = ""
	}
	epoch, _ := s.Epoch()
	return changed(
		to.Exec(
			`INSERT INTO delegations (ref, originator, delegate, capability_id, parent, idempotency_key, status, waiting_for,
			created_at, deadline, ended_at, lane, send_at, record_owed, recorder, terms, outcome, withheld, payload)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING`,
			string(
				d.ID,
			),
			d.Originator,
			d.Delegate,
			d.CapabilityID,
			nullable(string(d.Parent)),
			nullable(key),
			string(d.Status),
			string(d.WaitingFor),
			millis(d.CreatedAt),
			millis(d.Deadline),
			millis(d.EndedAt),
			d.Delegate,
			millis(d.SendAt),
			recordOwed,
			epoch,
			protocol.Marshal(&d.Terms),
			outcome,
			jsonList(d.Withheld),
			[]byte(d.Context),
		),
	)
}

// freesKey is true of an end after which the same request is worth making again.
func freesKey(o *protocol.Outcome) bool {
	return o.Status == protocol.StatusRejected && o.Error != nil && o.Error.Retryable
}

// Allowed notes that governance has allowed a delegation which is still PENDING.
func (s *Store) Allowed(id protocol.ID) (bool, error) {
	return changed(
		s.db.Exec(
			`UPDATE delegations SET waiting_for = 'peer', lane = delegate WHERE ref = ? AND status = 'PENDING'`,
			string(id),
		),
	)
}

// Postpone sets the next try of a PENDING delegation. It never takes back an ALLOW that another try has stored.
func (s *Store) Postpone(id protocol.ID, waitingFor agentapi.WaitingFor, at time.Time) error {
	set := `lane = CASE waiting_for WHEN 'peer' THEN delegate ELSE 'governance' END`
	if waitingFor == agentapi.WaitingForPeer {
		set = `lane = delegate, waiting_for = 'peer'`
	}
	_, err := s.db.Exec(
		`UPDATE delegations SET `+set+`, send_at = ?, tries = tries + 1 WHERE ref = ? AND status = 'PENDING'`,
		millis(at),
		string(id),
	)
	return err
}

const setRunning = `UPDATE delegations SET status = 'RUNNING', waiting_for = '', send_at = NULL, payload = NULL`

// Accepted makes a PENDING delegation RUNNING, and drops its context.
func (s *Store) Accepted(id protocol.ID) (bool, error) {
	return changed(s.db.Exec(setRunning+` WHERE ref = ? AND status = 'PENDING'`, string(id)))
}

// Report stores progress that is newer than any before it, which also shows that the peer has accepted.
func (s *Store) Report(id protocol.ID, report *protocol.Report) (bool, error) {
	return changed(s.db.Exec(setRunning+`, progress_seq = ?, progress = ? WHERE ref = ? AND progress_seq < ?`+stillOpen,
		report.Sequence, protocol.Marshal(report), string(id), report.Sequence))
}

// End ends an open delegation, which then owes a RECORD and, if withdrawn, a CANCEL. It returns
// the delegation as it now is, or nil if it had ended already: the first end wins.
func (s *Store) End(d *Delegation, outcome protocol.Outcome, withdrawn bool) (*Delegation, error) {
	return s.end(s.db, d, outcome, withdrawn)
}

func (s *Store) end(to execer, open *Delegation, outcome protocol.Outcome, withdrawn bool) (*Delegation, error) {
	d := *open
	d.Outcome, d.EndedAt, d.WaitingFor, d.Context, d.SendAt = outcome, Now(), "", nil, time.Time{}
	if d.DurationMS == 0 {
		d.DurationMS = max(d.EndedAt.Sub(d.CreatedAt).Milliseconds(), 0)
	}
	if withdrawn {
		d.SendAt = d.EndedAt
	}
	brief, data := d.Outcome, protocol.Raw(nil)
	brief.SubDelegations = nil
	if result := brief.Result; result != nil {
		data, d.ResultSHA256 = result.Data, result.Data.SHA256()
		brief.Result = &protocol.Result{ContextType: result.ContextType, SchemaVersion: result.SchemaVersion}
	}
	update := `UPDATE delegations SET `
	if freesKey(&outcome) {
		update += `idempotency_key = NULL, `
	}
	epoch, _ := s.Epoch()
	won, err := changed(to.Exec(update+`status = ?, waiting_for = '', ended_at = ?, lane = ?, send_at = ?, tries = 0,
		record_owed = 1, recorder = ?, result_sha256 = ?, outcome = ?, children = ?, payload = ? WHERE ref = ?`+stillOpen,
		string(d.Status), millis(d.EndedAt), CancelLane(d.Delegate), millis(d.SendAt),
		epoch, d.ResultSHA256, protocol.Marshal(&brief), jsonList(d.SubDelegations), []byte(data), string(d.ID)))
	if !won || err != nil {
		return nil, err
	}
	return &d, nil
}

// Late takes a result for a delegation that has ended, and reports whether it was news. The status
// stays. The result is kept if it is the first to come or the first with tokens, and those are recorded.
func (s *Store) Late(id protocol.ID, late protocol.Outcome) (news bool, err error) {
	epoch, _ := s.Epoch()
	err = s.db.Tx(func(tx sqldb.Tx) error {
		var ended protocol.Outcome
		var heard bool
		found, err := sqldb.Get(
			tx,
			[]any{document{&ended}, &heard},
			`SELECT outcome, late IS NOT NULL OR result_sha256 <> '' FROM delegations WHERE ref = ? AND outcome IS NOT NULL`+s.db.ForUpdate(),
			string(id),
		)
		settles := ended.Tokens == nil && late.Tokens != nil
		repeat := heard || ended.Status == late.Status && ended.ErrorCode() == late.ErrorCode() ||
			ended.ErrorCode() == protocol.CodeResultInvalid
		if news = found && (settles || !repeat); !news || err != nil {
			return err
		}
		tx.Queue(`UPDATE delegations SET late = ? WHERE ref = ?`, protocol.Marshal(&late), string(id))
		if settles {
			ended.Tokens = late.Tokens
			tx.Queue(
				`UPDATE delegations SET outcome = ?, record_owed = 2, recorder = ? WHERE ref = ?`,
				protocol.Marshal(&ended),
				epoch,
				string(id),
			)
		}
		return nil
	})
	return news && err == nil, err
}

// PostponeCancel sets the next try of a CANCEL; the zero time means that it is no longer owed.
func (s *Store) PostponeCancel(id protocol.ID, at time.Time) error {
	_, err := s.db.Exec(
		`UPDATE delegations SET send_at = ?, tries = tries + 1 WHERE ref = ? AND outcome IS NOT NULL`,
		millis(at),
		string(id),
	)
	return err
}

// Recorded notes that governance has these RECORDs. One that late tokens have overtaken stays owed.
func (s *Store) Recorded(recorded []*Delegation) error {
	return s.db.Tx(func(tx sqldb.Tx) error {
		for _, d := range recorded {
			tx.Queue(
				`UPDATE delegations SET record_owed = NULLIF(record_owed, ?) WHERE ref = ?`,
				d.RecordOwed,
				string(d.ID),
			)
		}
		return nil
	})
}
