package protocol

// ReasonCode says which part of the originator's policy a DENY comes from.
type ReasonCode string

// The reasons for a DENY.
const (
	ReasonNoRule       ReasonCode = "NO_RULE"
	ReasonContextType  ReasonCode = "CONTEXT_TYPE"
	ReasonConsentTier  ReasonCode = "CONSENT_TIER"
	ReasonModel        ReasonCode = "MODEL"
	ReasonBudget       ReasonCode = "BUDGET"
	ReasonRate         ReasonCode = "RATE"
	ReasonChain        ReasonCode = "CHAIN"
	ReasonNotRequested ReasonCode = "NOT_REQUESTED"
	ReasonSuspended    ReasonCode = "SUSPENDED"
	ReasonCondition    ReasonCode = "CONDITION"
	ReasonDenyRule     ReasonCode = "DENY_RULE"
	ReasonUserToken    ReasonCode = "USER_TOKEN"
	ReasonUserRequired ReasonCode = "USER_REQUIRED"
	// ReasonApprovalRequired is for a request that needs approval and cannot get it, as when its sender cannot wait.
	ReasonApprovalRequired ReasonCode = "APPROVAL_REQUIRED"
	ReasonApprovalDenied   ReasonCode = "APPROVAL_DENIED"
	ReasonApprovalExpired  ReasonCode = "APPROVAL_EXPIRED"
	// ReasonApprovalLimit is for an originator that has too many approvals waiting, or has abandoned too many. It is
	// retryable.
	ReasonApprovalLimit ReasonCode = "APPROVAL_LIMIT"
)

// ReasonCodes lists every reason for a DENY.
var ReasonCodes = []ReasonCode{
	ReasonNoRule, ReasonContextType, ReasonConsentTier, ReasonModel,
	ReasonBudget, ReasonRate, ReasonChain, ReasonNotRequested, ReasonSuspended,
	ReasonUserToken, ReasonUserRequired,
	ReasonCondition, ReasonDenyRule, ReasonApprovalRequired, ReasonApprovalDenied, ReasonApprovalExpired,
	ReasonApprovalLimit,
}

// Verdict is governance's answer.
type Verdict string

// The verdicts. The RFC has the first two (5.1, step 5).
const (
	Allow Verdict = "ALLOW"
	Deny  Verdict = "DENY"
	// Wait says that a person must approve first. It answers only a REQUEST that has CanWait.
	Wait Verdict = "WAIT"
)

// Request is the body of both REQUEST (by the sender) and VERIFY (by the delegate).
type Request struct {
	Envelope
	DelegationID ID `json:"delegation_id"`
	// AppID is the originator, at every depth (RFC 8.3).
	AppID          string       `json:"app_id"`
	Delegate       string       `json:"delegate"`
	CapabilityID   string       `json:"capability_id"`
	ContextTypes   List[string] `json:"context_types"`
	TimeoutSeconds int          `json:"timeout_seconds,omitzero"`
	// MaxTokens is nil when the capability names none, so the budget's default is reserved.
	MaxTokens     *int64       `json:"max_tokens,omitzero"`
	Models        List[string] `json:"models,omitempty"`
	ConsentTier   int          `json:"consent_tier"`
	UserID        string       `json:"user_id,omitzero"`
	UserToken     UserToken    `json:"user_token,omitzero"`
	ContextSHA256 string       `json:"context_sha256,omitzero"`
	// InputsSHA256 identifies the schemas and pointers by which Facts were read from the context.
	InputsSHA256 string `json:"inputs_sha256,omitzero"`
	Facts        Facts  `json:"facts,omitzero"`
	DryRun       bool   `json:"dry_run,omitzero"`
	// Continues and ConversationID are set for every turn of a conversation but the first.
	Continues      ID `json:"continues,omitzero"`
	ConversationID ID `json:"conversation_id,omitzero"`
	// Early says that the sender may not have stored the delegation yet, and may owe RECORDs. It will ask again if the
	// answer is provisional.
	Early bool `json:"early,omitzero"`
	// WantsGrant asks for a Grant with the ALLOW.
	WantsGrant bool `json:"wants_grant,omitzero"`
	// Granted marks the VERIFY of work that has already started under a Grant. It states no terms.
	Granted bool `json:"granted,omitzero"`
	// CanWait says that the sender understands the verdict Wait.
	CanWait bool `json:"can_wait,omitzero"`
	// MaxWaitSeconds is how long the sender will wait at most, or zero if it has no limit of its own. Only the first
	// REQUEST's value counts, so a repeat may have another.
	MaxWaitSeconds int `json:"max_wait_seconds,omitzero"`
	// Traceparent is in the body because the requests of one batch belong to different traces. It does not affect
	// the decision.
	Traceparent string `json:"traceparent,omitzero"`
}

// Decision answers a Request.
type Decision struct {
	Decision          Verdict     `json:"decision"`
	Reason            string      `json:"reason,omitzero"`
	ReasonCode        ReasonCode  `json:"reason_code,omitzero"`
	RuleID            string      `json:"rule_id,omitzero"`
	RetryAfterSeconds int         `json:"retry_after_seconds,omitzero"`
	Governance        *Governance `json:"governance,omitzero"`
	// VerifiedUserID is the subject of a valid user_token. It is set only in a dry run, whatever the verdict.
	VerifiedUserID string `json:"verified_user_id,omitzero"`
	// Stopped marks the denial of a repeated REQUEST that was allowed before, so its work may have begun.
	Stopped bool `json:"stopped,omitzero"`
	// Provisional marks an answer to an early REQUEST that decides nothing, and for which nothing was stored.
	Provisional bool `json:"provisional,omitzero"`
	// Grant is a sealed Grant for the delegate. Only the first answer to a REQUEST can have one.
	Grant string `json:"grant,omitzero"`
	// Approval is set if the verdict is Wait, and in an ALLOW that follows one.
	Approval *Approval `json:"approval,omitzero"`
}

