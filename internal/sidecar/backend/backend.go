// Package backend hands tasks to the agent beside a sidecar, through one of the back ends that a manifest's `run` names.
package backend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Backend runs the tasks of one capability. It is safe for concurrent use.
type Backend interface {
	// Run does one attempt, and stops the agent's work if ctx ends. Whatever the agent said, good or bad, is
	// an Answer. The error is ErrDetached, a *NotStarted, or else means that the work may have begun and was cut
	// off. Errors are logged here and never sent to the peer; an Answer's error is sent.
	Run(ctx context.Context, attempt *Attempt) (*agentapi.Answer, error)
	// Close frees connections and processes. It is called once no Run is under way.
	Close()
}

// Attempt is one call to the agent for one task.
type Attempt struct {
	Task *agentapi.Task
	// Progress passes on a report from the agent. It does not block.
	Progress func(agentapi.Progress)
}

// ErrDetached means that the agent took the task, and will post its result to the sidecar.
var ErrDetached = errors.New("the agent will post the result")

// NotStarted means that the agent is sure not to have begun, so trying again is safe.
type NotStarted struct {
	RetryAfter time.Duration
	Cause      error
}

func (e *NotStarted) Error() string { return e.Cause.Error() }
func (e *NotStarted) Unwrap() error { return e.Cause }

// Options are what all back ends share.
type Options struct {
	// MaxAnswer is limits.max_body.
	MaxAnswer int64
	TLS       *tls.Config
	// CA is the path of tls.ca, or "".
	CA      string
	Version string
	Log     zerolog.Logger
}

// ParseAnswer reads what an agent wrote. One that cannot be read is a failure that says why.
func ParseAnswer(body []byte) *agentapi.Answer {
	var answer agentapi.Answer
	if err := protocol.Unmarshal(body, &answer); err != nil {
		return Failed(
			protocol.CodeResultInvalid,
			`the agent's answer is not a JSON object like {"data": {...}}: %s`,
			err.Message,
		)
	}
	return &answer
}

func Failed(code protocol.Code, format string, args ...any) *agentapi.Answer {
	return &agentapi.Answer{
		Status: protocol.StatusFailed,
		Error:  &protocol.Error{Code: code, Message: fmt.Sprintf(format, args...)},
	}
}

// TooLarge is the failure for an answer over limits.max_body.
func TooLarge(limit int64) *agentapi.Answer {
	return Failed(protocol.CodeResultInvalid, "%s; store large data elsewhere and answer with a reference to it",
		httpx.TooLarge("the agent's answer", limit).Message)
}
