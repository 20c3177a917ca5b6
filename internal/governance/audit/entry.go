// Package audit defines the entries of the audit log and the hash that chains them, and verifies a whole log.
// It does not use the store, so the CLI can verify an exported log with it.
package audit

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"time"

	"imdp/internal/governance/money"
	"imdp/internal/protocol"
)

// Version is the newest format of entries. Format 2 adds FactsSHA256 and UserVerified, and format 3 adds USD. An entry
// has the oldest format that can hold it, so the first release can check the log of a mesh that uses none of them.
const Version = 3

// Event says what an entry is about.
type Event string

// The events. A correction is a later RECORD that reports tokens when the first one did not.
const (
	EventRequest    Event = "REQUEST"
	EventVerify     Event = "VERIFY"
	EventRecord     Event = "RECORD"
	EventCorrection Event = "CORRECTION"
	EventExpiry     Event = "EXPIRY"
	EventErasure    Event = "ERASURE"
	EventThrottled  Event = "THROTTLED"
	EventDirectory  Event = "DIRECTORY"
	// EventInputs is a change of a capability's inputs_sha256.
	EventInputs Event = "INPUTS"
	// EventApproval is a step of an approval, whose id is in RuleID. Its outcome is OutcomeAsked or the new state.
	EventApproval Event = "APPROVAL"
	// EventMeter is a report of model calls by the delegate's sidecar.
	EventMeter Event = "METER"
)

// OutcomeAsked is the outcome of an approval's first entry.
const OutcomeAsked = "ASKED"

// The events of stopping work. In those of a suspension, RuleID is its id, and Delegate the app that it names.
const (
	EventSuspend Event = "SUSPEND"
	EventResume  Event = "RESUME"
	EventLapse   Event = "LAPSE"
	EventRemoval Event = "REMOVAL"
	EventCancel  Event = "CANCEL"
	// EventStop is the end of one delegation that a suspension, a removal or a cancel has stopped.
	EventStop Event = "STOP"
	// EventCharge is an operator's correction of a charge.
	EventCharge Event = "CHARGE"
)

// Events lists every event.
var Events = []Event{
	EventRequest, EventVerify, EventRecord, EventCorrection, EventExpiry, EventErasure, EventThrottled, EventDirectory,
	EventSuspend, EventResume, EventLapse, EventRemoval, EventCancel, EventStop, EventCharge, EventInputs,
	EventApproval, EventMeter,
}

// operatorPrefix has a character that no app id can have, so no app can pass for an operator.
const operatorPrefix = "operator:"

// OperatorSigner returns the Signer of what the operator with this name does.
func OperatorSigner(name string) string { return operatorPrefix + protocol.Label(name) }

// Operator returns the name of the operator who caused the entry, or "" if none did.
func (e Entry) Operator() string {
	if name, found := strings.CutPrefix(e.Signer, operatorPrefix); found {
		return name
	}
	return ""
}

// Settlement says how an ALLOW's tokens count against its budget. It is empty where there was no ALLOW.
type Settlement string

// An ALLOW starts Reserved. A late report replaces Assumed and Released. A report of model calls turns Reported
// into Metered, which can only rise. Only an operator can lower either, or replace Corrected.
const (
	Reserved Settlement = "RESERVED"
	Reported Settlement = "REPORTED"
	Assumed  Settlement = "ASSUMED"
	Released Settlement = "RELEASED"
	// Metered is the greater of the RECORD's tokens and those that the delegate's sidecar has metered.
	Metered Settlement = "METERED"
	// Corrected is a charge that an operator has set.
	Corrected Settlement = "CORRECTED"
)

