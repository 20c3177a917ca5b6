package protocol

// MessageType names a kind of message. A request's signature covers it.
type MessageType string

// The first four are the RFC's messages (section 6). The rest are imdp's own.
const (
	TypeCapabilityQuery    MessageType = "CAPABILITY_QUERY"
	TypeCapabilityManifest MessageType = "CAPABILITY_MANIFEST"
	TypeDelegate           MessageType = "DELEGATE"
	TypeDelegateResult     MessageType = "DELEGATE_RESULT"
	TypeFollowUp           MessageType = "FOLLOW_UP"
	TypeRequest            MessageType = "REQUEST"
	TypeRecord             MessageType = "RECORD"
	TypeVerify             MessageType = "VERIFY"
	TypeCancel             MessageType = "CANCEL"
	TypeProgress           MessageType = "PROGRESS"
	TypeBatch              MessageType = "BATCH"
	TypeWatch              MessageType = "WATCH"
)

// The signed routes.
const (
	PathCapabilities = "/imdp/v1/capabilities"
	PathDelegate     = "/imdp/v1/delegate"
	PathResult       = "/imdp/v1/result"
	PathProgress     = "/imdp/v1/progress"
	PathCancel       = "/imdp/v1/cancel"
	PathPeerBatch    = "/imdp/v1/batch"
	PathRequest      = "/aigp/v1/request"
	PathVerify       = "/aigp/v1/verify"
	PathRecord       = "/aigp/v1/record"
	PathBatch        = "/aigp/v1/batch"
	PathWatch        = "/aigp/v1/watch"
)

// Status is one of the RFC's five final statuses (6.3), or PENDING or RUNNING.
type Status string

// The statuses of a delegation.
const (
	StatusPending  Status = "PENDING"
	StatusRunning  Status = "RUNNING"
	StatusSuccess  Status = "SUCCESS"
	StatusPartial  Status = "PARTIAL"
	StatusFailed   Status = "FAILED"
	StatusTimeout  Status = "TIMEOUT"
	StatusRejected Status = "REJECTED"
)

// Ended reports whether s is one of the five final statuses.
func (s Status) Ended() bool {
	return s == StatusSuccess || s == StatusPartial || s == StatusFailed || s == StatusTimeout || s == StatusRejected
}

// Envelope holds the fields that every message begins with.
type Envelope struct {
	ProtocolVersion string      `json:"protocol_version"`
	MessageType     MessageType `json:"message_type"`
}

// NewEnvelope is the envelope of a message of the given type.
func NewEnvelope(t MessageType) Envelope { return Envelope{Version, t} }

// MaxStoredResults is the most ids in the StoredResults of a Delegate.
const MaxStoredResults = 16

// Delegate asks a peer to run a capability (RFC 6.2).
type Delegate struct {
	Envelope
	DelegationID        ID      `json:"delegation_id"`
	Originator          string  `json:"originator"`
	Delegate            string  `json:"delegate"`
	CapabilityID        string  `json:"capability_id"`
	DelegationDepth     int     `json:"delegation_depth"`
	MaxExecutionSeconds *int    `json:"max_execution_seconds"`
	Context             Context `json:"context"`
	CallbackURL         string  `json:"callback_url"`
	TimeoutSeconds      int     `json:"timeout_seconds"`
	// Continues is the turn that this one follows; see DelegateType.
	Continues ID `json:"continues,omitzero"`
	// TakesResult says that the answer may be a 200 with the DELEGATE_RESULT, in place of the 202.
	TakesResult bool `json:"takes_result,omitzero"`
	// StoredResults lists earlier delegations whose results came in that way, and which the sender has stored.
	StoredResults List[ID] `json:"stored_results,omitempty"`
}

// Encode returns the message as JSON.
func (m Delegate) Encode() []byte {
	payload := m.Context.Payload
	m.Context.Payload = Hole
	return MarshalAround(&m, payload)
}

