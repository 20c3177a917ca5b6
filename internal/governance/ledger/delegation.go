package ledger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/money"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// StatusExpired is the status of an ALLOW that got no record in time. A late record replaces it.
const StatusExpired protocol.Status = "EXPIRED"

// Key identifies a delegation among those of all originators. A root's key is a prefix of every key in its chain.
type Key string

// KeyOf returns the key for a valid id. The id of a sub-delegation already contains its originator.
func KeyOf(originator string, id protocol.ID) Key {
	if id.Root() != id {
		return Key(id)
	}
	return Key(string(id) + "~" + originator + "~")
}

// ID returns the delegation's id.
func (k Key) ID() protocol.ID {
	if strings.HasSuffix(string(k), "~") {
		return protocol.ID(k).Root()
	}
	return protocol.ID(k)
}

// Delegation is what governance knows of one hop. Times are Unix milliseconds, and zero for "not yet".
type Delegation struct {
	// Seq is the number of its first audit entry.
	Seq          int64
	Key          Key
	Originator   string
	Delegate     string
	CapabilityID string
	User         audit.User
	CreatedAt    int64
	// ContextSHA256 is the digest that its REQUEST stated, or "". It is stored only in its first audit entry.
	ContextSHA256 string
	// FactsSHA256 is the salted digest of the facts, or "" if there were none. It is stored in the same place.
	FactsSHA256 string
	Personal

	RuleID     string
	ReasonCode protocol.ReasonCode
	Reason     string
	Terms      Terms
	// BudgetMS is the length of a window of the originator's own budget, and zero if it has none.
	BudgetMS int64

	State
}

// State is the part of a Delegation that changes.
type State struct {
	// Decision is empty for a delegation that was only recorded. Only Wait can change, and it stays if the approval is
	// withdrawn before there is a decision.
	Decision   protocol.Verdict
	Status     protocol.Status
	ErrorCode  protocol.Code
	DurationMS int64
	VerifiedAt int64
	RecordedAt int64
	ClosedAt   int64
	// ExpiresAt is zero unless the delegation is open.
	ExpiresAt  int64
	Settlement audit.Settlement
	Tokens     int64
	// USD is what the tokens cost.
	USD money.Amount
	// Meter is nil unless the delegate's sidecar has reported model calls.
	Meter *Meter
}

// Open reports whether the delegation is allowed or waiting, and has not ended.
func (s *State) Open() bool { return s.ExpiresAt > 0 }

// Terms holds what is needed to answer a repeat or a VERIFY without the policy, which may have changed.
type Terms struct {
	// Fingerprint is a digest of the REQUEST, which shows whether a later one repeats it. It leaves out the user,
	// so that the user can be erased.
	Fingerprint string `json:"f,omitzero"`
	// ParentID is empty for a root.
	ParentID protocol.ID `json:"p,omitzero"`
	// Continues and ConversationID are empty for the first turn of a conversation.
	Continues      protocol.ID `json:"co,omitzero"`
	ConversationID protocol.ID `json:"cv,omitzero"`
	// ContextTypes is sorted, without repeats.
	ContextTypes []string `json:"c,omitempty"`
	Models       []string `json:"m,omitempty"`
	ConsentTier  int      `json:"t,omitzero"`
	// MaxTokens is what was reserved, and DefaultMaxTokens the budget's default at the time.
	MaxTokens         *int64 `json:"x,omitzero"`
	DefaultMaxTokens  *int64 `json:"d,omitzero"`
	RetryAfterSeconds int    `json:"r,omitzero"`
	// Stated is zero for a denial, and for an ALLOW that an earlier version stored.
	Stated Stated `json:"s,omitzero"`
	// Needs is nil if the REQUEST was not stored whole: by an earlier version, or as a denial with very long lists.
	Needs        *Needs `json:"n,omitzero"`
	InputsSHA256 string `json:"i,omitzero"`
	// ReadFacts says that the ALLOW depends on the facts or on InputsSHA256.
	ReadFacts bool `json:"rf,omitzero"`
	// UserVerified says that the user of the chain was named by a token that governance has checked.
	UserVerified bool `json:"v,omitzero"`
	// Approval is nil unless the policy asked for one.
	Approval *Approval `json:"ap,omitzero"`
	// Granted says that the ALLOW came with a grant, so its work can start before its VERIFY.
	Granted bool `json:"g,omitzero"`
	// Tariff is nil if the policy had no prices.
	Tariff *money.Tariff `json:"pr,omitzero"`
	// Accounts are where the charge counts under the items of `budgets`.
	Accounts []Account `json:"ac,omitempty"`
	// ChildWaited marks a root that has had a waiting sub-delegation, so that other roots need not look for one.
	ChildWaited bool `json:"cw,omitzero"`
}

// Needs is what a REQUEST said that its capability needs.
type Needs struct {
	Models      []string `json:"m,omitempty"`
	ConsentTier int      `json:"t,omitzero"`
	MaxTokens   *int64   `json:"x,omitzero"`
}

