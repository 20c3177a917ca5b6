package signedhttp

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Answer is an answer whose signature has been verified.
type Answer struct {
	Status     int
	RetryAfter time.Duration
	Body       []byte
	// tooLarge, set only for a 413, says who refused how large a message.
	tooLarge string
}

func newAnswer(from *Party, call Call, status int, retryAfter time.Duration, body []byte) *Answer {
	answer := &Answer{Status: status, RetryAfter: retryAfter, Body: body}
	if status == http.StatusRequestEntityTooLarge {
		answer.tooLarge = fmt.Sprintf("%s answered 413 to a message of %s", from.AppID, call.size())
	}
	return answer
}

func (c Call) size() string { return humanize.IBytes(uint64(len(c.Body))) }

// Err is nil for a 2xx, a *protocol.Error for a refusal that a retry cannot change, and otherwise a *NoAnswer.
func (a *Answer) Err() error {
	switch {
	case a.Status/100 == 2:
		return nil
	case a.Status/100 == 4 && a.Status != http.StatusTooManyRequests && a.Status != http.StatusRequestTimeout:
		return a.Refusal(httpx.ReadProblem(a.Status, a.Body))
	}
	return a.tryAgain()
}

// Refusal returns the error for the reason that the answer's body gives. For a 413 it adds the size of the
// message and who refused it.
func (a *Answer) Refusal(reason *protocol.Error) *protocol.Error {
	if a.tooLarge == "" {
		return reason
	}
	return protocol.Errorf(protocol.CodeLimitExceeded, "%s: %s", a.tooLarge, reason.Message)
}

func (a *Answer) tryAgain() *NoAnswer {
	reason := httpx.ReadProblem(a.Status, a.Body).Brief()
	return &NoAnswer{Status: a.Status, Code: reason.Code, RetryAfter: a.RetryAfter, Cause: errors.New(reason.Message)}
}

// NoAnswer is the error of a call that decided nothing. The call may be made again.
type NoAnswer struct {
	// Status is that of an answer which was unsigned or asked for a retry. It is zero if no answer came.
	Status int
	// Code is that of a signed answer which asked for a retry.
	Code       protocol.Code
	RetryAfter time.Duration
	// Skew is how far the other side's Date header was ahead of this clock.
	Skew time.Duration
	// MayLag marks a 401 that may pass by itself, once the peer has the latest directory.
	MayLag bool
	Cause  error
}

func (e *NoAnswer) Error() string { return e.Cause.Error() }
func (e *NoAnswer) Unwrap() error { return e.Cause }

// StatusOf returns the Status of the *NoAnswer in err, or zero.
func StatusOf(err error) int {
	if failed, ok := errors.AsType[*NoAnswer](err); ok {
		return failed.Status
	}
	return 0
}

// CodeOf returns the Code of the *NoAnswer in err, or "".
func CodeOf(err error) protocol.Code {
	if failed, ok := errors.AsType[*NoAnswer](err); ok {
		return failed.Code
	}
	return ""
}

// RetryAfter returns how long the other side asked the caller to wait, or zero if err does not say.
func RetryAfter(err error) time.Duration {
	if failed, ok := errors.AsType[*NoAnswer](err); ok {
		return failed.RetryAfter
	}
	return 0
}

// MayLag reports whether err is a 401 from a peer that may not have the latest directory yet.
func MayLag(err error) bool {
	failed, ok := errors.AsType[*NoAnswer](err)
	return ok && failed.MayLag
}

// Unauthenticated returns an AUTHENTICATION_FAILED error if err is a 401 that will not pass by itself, and otherwise
// nil.
func Unauthenticated(err error) *protocol.Error {
	if StatusOf(err) == http.StatusUnauthorized && !MayLag(err) {
		return protocol.Errorf(protocol.CodeAuthenticationFailed, "%s", err)
	}
	return nil
}

// TooLarge returns a LIMIT_EXCEEDED error if err is a 413, signed or not, and otherwise nil. Sending the same
// message again cannot succeed. The error names the size of the message and who refused it.
func TooLarge(err error) *protocol.Error {
	if StatusOf(err) == http.StatusRequestEntityTooLarge {
		return protocol.Errorf(protocol.CodeLimitExceeded, "%s", err)
	}
	if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeLimitExceeded {
		return refusal
	}
	return nil
}