// Context is the scoped context of a DELEGATE (RFC 8.4).
type Context struct {
	AssembledBy string       `json:"assembled_by"`
	Sources     List[Source] `json:"acp_sources"`
	// Payload is an object keyed by context type.
	Payload Raw `json:"payload"`
}

// Source describes one member of a payload.
type Source struct {
	Provider      string `json:"provider"`
	ContextType   string `json:"context_type"`
	SchemaVersion string `json:"schema_version"`
}

// DelegateResult ends a delegation (RFC 6.3). Its short form has only an id, a status and an error.
type DelegateResult struct {
	Envelope
	DelegationID ID     `json:"delegation_id"`
	Delegate     string `json:"delegate,omitzero"`
	Originator   string `json:"originator,omitzero"`
	CapabilityID string `json:"capability_id,omitzero"`
	Outcome
}

// Encode returns the message as JSON.
func (m DelegateResult) Encode() []byte { return MarshalResult(&m, &m.Result) }

// Outcome is how a delegation ended.
type Outcome struct {
	Status         Status              `json:"status"`
	DurationMS     int64               `json:"duration_ms"`
	Result         *Result             `json:"result,omitzero"`
	Error          *Error              `json:"error,omitzero"`
	SubDelegations List[SubDelegation] `json:"sub_delegations"`
	// Question is set if the agent has asked one; see Asked.
	Question *Question `json:"question,omitzero"`
	// ErrorAuthor decides how far the error may travel; see ErrorForParent.
	ErrorAuthor Author `json:"error_author,omitzero"`
	// Tokens is the delegate's own usage; nil means that none was reported.
	Tokens *Tokens `json:"tokens,omitzero"`
	// OutputEnd is where the agent's output ends, if it has written any.
	OutputEnd *Position `json:"output_end,omitzero"`
}

// Rejected is the outcome of a refusal by a sidecar or by governance. No work was done, so it reports zero tokens.
func Rejected(cause *Error) Outcome {
	return Outcome{Status: StatusRejected, Error: cause, ErrorAuthor: AuthorSidecar, Tokens: &Tokens{}}
}

// Failed is the outcome of work that a sidecar ended without a result. Cause must not hold an agent's text.
func Failed(cause *Error) Outcome {
	return Outcome{Status: StatusFailed, Error: cause, ErrorAuthor: AuthorSidecar}
}

// Result is an agent's data, wrapped in the capability's output type.
type Result struct {
	ContextType   string `json:"context_type"`
	SchemaVersion string `json:"schema_version"`
	Data          Raw    `json:"data"`
}

// MarshalResult encodes v without parsing the data of its result again. Result must point to that field of v.
// The field is overwritten, so v must be a copy.
func MarshalResult(v any, result **Result) []byte {
	whole := *result
	if whole == nil {
		return Marshal(v)
	}
	*result = &Result{whole.ContextType, whole.SchemaVersion, Hole}
	return MarshalAround(v, whole.Data)
}

// SubDelegation summarises one child of a task.
type SubDelegation struct {
	DelegationID ID      `json:"delegation_id"`
	Delegate     string  `json:"delegate"`
	CapabilityID string  `json:"capability_id"`
	Status       Status  `json:"status"`
	DurationMS   int64   `json:"duration_ms"`
	Tokens       *Tokens `json:"tokens,omitzero"`
	// Error lets an originator see who refused a child and why.
	Error *Error `json:"error,omitzero"`
}

// Cancel withdraws a delegation.
type Cancel struct {
	Envelope
	DelegationID ID `json:"delegation_id"`
}

// Progress reports on a running task. Of two reports, the higher sequence is the newer.
type Progress struct {
	Envelope
	DelegationID ID `json:"delegation_id"`
	Report
}

// Report is the content of a Progress.
type Report struct {
	Sequence int64    `json:"sequence"`
	Message  string   `json:"message,omitzero"`
	Fraction *float64 `json:"fraction,omitzero"`
	// Waiting is set by the delegate's sidecar, never by its agent. It says why the task cannot start yet.
	// Message then repeats it, for senders that do not know this field.
	Waiting string `json:"waiting,omitzero"`
}
