package ledger

import (
	"fmt"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// StatusExpired is the status of an ALLOW that got no record in time. A late record replaces it.
const StatusExpired protocol.Status = "EXPIRED"

// Key names a delegation among those of all originators. A root's key is a prefix of the keys of its whole chain.
type Key string

// KeyOf is the key of a valid id. Below the root, the id names its own originator.
func KeyOf(originator string, id protocol.ID) Key {
	if id.Root() != id {
		return Key(id)
	}
	return Key(string(id) + "~" + originator + "~")
}

// ID is the delegation's id.
func (k Key) ID() protocol.ID {
	if strings.HasSuffix(string(k), "~") {
		return protocol.ID(k).Root()
	}
	return protocol.ID(k)
}

// Delegation is what governance knows of one hop. Times are Unix milliseconds, and zero for "not yet".
type Delegation struct {
	// Seq is that of its first audit entry.
	Seq          int64
	Key          Key
	Originator   string
	Delegate     string
	CapabilityID string
	User         audit.User
	CreatedAt    int64

	// Decision is empty for a delegation that was only recorded.
	Decision   protocol.Verdict
	RuleID     string
	ReasonCode protocol.ReasonCode
	Reason     string
	Terms      Terms
	// BudgetMS is the length of the window that Tokens count in, and zero without a budget.
	BudgetMS int64

	State
}

// State is the part of a Delegation that changes.
type State struct {
	Status     protocol.Status
	ErrorCode  protocol.Code
	DurationMS int64
	VerifiedAt int64
	RecordedAt int64
	ClosedAt   int64
	// ExpiresAt is zero unless this is an open ALLOW.
	ExpiresAt  int64
	Settlement audit.Settlement
	Tokens     int64
}

// Open reports whether the delegation is allowed and has not ended.
func (s *State) Open() bool { return s.ExpiresAt > 0 }

// Terms holds what is needed to answer a repeat or a VERIFY without the policy, which may have changed.
type Terms struct {
	// Fingerprint tells a repeat from a conflict. It leaves out the user, who must stay erasable.
	Fingerprint string `json:"f,omitzero"`
	// ParentID is empty for a root.
	ParentID protocol.ID `json:"p,omitzero"`
	// ContextTypes is sorted, without repeats.
	ContextTypes []string `json:"c,omitempty"`
	Models       []string `json:"m,omitempty"`
	ConsentTier  int      `json:"t,omitzero"`
	// MaxTokens is what was reserved, and DefaultMaxTokens the budget's default at the time.
	MaxTokens         *int64 `json:"x,omitzero"`
	DefaultMaxTokens  *int64 `json:"d,omitzero"`
	RetryAfterSeconds int    `json:"r,omitzero"`
}

// selectDelegations is the start of a query whose rows scanDelegation reads.
const selectDelegations = `SELECT d.seq, d.chain_key, d.originator, d.delegate, d.capability_id, d.user_hash, u.user_id, d.created_at,
	d.decision, d.rule_id, d.reason_code, d.reason, d.terms, d.budget_ms,
	d.status, d.error_code, d.duration_ms, d.verified_at, d.recorded_at, d.closed_at, d.expires_at, d.settlement, d.tokens
	FROM delegations d LEFT JOIN users u ON u.user_hash = d.user_hash`

func scanDelegation(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	var key, terms []byte
	err := row.Scan(
		&d.Seq,
		&key,
		&d.Originator,
		&d.Delegate,
		&d.CapabilityID,
		digest(&d.User.UserHash),
		text(&d.User.UserID),
		&d.CreatedAt,
		text(&d.Decision),
		text(&d.RuleID),
		text(&d.ReasonCode),
		text(&d.Reason),
		&terms,
		&d.BudgetMS,
		text(
			&d.Status,
		),
		text(&d.ErrorCode),
		&d.DurationMS,
		&d.VerifiedAt,
		&d.RecordedAt,
		&d.ClosedAt,
		&d.ExpiresAt,
		text(&d.Settlement),
		&d.Tokens,
	)
	if err != nil {
		return nil, err
	}
	d.Key = Key(key)
	if malformed := protocol.Unmarshal(terms, &d.Terms); malformed != nil {
		// Not wrapped: the fault is the store's, and must not reach a caller as its own.
		return nil, fmt.Errorf("the terms of ledger row %d are damaged: %s", d.Seq, malformed.Message)
	}
	return d, nil
}

var insertDelegation = `INSERT INTO delegations (
	status, error_code, duration_ms, verified_at, recorded_at, closed_at, expires_at, settlement, tokens, seq,
	chain_key, originator, delegate, capability_id, user_hash, created_at, decision, rule_id, reason_code, reason, terms, budget_ms
	) VALUES ` + marks(22)

const updateDelegation = `UPDATE delegations SET
	status = ?, error_code = ?, duration_ms = ?, verified_at = ?, recorded_at = ?, closed_at = ?, expires_at = ?, settlement = ?, tokens = ?
	WHERE seq = ?`

// verifyDelegation names no indexed column, so no index is rewritten.
const verifyDelegation = `UPDATE delegations SET status = ?, verified_at = ? WHERE seq = ?`

// write stores d, whose stored state is before, or nil if it is new.
func (d *Delegation) write(tx sqldb.Tx, before *State) {
	if before != nil && d.Open() {
		tx.Queue(verifyDelegation, string(d.Status), d.VerifiedAt, d.Seq)
		return
	}
	state := []any{
		string(d.Status),
		optional(d.ErrorCode),
		d.DurationMS,
		d.VerifiedAt,
		d.RecordedAt,
		d.ClosedAt,
		d.ExpiresAt,
		string(d.Settlement),
		d.Tokens,
		d.Seq,
	}
	if before != nil {
		tx.Queue(updateDelegation, state...)
		return
	}
	tx.Queue(
		insertDelegation,
		append(
			state,
			[]byte(d.Key),
			d.Originator,
			d.Delegate,
			d.CapabilityID,
			optionalBinary(d.User.UserHash),
			d.CreatedAt,
			string(
				d.Decision,
			),
			optional(d.RuleID),
			optional(d.ReasonCode),
			optional(d.Reason),
			protocol.Marshal(&d.Terms),
			d.BudgetMS,
		)...)
}
