package store

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// Delegation is work that this app asked of a peer.
type Delegation struct {
	Seq          int64
	ID           protocol.ID
	Originator   string
	Delegate     string
	CapabilityID string
	// Parent is the task that made it; it is empty for a root.
	Parent     TaskRef
	WaitingFor agentapi.WaitingFor
	CreatedAt  time.Time
	Deadline   time.Time
	EndedAt    time.Time
	// SendAt is when its next message is due; the zero time means that none is owed.
	SendAt time.Time
	Tries  int
	// RecordOwed numbers the RECORD that is owed; zero means none.
	RecordOwed   int
	ResultSHA256 string
	Terms        Terms
	// Outcome has only its Status until the end. Only a whole read fills its SubDelegations and its Result's Data.
	protocol.Outcome

	// The rest is filled only by a whole read.
	Progress *protocol.Report
	Withheld []string
	Late     *protocol.Outcome
	// Context is read only in order to send it.
	Context protocol.Raw
}

// Terms are fixed when a delegation is made, so that a repeated message is the same as the first.
type Terms struct {
	Contract       string   `json:"contract,omitzero"`
	ContextTypes   []string `json:"types,omitempty"`
	ContextSHA256  string   `json:"context,omitzero"`
	TimeoutSeconds int      `json:"timeout,omitzero"`
	UserID         string   `json:"user,omitzero"`
	CallbackURL    string   `json:"callback,omitzero"`
	// RequestSHA256 tells a repeat under an Idempotency-Key from another request.
	RequestSHA256 string `json:"request,omitzero"`
	Span          Span   `json:"span,omitzero"`
}

// Span is a row's place in a trace, as two W3C traceparents.
type Span struct {
	Parent string `json:"parent,omitzero"`
	Self   string `json:"self,omitzero"`
}

// Chain lists the apps from the originator to this one.
func (d *Delegation) Chain() protocol.Chain { return d.ID.Chain(d.Originator) }

const (
	delegationBrief = `SELECT seq, ref, originator, delegate, capability_id, COALESCE(parent, ''), status, waiting_for,
		created_at, deadline, ended_at, send_at, tries, COALESCE(record_owed, 0), result_sha256, terms, outcome`
	selectBrief = delegationBrief + ` FROM delegations `
	selectWhole = delegationBrief + `, children, progress, withheld, late, CASE WHEN ended_at IS NOT NULL THEN payload END FROM delegations `
)

func (d *Delegation) briefColumns() []any {
	return []any{
		&d.Seq,
		(*string)(&d.ID),
		&d.Originator,
		&d.Delegate,
		&d.CapabilityID,
		(*string)(&d.Parent),
		(*string)(&d.Status),
		(*string)(&d.WaitingFor),
		moment{
			&d.CreatedAt,
		},
		moment{&d.Deadline},
		moment{&d.EndedAt},
		moment{&d.SendAt},
		&d.Tries,
		&d.RecordOwed,
		&d.ResultSHA256,
		document{&d.Terms},
		document{&d.Outcome},
	}
}

func scanBrief(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	return d, row.Scan(d.briefColumns()...)
}

func scanWhole(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	var payload []byte
	err := row.Scan(
		append(
			d.briefColumns(),
			document{&d.SubDelegations},
			document{&d.Progress},
			document{&d.Withheld},
			document{&d.Late},
			&payload,
		)...)
	if d.Result != nil {
		d.Result.Data = payload
	}
	return d, err
}

// DelegationToSend reads one delegation briefly, and with its context while that is kept. It is nil if there is none.
func (s *Store) DelegationToSend(ctx context.Context, id protocol.ID) (*Delegation, error) {
	return first(sqldb.Select(s.db.Read(ctx), func(row sqldb.Row) (*Delegation, error) {
		d := &Delegation{}
		return d, row.Scan(append(d.briefColumns(), (*[]byte)(&d.Context))...)
	}, delegationBrief+`, CASE WHEN ended_at IS NULL THEN payload END FROM delegations WHERE ref = ?`, string(id)))
}

// Delegation reads one delegation whole. It is nil if there is none.
func (s *Store) Delegation(ctx context.Context, id protocol.ID) (*Delegation, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanWhole, selectWhole+`WHERE ref = ?`, string(id)))
}

// DelegationBrief reads one delegation without its payloads. It is nil if there is none.
func (s *Store) DelegationBrief(ctx context.Context, id protocol.ID) (*Delegation, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanBrief, selectBrief+`WHERE ref = ?`, string(id)))
}

// DelegationByKey reads the delegation that holds an idempotency key, whole. It is nil if there is none.
func (s *Store) DelegationByKey(ctx context.Context, key string) (*Delegation, error) {
	return first(sqldb.Select(s.db.Read(ctx), scanWhole, selectWhole+`WHERE idempotency_key = ?`, key))
}

// Overdue lists up to limit open delegations whose deadline has passed. Next is the earliest
// deadline of any open delegation, or the zero time.
func (s *Store) Overdue(ctx context.Context, limit int) (due []*Delegation, next time.Time, err error) {
	return overdue(s.db.Read(ctx), "delegations", "deadline", selectBrief, scanBrief, limit)
}

// Unrecorded lists up to limit delegations that owe a RECORD, oldest first. Those that
// another replica has just ended are left to it.
func (s *Store) Unrecorded(ctx context.Context, limit int) ([]*Delegation, error) {
	epoch, _ := s.Epoch()
	abandoned := Now()
	if s.Shared() {
		abandoned = abandoned.Add(-s.replica.term)
	}
	return sqldb.Select(
		s.db.Read(ctx),
		scanBrief,
		selectBrief+`WHERE record_owed IS NOT NULL AND (recorder = ? OR ended_at <= ?) ORDER BY seq LIMIT ?`,
		epoch,
		millis(abandoned),
		limit,
	)
}

// OpenByDelegate counts each peer's open delegations.
func (s *Store) OpenByDelegate(ctx context.Context) (map[string]int, error) {
	open := map[string]int{}
	return open, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var peer string
		var n int
		err := row.Scan(&peer, &n)
		open[peer] = n
		return err
	}, `SELECT delegate, COUNT(*) FROM delegations WHERE ended_at IS NULL GROUP BY delegate`)
}
