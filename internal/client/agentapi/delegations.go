// Package agentapi defines the JSON that an agent and its own sidecar exchange over the local API. It holds only types
// and their checks, and does no input or output.
package agentapi

import (
	"strings"
	"time"

	"imdp/internal/protocol"
)

// HeaderUserToken carries the user's token for a request that has no user_token of its own.
const HeaderUserToken = "X-IMDP-User-Token"

// Request is the body of POST /v1/delegations.
type Request struct {
	// CapabilityID may be empty in a follow-up.
	CapabilityID string `json:"capability_id,omitzero"`
	// Context is an object keyed by context type. It may hold more than the delegate needs.
	Context protocol.Raw `json:"context,omitzero"`
	// Delegate may be empty, and then the sidecar chooses one.
	Delegate string `json:"delegate,omitzero"`
	// TimeoutSeconds may be nil, which means the capability's maximum.
	TimeoutSeconds *int   `json:"timeout_seconds,omitzero"`
	UserID         string `json:"user_id,omitzero"`
	// UserToken proves the user of a root delegation to governance.
	UserToken protocol.UserToken `json:"user_token,omitzero"`
	// Continues makes the request a follow-up of that delegation, for the same delegate, capability and user.
	Continues protocol.ID `json:"continues,omitzero"`
	// Answer answers the question with which that delegation has ended.
	Answer protocol.Raw `json:"answer,omitzero"`
}

// Validate checks the form of each field.
func (r *Request) Validate() *protocol.Error {
	validContext := r.Context == nil || r.Context.IsObject()
	validTimeout := r.TimeoutSeconds == nil || *r.TimeoutSeconds >= 1 && *r.TimeoutSeconds <= protocol.MaxTimeoutSeconds
	return protocol.First(
		r.validateTurn(),
		protocol.Require(validContext, "/context", "must be an object keyed by context type"),
		protocol.Require(r.Delegate == "" || protocol.ValidName(r.Delegate), "/delegate", "must be "+protocol.NameRule),
		protocol.Require(validTimeout, "/timeout_seconds", "must be from 1 to 86400"),
		protocol.RequireLabel(r.UserID, "/user_id"),
		r.UserToken.Validate(),
	)
}

// WaitingFor says whose answer a PENDING delegation needs next.
type WaitingFor string

// What a delegation can wait for.
const (
	WaitingForGovernance WaitingFor = "governance"
	WaitingForApproval   WaitingFor = "approval"
	WaitingForPeer       WaitingFor = "peer"
)

// Approval is a person's consent that a delegation needs before it is sent.
type Approval struct {
	// ID is the name under which governance lists it. A dry run has none.
	ID string `json:"id,omitzero"`
	// Groups are those of the operators who may decide.
	Groups []string `json:"groups,omitempty"`
	// ExpiresAt is when the delegation is refused if nobody has decided.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// By names the groups, for a sentence.
func (a *Approval) By() string { return strings.Join(a.Groups, ", ") }

// Summary is a delegation without its payloads, as lists show it.
type Summary struct {
	DelegationID protocol.ID `json:"delegation_id"`
	Originator   string      `json:"originator"`
	// Delegate is empty if the delegation was refused before one was chosen.
	Delegate        string          `json:"delegate"`
	CapabilityID    string          `json:"capability_id"`
	DelegationDepth int             `json:"delegation_depth"`
	Status          protocol.Status `json:"status"`
	WaitingFor      WaitingFor      `json:"waiting_for,omitzero"`
	// Approval is the one that the delegation waits for, or has waited for.
	Approval *Approval `json:"approval,omitzero"`
	// WaitingReason says why an open delegation is not making progress. It is the error of its last try, or what the
	// delegate's sidecar has reported.
	WaitingReason string           `json:"waiting_reason,omitzero"`
	Error         *protocol.Error  `json:"error,omitzero"`
	Tokens        *protocol.Tokens `json:"tokens,omitzero"`
	// DurationMS is the delegate's figure or, if it gave none, the time from creation to the end.
	DurationMS int64     `json:"duration_ms"`
	CreatedAt  time.Time `json:"created_at"`
	Deadline   time.Time `json:"deadline"`
	EndedAt    time.Time `json:"ended_at,omitzero"`

	// ConversationID is the id of the conversation's first turn, which may be this one.
	ConversationID protocol.ID `json:"conversation_id,omitzero"`
	Continues      protocol.ID `json:"continues,omitzero"`
	// Session is the contextId that an A2A client chose for the conversation. Only the A2A server shows it.
	Session string `json:"-"`
	// AnswerFor marks a turn that carries an answer. It is the last turn before it that was not an answer: the one
	// whose work the questions and answers since then belong to.
	AnswerFor protocol.ID `json:"answer_for,omitzero"`
	Question  *Question   `json:"question,omitzero"`
}

// Delegation is all that a sidecar knows of a delegation that it made.
type Delegation struct {
	Summary
	Result         *protocol.Result         `json:"result,omitzero"`
	SubDelegations []protocol.SubDelegation `json:"sub_delegations"`
	// Withheld lists what scoping dropped, as JSON Pointers into the request's context.
	Withheld []string `json:"withheld"`
	// LateResult is a result that came after the delegation had ended.
	LateResult *protocol.Outcome `json:"late_result,omitzero"`
	// Progress is the newest report.
	Progress *protocol.Report `json:"progress,omitzero"`
}

// Encode returns the delegation as JSON. The result's data is copied as it is, including its line breaks.
func (d Delegation) Encode() []byte { return protocol.MarshalResult(&d, &d.Result) }

// DryRun answers POST /v1/delegations?dry_run=true.
type DryRun struct {
	DryRun       bool                 `json:"dry_run"`
	Allowed      bool                 `json:"allowed"`
	Decision     protocol.Verdict     `json:"decision"`
	Delegate     string               `json:"delegate"`
	CapabilityID string               `json:"capability_id"`
	RuleID       string               `json:"rule_id,omitzero"`
	Governance   *protocol.Governance `json:"governance,omitzero"`
	// Approval is set if the real delegation would wait for one. Allowed is then false.
	Approval *Approval `json:"approval,omitzero"`
	// Error is what the real delegation would be refused with.
	Error    *protocol.Error `json:"error,omitzero"`
	Withheld []string        `json:"withheld"`
}

// DelegationPage answers GET /v1/delegations, newest first.
type DelegationPage struct {
	Delegations []Summary `json:"delegations"`
	// NextCursor is the ?cursor of the next page, and is empty on the last. Any page may be shorter than ?limit,
	// because pages are also bounded in bytes. With a filter, a page before the last may even be empty.
	NextCursor string `json:"next_cursor,omitzero"`
}

// The events of GET /v1/delegations/{id}/events. The stream closes after EventEnd.
const (
	// EventStatus carries a Summary.
	EventStatus = "status"
	// EventProgress carries a protocol.Report.
	EventProgress = "progress"
	// EventEnd carries the Delegation.
	EventEnd = "end"
)