// Stated is the part of a REQUEST that its VERIFY must agree with and that the other terms do not show.
type Stated struct {
	TimeoutSeconds int `json:"s"`
	// These say which of the capability's optional terms the REQUEST had.
	HasMaxTokens   bool `json:"x,omitzero"`
	HasModels      bool `json:"m,omitzero"`
	HasConsentTier bool `json:"t,omitzero"`
}

// selectDelegations is the start of a query whose rows scanDelegation reads.
const selectDelegations = `SELECT a.seq, a.chain_key, a.originator, a.delegate, a.capability_id, a.user_hash, u.user_id,
	a.created_at, a.decision, a.rule_id, a.reason_code, a.reason, a.terms, a.budget_ms, a.status, a.error_code,
	a.duration_ms, a.verified_at, a.recorded_at, a.closed_at, a.expires_at, a.settlement, a.tokens,
	(SELECT context_sha256 FROM audit WHERE seq = a.seq), (SELECT facts_sha256 FROM audit WHERE seq = a.seq),
	f.facts, f.salt, f.claims, a.meter, a.usd
	FROM delegations a LEFT JOIN users u ON u.user_hash = a.user_hash LEFT JOIN facts f ON f.seq = a.seq`

func scanDelegation(row sqldb.Row) (*Delegation, error) {
	d := &Delegation{}
	var key, terms, meter []byte
	err := row.Scan(
		&d.Seq, &key, &d.Originator, &d.Delegate, &d.CapabilityID, digest(&d.User.UserHash), text(&d.User.UserID),
		&d.CreatedAt, text(&d.Decision), text(&d.RuleID), text(&d.ReasonCode), text(&d.Reason), &terms, &d.BudgetMS,
		text(&d.Status), text(&d.ErrorCode), &d.DurationMS, &d.VerifiedAt, &d.RecordedAt, &d.ClosedAt, &d.ExpiresAt,
		text(&d.Settlement), &d.Tokens, digest(&d.ContextSHA256), digest(&d.FactsSHA256),
		text(&d.Facts), text(&d.FactsSalt), (*[]byte)(&d.Claims), &meter, (*int64)(&d.USD))
	if err != nil {
		return nil, err
	}
	d.Key = Key(key)
	err = decodeJSON(terms, &d.Terms, "its terms")
	if err == nil && meter != nil {
		err = decodeJSON(meter, &d.Meter, "its metered usage")
	}
	if err != nil {
		return nil, fmt.Errorf("ledger row %d: %w", d.Seq, err)
	}
	return d, nil
}

var insertDelegation = `INSERT INTO delegations (
	status, error_code, duration_ms, verified_at, recorded_at, closed_at, expires_at, settlement, tokens, usd, seq,
	chain_key, originator, delegate, capability_id, user_hash, created_at,
	decision, rule_id, reason_code, reason, terms, budget_ms) VALUES ` + placeholders(23)

const updateDelegation = `UPDATE delegations SET status = ?, error_code = ?, duration_ms = ?,
	verified_at = ?, recorded_at = ?, closed_at = ?, expires_at = ?, settlement = ?, tokens = ?, usd = ? WHERE seq = ?`

// markVerified is cheaper than updateDelegation, because it changes no index.
const markVerified = `UPDATE delegations SET status = ?, verified_at = ? WHERE seq = ?`

const rewriteDelegation = `UPDATE delegations SET decision = ?, rule_id = ?, reason_code = ?, reason = ?, terms = ?,
	budget_ms = ? WHERE seq = ?`

func byArrival(a, b *Delegation) int { return cmp.Compare(a.Seq, b.Seq) }

// write stores the changes to a row.
func (row loadedRow) write(tx sqldb.Tx) {
	defer row.writeMeter(tx)
	d, before := row.current, row.stored
	if before != nil && d.Open() && !row.rewritten && !row.meterChanged() {
		tx.Queue(markVerified, string(d.Status), d.VerifiedAt, d.Seq)
		return
	}
	state := []any{
		string(d.Status), optional(d.ErrorCode), d.DurationMS,
		d.VerifiedAt, d.RecordedAt, d.ClosedAt, d.ExpiresAt, string(d.Settlement), d.Tokens, int64(d.USD), d.Seq,
	}
	if before != nil {
		tx.Queue(updateDelegation, state...)
		if row.rewritten {
			tx.Queue(rewriteDelegation, append(d.decided(), d.Seq)...)
		}
		return
	}
	fixed := []any{
		[]byte(d.Key), d.Originator, d.Delegate, d.CapabilityID, optionalBinary(d.User.UserHash), d.CreatedAt,
	}
	tx.Queue(insertDelegation, slices.Concat(state, fixed, d.decided())...)
	d.writePersonal(tx)
	d.writeConversation(tx)
}

// decided returns the values of the columns that rewriteDelegation sets.
func (d *Delegation) decided() []any {
	return []any{
		string(d.Decision), optional(d.RuleID), optional(d.ReasonCode), optional(d.Reason),
		protocol.Marshal(&d.Terms), d.BudgetMS,
	}
}