// Approval is what a delegation waits for. Its sender repeats the REQUEST when the watch brings a Stop with AskAgain,
// and in any case after ExpiresInSeconds.
type Approval struct {
	// ID is empty in the answer to a dry run, which opens no approval.
	ID string `json:"id,omitzero"`
	// Groups are those of the operators who may decide.
	Groups           []string `json:"groups"`
	ExpiresInSeconds int      `json:"expires_in_seconds,omitzero"`
}

// Denial returns the error that a delegation ends with after a DENY. It returns nil only for an ALLOW, so a
// caller that does not look for Wait is refused.
func (d *Decision) Denial() *Error {
	if d.Decision == Allow {
		return nil
	}
	return &Error{
		Code: CodeGovernanceDenied, Message: d.Reason, ReasonCode: d.ReasonCode,
		Retryable: d.RetryAfterSeconds > 0, RetryAfterSeconds: d.RetryAfterSeconds,
	}
}

// Governance holds the originator's terms, under which the delegate's agent works (RFC 8.3).
type Governance struct {
	AppID  string `json:"app_id"`
	UserID string `json:"user_id,omitzero"`
	// UserVerified says that governance took UserID from a token that it checked, and not from the caller's word.
	UserVerified bool `json:"user_verified,omitzero"`
	// MaxTokens is what was reserved; nil means that neither capability nor budget names a figure.
	MaxTokens   *int64   `json:"max_tokens,omitzero"`
	Models      []string `json:"models"`
	ConsentTier int      `json:"consent_tier"`
}

// Records is the body of RECORD (RFC 5.1, step 9).
type Records struct {
	Envelope
	Records []Record `json:"records"`
	// CanWait says that the sender understands Receipt.Later.
	CanWait bool `json:"can_wait,omitzero"`
}

// Record tells governance how one delegation ended.
type Record struct {
	DelegationID ID     `json:"delegation_id"`
	AppID        string `json:"app_id"`
	// Delegate is empty when the delegation ended before one was chosen.
	Delegate     string `json:"delegate"`
	CapabilityID string `json:"capability_id"`
	Status       Status `json:"status"`
	ErrorCode    Code   `json:"error_code,omitzero"`
	DurationMS   int64  `json:"duration_ms"`
	// UserID is the user of a root delegation. Governance reads it only for a delegation that had no REQUEST, such
	// as one that its own sidecar refused.
	UserID string `json:"user_id,omitzero"`
	// Tokens is nil when none were reported, which is not the same as zero.
	Tokens       *Tokens `json:"tokens,omitzero"`
	ResultSHA256 string  `json:"result_sha256,omitzero"`
	Traceparent  string  `json:"traceparent,omitzero"`
}

// Receipt answers RECORD. Every record that it does not list is stored.
type Receipt struct {
	Refused []RefusedRecord `json:"refused"`
	// Later has the indexes of the records that must be sent again, because their grants can still start work.
	Later []int `json:"later,omitempty"`
}

// RefusedRecord names a record, by its index in the message, that will never be accepted.
type RefusedRecord struct {
	Index int    `json:"index"`
	Error *Error `json:"error"`
}

// Validate checks the form of each field of a message of type t, REQUEST or VERIFY.
func (m *Request) Validate(t MessageType) *Error {
	validTimeout := m.TimeoutSeconds >= 1 && m.TimeoutSeconds <= MaxTimeoutSeconds
	return First(
		m.Expect(t),
		m.DelegationID.Validate(),
		RequireName(m.AppID, "/app_id"),
		RequireName(m.Delegate, "/delegate"),
		RequireName(m.CapabilityID, "/capability_id"),
		requireEach(m.ContextTypes, "/context_types", RequireName),
		Require(validTimeout || m.Granted, "/timeout_seconds", "must be from 1 to 86400"),
		Require(!m.Granted || t == TypeVerify, "/granted", "belongs only in a VERIFY"),
		Require(m.MaxTokens == nil || validCount(*m.MaxTokens), "/max_tokens", "must be from 0 to 1000000000000"),
		requireEach(m.Models, "/models", RequireLabel),
		Require(m.ConsentTier >= 0, "/consent_tier", "must not be negative"),
		Require(m.MaxWaitSeconds >= 0, "/max_wait_seconds", "must not be negative"),
		RequireLabel(m.UserID, "/user_id"),
		m.UserToken.Validate(),
		Require(m.UserToken == "" || t == TypeRequest && m.DelegationID.Root() == m.DelegationID,
			"/user_token", "belongs only in the REQUEST of a root delegation"),
		requireDigest(m.ContextSHA256, "/context_sha256"),
		requireDigest(m.InputsSHA256, "/inputs_sha256"),
		m.validateTurn(),
	)
}

// Validate checks the form of each field but the error code and the tokens. Those come from an agent, and a fault in
// them must not lose the record: read them with Code.Public and Tokens.Reported.
func (r *Record) Validate() *Error {
	return First(
		r.DelegationID.Validate(),
		RequireName(r.AppID, "/app_id"),
		Require(r.Delegate == "" || ValidName(r.Delegate), "/delegate", "must be empty or "+NameRule),
		RequireName(r.CapabilityID, "/capability_id"),
		requireEnded(r.Status),
		Require(r.DurationMS >= 0, "/duration_ms", "must not be negative"),
		RequireLabel(r.UserID, "/user_id"),
		requireDigest(r.ResultSHA256, "/result_sha256"),
	)
}
