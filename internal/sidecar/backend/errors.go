package backend

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// ErrDetached means that the agent took the task, and will post its result to the sidecar.
var ErrDetached = errors.New("the agent will post the result")

// ErrHandOver is a cause for the end of an attempt's context (see context.WithCancelCause). It tells a Resumer that
// another process will resume the work, so the agent must not be told to stop.
var ErrHandOver = errors.New("the sidecar is stopping, and the task will be resumed")

// NotStarted is the error for work that has certainly not begun, so that it is safe to try again.
type NotStarted struct {
	RetryAfter time.Duration
	Cause      error
}

func (e *NotStarted) Error() string { return e.Cause.Error() }
func (e *NotStarted) Unwrap() error { return e.Cause }

// Failure is an error that ends the task with a failed answer. It lets the code inside a back end return plain
// errors; Conclude turns it into the answer.
type Failure struct{ Answer *agentapi.Answer }

func (f Failure) Error() string { return f.Answer.Error.Message }

// IsFailure reports whether err is a Failure.
func IsFailure(err error) bool {
	_, is := errors.AsType[Failure](err)
	return is
}

// IsNotStarted reports whether err is a *NotStarted.
func IsNotStarted(err error) bool {
	_, is := errors.AsType[*NotStarted](err)
	return is
}

// Failed makes the answer of a task that failed.
func Failed(code protocol.Code, format string, args ...any) *agentapi.Answer {
	return &agentapi.Answer{
		Status: protocol.StatusFailed,
		Error:  &protocol.Error{Code: code, Message: fmt.Sprintf(format, args...)},
	}
}

// AgentFault makes a Failure with the code AGENT_ERROR.
func AgentFault(format string, args ...any) Failure {
	return Failure{Failed(protocol.CodeAgentError, format, args...)}
}

// SetupFault is AgentFault for an agent that has not seen the task, and so has used no tokens.
func SetupFault(format string, args ...any) Failure {
	failure := AgentFault(format, args...)
	failure.Answer.Tokens = &protocol.Tokens{}
	return failure
}

// RPCFault makes the Failure for a JSON-RPC error.
func RPCFault(who string, code int64, message string) Failure {
	return AgentFault("%s answered error %d: %s", who, code, message)
}

// TooLarge makes the answer for output that is larger than limits.max_body.
func TooLarge(limit int64) *agentapi.Answer {
	return Failed(protocol.CodeResultInvalid, "%s; store large data elsewhere and answer with a reference to it",
		httpx.TooLarge("the agent's answer", limit).Message)
}

// ContextRefused makes the answer for a context that the agent's protocol cannot carry. The agent never saw the
// task, so it used no tokens.
func ContextRefused(path, problem string) *agentapi.Answer {
	path = protocol.Label(path)
	return &agentapi.Answer{Status: protocol.StatusRejected, Tokens: &protocol.Tokens{}, Error: &protocol.Error{
		Code:    protocol.CodeContextInvalid,
		Message: "context" + path + " " + problem,
		Details: []protocol.Detail{{Path: path, Message: problem}},
	}}
}

// Excerpt returns the start of what an agent wrote, as the cause of a failure.
func Excerpt(written []byte) string {
	start := string(written[:min(len(written), MaxCause)])
	return strings.TrimSpace(strings.ToValidUTF8(start, ""))
}
