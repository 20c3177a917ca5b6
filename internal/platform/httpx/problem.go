// Package httpx holds the HTTP mechanisms that both daemons use: the server and its limits on connections, memory
// budgets for payloads, problem documents, bearer tokens, event streams and the outgoing transport. It knows
// nothing about delegations and touches no store.
package httpx

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// The media types of answers.
const (
	JSON        = "application/json"
	ProblemJSON = "application/problem+json"
)

// HeaderChallenge tells the receiver of a 401 how to authenticate. It is Bearer unless a handler has set it.
const HeaderChallenge = "WWW-Authenticate"

// statuses maps error codes to HTTP statuses.
var statuses = map[protocol.Code]int{
	protocol.CodeInvalidMessage:        http.StatusBadRequest,
	protocol.CodeUnsupportedVersion:    http.StatusBadRequest,
	protocol.CodeAuthenticationFailed:  http.StatusUnauthorized,
	protocol.CodeForbidden:             http.StatusForbidden,
	protocol.CodeCallbackNotAllowed:    http.StatusForbidden,
	protocol.CodeGovernanceDenied:      http.StatusForbidden,
	protocol.CodeNotFound:              http.StatusNotFound,
	protocol.CodeCapabilityNotFound:    http.StatusNotFound,
	protocol.CodeDelegationConflict:    http.StatusConflict,
	protocol.CodeConflict:              http.StatusConflict,
	protocol.CodeCannotContinue:        http.StatusConflict,
	protocol.CodeQuestionAnswered:      http.StatusConflict,
	protocol.CodeQuestionExpired:       http.StatusGone,
	protocol.CodeTaskEnded:             http.StatusGone,
	protocol.CodeLimitExceeded:         http.StatusRequestEntityTooLarge,
	protocol.CodeOverloaded:            http.StatusTooManyRequests,
	protocol.CodeGovernanceUnavailable: http.StatusServiceUnavailable,
	protocol.CodeUnavailable:           http.StatusServiceUnavailable,
	// A 503 would tell senders and proxies that governance is down, and so delay work that needs no issuer.
	protocol.CodeIssuerUnavailable: http.StatusTooManyRequests,
}

// StatusOf returns the HTTP status of an error. A request that is well formed but breaks a rule gets 422.
func StatusOf(err *protocol.Error) int {
	if status, ok := statuses[err.Code]; ok {
		return status
	}
	return http.StatusUnprocessableEntity
}

// Problem is an RFC 9457 problem document.
type Problem struct {
	Title             string                         `json:"title"`
	Status            int                            `json:"status"`
	Detail            string                         `json:"detail"`
	Code              protocol.Code                  `json:"code"`
	Retryable         bool                           `json:"retryable"`
	RetryAfterSeconds int                            `json:"retry_after_seconds,omitzero"`
	Details           protocol.List[protocol.Detail] `json:"details,omitempty"`
}

// ReadProblem turns a 4xx or 5xx answer into an error. The body need not be a problem document.
func ReadProblem(status int, body []byte) *protocol.Error {
	var p Problem
	if protocol.Unmarshal(body, &p) != nil || p.Code == "" {
		return protocol.Errorf(protocol.CodeInvalidMessage, "the answer was %d %s", status, http.StatusText(status))
	}
	return &protocol.Error{
		Code:              p.Code,
		Message:           p.Detail,
		Retryable:         p.Retryable,
		RetryAfterSeconds: p.RetryAfterSeconds,
		Details:           p.Details,
	}
}

// Answer is a whole response. It is a value so that it can be signed before it is sent.
type Answer struct {
	Status int
	// Type is the body's media type; empty means JSON.
	Type              string
	Body              []byte
	RetryAfterSeconds int
}

// Reply returns an answer whose body is v as JSON.
func Reply(status int, v any) Answer { return Answer{Status: status, Body: protocol.Marshal(v)} }

// SendOK ends a handler. It sends v as JSON with status 200, unless there is an error, which it returns.
func SendOK(w http.ResponseWriter, v any, err error) error {
	if err == nil {
		Reply(http.StatusOK, v).Send(w)
	}
	return err
}

// Public returns the form of err that a caller may see. Any error other than a *protocol.Error comes from the
// store or from a panic. It is logged, and the caller is told to try again.
func Public(log *zerolog.Logger, err error) *protocol.Error {
	if public := protocol.AsError(err); public != nil {
		return public
	}
	if !errors.Is(err, context.Canceled) {
		log.Error().Err(err).Msg("a call failed")
	}
	if async.IsPanic(err) {
		return protocol.Errorf(protocol.CodeUnavailable, "an internal error occurred; the log has the cause").
			RetryAfter(1)
	}
	return protocol.Errorf(protocol.CodeUnavailable, "the store is unavailable; try again").RetryAfter(1)
}

// Failure returns the problem document for err.
func Failure(err *protocol.Error) Answer { return failure(StatusOf(err), err) }

func failure(status int, err *protocol.Error) Answer {
	return Answer{
		Status:            status,
		Type:              ProblemJSON,
		RetryAfterSeconds: err.RetryAfterSeconds,
		Body: protocol.Marshal(Problem{
			Title: http.StatusText(status), Status: status, Detail: err.Message, Code: err.Code,
			Retryable: err.Retryable, RetryAfterSeconds: err.RetryAfterSeconds, Details: err.Details,
		}),
	}
}

// Send writes the answer.
func (a Answer) Send(w http.ResponseWriter) { a.SendHeld(w, nil) }

// SendHeld writes an answer for whose body the hold has taken room, so that a slow reader can be dropped.
func (a Answer) SendHeld(w http.ResponseWriter, hold *Hold) {
	header := w.Header()
	if a.Type != "" {
		header.Set("Content-Type", a.Type)
	} else if len(a.Body) > 0 {
		header.Set("Content-Type", JSON)
	}
	if a.RetryAfterSeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(a.RetryAfterSeconds))
	}
	header.Set("Content-Length", strconv.Itoa(len(a.Body)))
	w.WriteHeader(a.Status)
	// A write fails only if the client has gone or was dropped, and then nobody is left to tell.
	_ = hold.Write(w, a.Body)
}

// Refuse answers a request with err, even if its body has not been read.
func Refuse(w http.ResponseWriter, r *http.Request, err *protocol.Error) {
	Failure(err).SendEarly(w, r)
}

// SendEarly writes the answer to a request whose body may not have been read. Many clients send their whole body
// before they read the answer, and would see only a broken pipe. So the rest of the body is read and discarded
// until the read timeout.
func (a Answer) SendEarly(w http.ResponseWriter, r *http.Request) {
	if a.Status == http.StatusUnauthorized && w.Header().Get(HeaderChallenge) == "" {
		w.Header().Set(HeaderChallenge, "Bearer")
	}
	if r.Body == http.NoBody {
		a.Send(w)
		return
	}
	// What is left of the body must never be taken for the next request.
	w.Header().Set("Connection", "close")
	control := http.NewResponseController(w)
	discard := r.Header.Get("Expect") == "" && control.EnableFullDuplex() == nil
	a.Send(w)
	if discard && control.Flush() == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// Handle adapts a handler that returns an error. The handler must not write anything before it returns one.
func Handle(log *zerolog.Logger, handler func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); err != nil {
			Refuse(w, r, Public(log, err))
		}
	}
}
