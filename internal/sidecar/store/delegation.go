package store

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Delegation is work that this app asked of a peer.
//
// A brief read leaves out the columns that can be large: the last group of fields, the outcome's SubDelegations and
// the data of its Result.
type Delegation struct {
	Seq          int64
	ID           protocol.ID
	Originator   string
	Delegate     string
	CapabilityID string
	// Parent is the task that made this delegation. It is empty for a root.
	Parent     TaskRef
	WaitingFor agentapi.WaitingFor
	// WaitingReason says why an open delegation is not making progress. It is empty if nothing is known to be wrong.
	WaitingReason string
	CreatedAt     time.Time
	Deadline      time.Time
	EndedAt       time.Time
	// AllowedAt is when an open delegation that needed approval got its ALLOW.
	AllowedAt time.Time
	// Notices counts how often the watch has said that an open delegation's approval was decided.
	Notices int
	// SendAt is when its next message is due. The zero time means that there is none to send.
	SendAt time.Time
	// Tries counts the failed tries at that message.
	Tries int
	// RecordOwed is the kind of RECORD that governance has yet to get, or zero.
	RecordOwed   RecordKind
	ResultSHA256 string
	// HasLate reports whether a late result is stored.
	HasLate bool
	// HasOutput means that output has come from the peer.
	HasOutput bool
	// Size is the number of bytes that a complete read loads. It is zero until the end.
	Size  int64
	Terms Terms
	// Outcome has only its Status until the end.
	protocol.Outcome
	// Asked is zero unless the outcome has a question.
	Asked QuestionState

	Progress *protocol.Report
	Withheld []string
	Late     *protocol.Outcome
	// Context is filled only by DelegationToSend.
	Context protocol.Raw
	// SealedUserToken is also filled only there. It is deleted once governance has answered.
	SealedUserToken []byte
}

// Terms are fixed when a delegation is made, so that a repeated message is the same as the first. Only Approval comes
// later.
type Terms struct {
	Contract       string   `json:"contract,omitzero"`
	ContextTypes   []string `json:"types,omitempty"`
	ContextSHA256  string   `json:"context,omitzero"`
	TimeoutSeconds int      `json:"timeout,omitzero"`
	UserID         string   `json:"user,omitzero"`
	CallbackURL    string   `json:"callback,omitzero"`
	// UserTokenSHA256 is set if the caller gave a user_token. The delegation then goes on only for a verified user.
	UserTokenSHA256 string `json:"user_token,omitzero"`
	// RequestSHA256 shows whether a request with the same Idempotency-Key is a repeat or a different request.
	RequestSHA256 string `json:"request,omitzero"`
	// UserSubjectSHA256 identifies the subject that the user_token claims, which a follow-up must claim too.
	UserSubjectSHA256 string `json:"subject,omitzero"`
	Span              Span   `json:"span,omitzero"`
	// TimeStartsAtAllow means that the caller gave no timeout, so a wait for approval moves the deadline, though never
	// past ParentDeadline.
	TimeStartsAtAllow bool      `json:"from_allow,omitzero"`
	ParentDeadline    time.Time `json:"parent_deadline,omitzero"`
	// Approval is set once governance has said that the delegation needs one.
	Approval *agentapi.Approval `json:"approval,omitzero"`
	Turn
	// Session is the name that the caller gave to the conversation, if any.
	Session string `json:"session,omitzero"`
	// ParentTurn is that of the task that made this delegation.
	ParentTurn Turn `json:"parent_turn,omitzero"`
}

// Span is a row's place in a trace, as two W3C traceparents.
type Span struct {
	Parent string `json:"parent,omitzero"`
	Self   string `json:"self,omitzero"`
}

// Chain lists the apps from the originator to this one.
func (d *Delegation) Chain() protocol.Chain { return d.ID.Chain(d.Originator) }

const (
	// delegationSize is the SQL for Delegation.Size. Neither database loads a value to find its length, as long as
	// the argument of length is a bare column.
	delegationSize = `CASE WHEN ended_at IS NULL THEN 0 ELSE length(outcome) + COALESCE(length(children), 0)
		+ COALESCE(length(withheld), 0) + COALESCE(length(late), 0)
		+ CASE WHEN question_status IS NULL THEN COALESCE(length(payload), 0) ELSE 0 END END`
	// resultData leaves out the context that is kept for a question.
	resultData = `CASE WHEN ended_at IS NOT NULL AND question_status IS NULL THEN payload END`

	briefColumns = `seq, ref, originator, delegate, capability_id, COALESCE(parent, ''), status,
		CASE WHEN waiting_for = 'governance' AND ask_at IS NOT NULL THEN 'approval' ELSE waiting_for END,
		CASE WHEN ended_at IS NULL THEN allowed_at END, CASE WHEN ended_at IS NULL THEN notices ELSE 0 END,
		CASE WHEN ended_at IS NULL THEN waiting_reason END, created_at, deadline, ended_at, send_at, tries,
		COALESCE(record_owed, 0), result_sha256, late IS NOT NULL, ` + delegationSize + `, terms, outcome,
		has_output = 1, ` + questionColumns

	selectBrief  = `SELECT ` + briefColumns + ` FROM delegations `
	selectToSend = `SELECT ` + briefColumns + `, CASE WHEN ended_at IS NULL THEN ` + storedContext + ` END, user_token
		FROM delegations `
	selectComplete = `SELECT ` + briefColumns + `, children, progress, withheld, late,
		` + resultData + ` FROM delegations `
)

