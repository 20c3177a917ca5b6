package protocol

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// Code says why a delegation did not succeed. Agents and peers may use codes of their own.
type Code string

// The codes of a delegation that ends REJECTED.
const (
	CodeInvalidMessage        Code = "INVALID_MESSAGE"
	CodeUnsupportedVersion    Code = "UNSUPPORTED_VERSION"
	CodeAuthenticationFailed  Code = "AUTHENTICATION_FAILED"
	CodeDelegationConflict    Code = "DELEGATION_CONFLICT"
	CodeCircularDelegation    Code = "CIRCULAR_DELEGATION"
	CodeMaxDepthExceeded      Code = "MAX_DEPTH_EXCEEDED"
	CodeCallbackNotAllowed    Code = "CALLBACK_NOT_ALLOWED"
	CodeCapabilityNotFound    Code = "CAPABILITY_NOT_FOUND"
	CodeCapabilityUnavailable Code = "CAPABILITY_UNAVAILABLE"
	CodeContextNotAllowed     Code = "CONTEXT_NOT_ALLOWED"
	CodeContextInvalid        Code = "CONTEXT_INVALID"
	CodeOverloaded            Code = "OVERLOADED"
	CodeGovernanceDenied      Code = "GOVERNANCE_DENIED"
	CodeGovernanceUnavailable Code = "GOVERNANCE_UNAVAILABLE"
)

// The codes of a delegation that ends FAILED or TIMEOUT.
const (
	CodeAgentError           Code = "AGENT_ERROR"
	CodeResultInvalid        Code = "RESULT_INVALID"
	CodeExecutionInterrupted Code = "EXECUTION_INTERRUPTED"
	CodeCancelled            Code = "CANCELLED"
	CodeDeadlineExceeded     Code = "DEADLINE_EXCEEDED"
	// CodeInputRequired is no failure: the agent has asked a question.
	CodeInputRequired Code = "INPUT_REQUIRED"
)

// The codes of a follow-up that is refused, by its own sidecar or by the delegate.
const (
	CodeCannotContinue   Code = "CANNOT_CONTINUE"
	CodeQuestionAnswered Code = "QUESTION_ANSWERED"
	CodeQuestionExpired  Code = "QUESTION_EXPIRED"
)

// The codes of a call that is refused without creating or ending a delegation.
const (
	CodeNotFound      Code = "NOT_FOUND"
	CodeForbidden     Code = "FORBIDDEN"
	CodeConflict      Code = "CONFLICT"
	CodeTaskEnded     Code = "TASK_ENDED"
	CodeLimitExceeded Code = "LIMIT_EXCEEDED"
	CodeChildLimit    Code = "CHILD_LIMIT"
	CodeUnavailable   Code = "UNAVAILABLE"
	// CodeIssuerUnavailable answers a REQUEST whose user_token cannot be checked at present.
	CodeIssuerUnavailable Code = "ISSUER_UNAVAILABLE"
)

// Error is the `error` of a DELEGATE_RESULT (RFC 6.3), and the type of every error that is safe to show to a caller.
// One that imdp writes may name the paths of a payload, but never quotes its values.
type Error struct {
	Code              Code         `json:"code"`
	Message           string       `json:"message"`
	Retryable         bool         `json:"retryable"`
	RetryAfterSeconds int          `json:"retry_after_seconds,omitzero"`
	ReasonCode        ReasonCode   `json:"reason_code,omitzero"`
	Details           List[Detail] `json:"details,omitempty"`
}

// Detail is one fault in a message or a context. Path is a JSON Pointer.
type Detail struct {
	Path    string `json:"path"`
	Message string `json:"message"`
}

// Errorf makes an Error that is not retryable.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid is the error for one malformed field; path is a JSON Pointer such as "/capability_id".
func Invalid(path, format string, args ...any) *Error {
	problem := fmt.Sprintf(format, args...)
	subject := cmp.Or(strings.TrimPrefix(path, "/"), "the body")
	return &Error{Code: CodeInvalidMessage, Message: subject + " " + problem, Details: []Detail{{path, problem}}}
}

// RetryAfter marks e as worth another try after the given number of seconds, and returns it.
func (e *Error) RetryAfter(seconds int) *Error {
	e.Retryable = true
	e.RetryAfterSeconds = seconds
	return e
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// AsError returns the *Error in err's chain, or nil.
func AsError(err error) *Error {
	found, _ := errors.AsType[*Error](err)
	return found
}

// HasCode reports whether err's chain has an *Error with the given code.
func HasCode(err error, code Code) bool {
	found := AsError(err)
	return found != nil && found.Code == code
}