// Entry is one line of the log. No field holds a line break, and digests are in lower-case hexadecimal.
type Entry struct {
	Version int    `json:"version"`
	Seq     int64  `json:"seq"`
	Time    string `json:"time"`
	Event   Event  `json:"event"`
	Signer  string `json:"signer"`

	DelegationID protocol.ID `json:"delegation_id,omitzero"`
	ParentID     protocol.ID `json:"parent_id,omitzero"`
	// Originator is empty when the signer named an originator for which it was not allowed to act.
	Originator   string `json:"originator,omitzero"`
	Delegate     string `json:"delegate,omitzero"`
	CapabilityID string `json:"capability_id,omitzero"`

	// Outcome is a verdict or a status.
	Outcome    string              `json:"outcome,omitzero"`
	ReasonCode protocol.ReasonCode `json:"reason_code,omitzero"`
	Reason     string              `json:"reason,omitzero"`
	RuleID     string              `json:"rule_id,omitzero"`
	ErrorCode  protocol.Code       `json:"error_code,omitzero"`
	DurationMS int64               `json:"duration_ms,omitzero"`
	// Settlement, Tokens and USD are the delegation's whole charge after this event.
	Settlement Settlement   `json:"settlement,omitzero"`
	Tokens     int64        `json:"tokens,omitzero"`
	USD        money.Amount `json:"usd,omitzero"`

	PolicySHA256  string `json:"policy_sha256,omitzero"`
	ContextSHA256 string `json:"context_sha256,omitzero"`
	ResultSHA256  string `json:"result_sha256,omitzero"`
	// FactsSHA256 is the FactsDigest of a REQUEST that stated facts.
	FactsSHA256 string `json:"facts_sha256,omitzero"`

	User
	// UserVerified says that governance took the user from a token that it checked.
	UserVerified bool   `json:"user_verified,omitzero"`
	Hash         string `json:"hash"`
}

// User is the person on whose behalf a delegation was made. Only UserHash is part of an entry's hash, so the other
// two fields can be erased without breaking the chain. The zero value means that there is no user.
type User struct {
	UserHash string `json:"user_hash,omitzero"`
	UserID   string `json:"user_id,omitzero"`
	UserSalt string `json:"user_salt,omitzero"`
}

// NewUser returns a user with a new random salt.
func NewUser(id string) User {
	u := User{UserID: id, UserSalt: rand.Text()}
	u.UserHash = u.sum()
	return u
}

// Erased reports whether there was a user whose id is no longer known.
func (u User) Erased() bool { return u.UserHash != "" && u.UserID == "" }

func (u User) sum() string { return protocol.Raw(u.UserSalt + "\n" + u.UserID).SHA256() }

// FactsDigest is what the log holds of facts. The salt is stored with the facts, so once they are gone, nobody can
// find them again by trying likely values.
func FactsDigest(salt string, facts protocol.Facts) string {
	return protocol.Raw(salt + "\n" + string(facts)).SHA256()
}

// Head identifies the last entry of a log. For an empty log it is the zero value.
type Head struct {
	Seq  int64  `json:"seq"`
	Hash string `json:"hash"`
}

// Time formats t for Entry.Time.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Append sets the number and the hash of e as the entry that follows h, and then moves h to e.
func (h *Head) Append(e *Entry) {
	e.Version = e.format()
	e.Seq = h.Seq + 1
	e.Hash = e.sum(h.Hash)
	*h = Head{e.Seq, e.Hash}
}

// format returns the oldest format that can hold e.
func (e *Entry) format() int {
	switch {
	case e.USD != 0:
		return 3
	case e.FactsSHA256 != "" || e.UserVerified:
		return 2
	}
	return 1
}

// sum hashes the fields, one to a line. It covers values and not their JSON,
// so an export still verifies after a tool has reordered or re-escaped it.
func (e *Entry) sum(previous string) string {
	text := make([]byte, 0, 1024)
	for _, field := range [...]string{
		"IMDP-AUDIT-V" + strconv.Itoa(e.format()), previous,
		strconv.FormatInt(e.Seq, 10), e.Time, string(e.Event), e.Signer,
		string(e.DelegationID), string(e.ParentID), e.Originator, e.Delegate, e.CapabilityID,
		e.Outcome, string(e.ReasonCode), e.Reason, e.RuleID, string(e.ErrorCode),
		strconv.FormatInt(e.DurationMS, 10), string(e.Settlement), strconv.FormatInt(e.Tokens, 10),
		e.PolicySHA256, e.ContextSHA256, e.ResultSHA256, e.UserHash,
	} {
		text = append(append(text, field...), '\n')
	}
	if e.format() > 1 {
		text = append(append(text, e.FactsSHA256...), '\n')
		text = append(strconv.AppendBool(text, e.UserVerified), '\n')
	}
	if e.format() > 2 {
		text = append(append(text, e.USD.Decimal()...), '\n')
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}

// Page is the answer of GET /v1/audit. E is Entry, or raw JSON for a caller that only copies the entries.
type Page[E any] struct {
	Entries []E `json:"entries"`
	// Next is the `after` of the next page, and zero on the last.
	Next int64 `json:"next,omitzero"`
	// Head is the head of the whole log. Filters do not affect it.
	Head Head `json:"head"`
}