// briefTargets returns where to scan briefColumns, followed by the given targets.
func (d *Delegation) briefTargets(more ...any) []any {
	return append([]any{
		&d.Seq, (*string)(&d.ID), &d.Originator, &d.Delegate, &d.CapabilityID, (*string)(&d.Parent),
		(*string)(&d.Status), (*string)(&d.WaitingFor), moment{&d.AllowedAt}, &d.Notices, document{&d.WaitingReason},
		moment{&d.CreatedAt}, moment{&d.Deadline}, moment{&d.EndedAt}, moment{&d.SendAt}, &d.Tries,
		(*int)(&d.RecordOwed), &d.ResultSHA256, &d.HasLate, &d.Size, document{&d.Terms}, document{&d.Outcome},
		&d.HasOutput, (*string)(&d.Asked.Status), moment{&d.Asked.Until}, (*string)(&d.Asked.AnsweredBy),
	}, more...)
}

func refOfDelegation(d *Delegation) string { return string(d.ID) }

func scanBrief(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	return d, row.Scan(d.briefTargets()...)
}

func scanToSend(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	return d, row.Scan(d.briefTargets((*[]byte)(&d.Context), &d.SealedUserToken)...)
}

func scanComplete(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	var data []byte
	err := row.Scan(d.briefTargets(
		document{&d.SubDelegations}, document{&d.Progress}, document{&d.Withheld}, document{&d.Late}, &data,
	)...)
	if d.Result != nil {
		d.Result.Data = data
	}
	return d, err
}

// Delegation reads one delegation completely. It returns nil if there is none, or if its Size is over maxSize.
func (s *Store) Delegation(ctx context.Context, id protocol.ID, maxSize int64) (*Delegation, error) {
	query := selectComplete + `WHERE ref = ? AND ` + delegationSize + ` <= CAST(? AS BIGINT)`
	return first(sqldb.Select(s.db.Read(ctx), scanComplete, query, string(id), maxSize))
}

// DelegationBrief reads one delegation briefly. It returns nil if there is none.
func (s *Store) DelegationBrief(ctx context.Context, id protocol.ID) (*Delegation, error) {
	return s.briefs.get(ctx, string(id))
}

// DelegationToSend is DelegationBrief plus the context, if the delegation is open.
func (s *Store) DelegationToSend(ctx context.Context, id protocol.ID) (*Delegation, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanToSend, selectToSend+`WHERE ref = ?`, string(id)))
}

// DelegationByKey briefly reads the delegation that holds an idempotency key. It returns nil if there is none.
func (s *Store) DelegationByKey(ctx context.Context, key string) (*Delegation, error) {
	// Nearly every key is new, and finding that out takes a third less time with one column than with all of them.
	var id string
	found, err := sqldb.Get(s.db.Read(ctx), []any{&id}, `SELECT ref FROM delegations WHERE idempotency_key = ?`, key)
	if !found || err != nil {
		return nil, err
	}
	return s.DelegationBrief(ctx, protocol.ID(id))
}

// Overdue briefly reads up to limit open delegations whose deadline has passed. Next is the earliest deadline of any
// open delegation, or the zero time.
func (s *Store) Overdue(ctx context.Context, limit int) (due []*Delegation, next time.Time, err error) {
	return selectDue(s.db.Read(ctx), s.Now(), "delegations", "deadline", selectBrief, scanBrief, limit)
}

// OpenDelegations briefly reads all open delegations.
func (s *Store) OpenDelegations(ctx context.Context) ([]*Delegation, error) {
	return sqldb.Select(s.db.Read(ctx), scanBrief, selectBrief+`WHERE ended_at IS NULL`)
}

// OpenByDelegate counts each peer's open delegations, apart from those that wait for approval.
func (s *Store) OpenByDelegate(ctx context.Context) (map[string]int, error) {
	open := map[string]int{}
	return open, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var peer string
		var n int
		err := row.Scan(&peer, &n)
		open[peer] = n
		return err
	}, `SELECT delegate, COUNT(*) FROM delegations
		WHERE ended_at IS NULL AND (waiting_for <> 'governance' OR send_at IS NOT NULL) GROUP BY delegate`)
}
