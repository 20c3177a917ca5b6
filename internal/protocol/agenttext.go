package protocol

import (
	"regexp"
	"slices"
)

// This file holds the one rule for text that an agent wrote.
//
// An agent writes the code, reason_code, message, details and retry_after_seconds of its error, and its progress
// reports. The paths in a RESULT_INVALID error count as its text too, because they are the keys of its data. Any of
// these may quote the agent's context, which only the sender of that task has seen. Therefore:
//
//   - An agent's text travels one hop, to the sender of its task. Error.Bounded gives it the form for that hop.
//   - The one exception is a code that looks like the name of a constant; see Code.Public.
//   - One hop further, only Outcome.ErrorForParent is passed on. Progress is never passed on.
//   - Logs, metrics, traces and the audit log get only Code.Public.

// Author says who wrote the error of an outcome.
type Author string

// AuthorSidecar marks an error that a sidecar or governance wrote. An error without the mark counts as an agent's,
// whatever its code, so a peer that does not know the mark cannot cause a leak.
const AuthorSidecar Author = "sidecar"

// Limits on an error that another party wrote. Anything longer is cut.
const (
	maxMessageLength = 8192
	maxDetails       = 100
	maxDetailLength  = 1024
	maxCodeLength    = 64
)

// maxPublicCodeLength is the length of the longest code that may travel further than one hop.
const maxPublicCodeLength = 40

// chainCodes are the codes whose messages, when a sidecar wrote them, describe the chain and not the work.
var chainCodes = []Code{
	CodeCircularDelegation, CodeMaxDepthExceeded, CodeGovernanceDenied, CodeGovernanceUnavailable,
	CodeCapabilityNotFound, CodeOverloaded, CodeAuthenticationFailed, CodeCallbackNotAllowed,
	CodeDeadlineExceeded, CodeExecutionInterrupted,
}

// constantName matches upper-case words with at most three digits in all, such as SOURCE_DOWN or HTTP_500.
var constantName = regexp.MustCompile(`^[A-Z][A-Z_]*([0-9][A-Z_]*){0,3}$`)

// Public is the form of a code that may be logged, audited or passed on. A code that looks like the name of a
// constant stays, as all of imdp's own do. Any other may hold data, and becomes AGENT_ERROR. "" stays "".
func (c Code) Public() Code {
	if c == "" || len(c) <= maxPublicCodeLength && constantName.MatchString(string(c)) {
		return c
	}
	return CodeAgentError
}

// ErrorCode is the public form of the code of the outcome's error, or "" if there is no error.
func (o *Outcome) ErrorCode() Code {
	if o.Error == nil {
		return ""
	}
	return o.Error.Code.Public()
}

// ErrorForParent is what the sender of a task may learn about the error of that task's child. It keeps the
// explanation of a sidecar, such as a denial or a cycle, and of an agent's error only the public code.
func (o *Outcome) ErrorForParent() *Error {
	if o.Error == nil {
		return nil
	}
	// An agent cannot answer with the status TIMEOUT.
	bySidecar := o.ErrorAuthor == AuthorSidecar || o.Status == StatusTimeout
	if bySidecar && slices.Contains(chainCodes, o.Error.Code) {
		return o.Error.Brief()
	}
	return &Error{Code: o.ErrorCode(), Retryable: o.Error.Retryable}
}

// Bounded returns a copy of e that is small enough to store and list, and whose codes are short identifiers.
// Any other code moves to the start of the message, and AGENT_ERROR takes its place. Nil stays nil.
func (e *Error) Bounded() *Error {
	if e == nil {
		return nil
	}
	bounded := &Error{Code: e.Code, Retryable: e.Retryable, RetryAfterSeconds: max(e.RetryAfterSeconds, 0)}
	message := Clip(e.Message, maxMessageLength)
	if isIdentifier(string(e.ReasonCode)) {
		bounded.ReasonCode = e.ReasonCode
	} else {
		message = prefixed(string(e.ReasonCode), message)
	}
	if !isIdentifier(string(e.Code)) {
		bounded.Code = CodeAgentError
		message = prefixed(string(e.Code), message)
	}
	bounded.Message = Clip(message, maxMessageLength)
	for _, detail := range e.Details[:min(len(e.Details), maxDetails)] {
		clipped := Detail{Path: Clip(detail.Path, maxDetailLength), Message: Clip(detail.Message, maxDetailLength)}
		bounded.Details = append(bounded.Details, clipped)
	}
	return bounded
}

// Brief is like Bounded, with a shorter message and no details.
func (e *Error) Brief() *Error {
	brief := e.Bounded()
	if brief != nil {
		brief.Message = Clip(brief.Message, maxDetailLength)
		brief.Details = nil
	}
	return brief
}

// isIdentifier reports whether s is a letter followed by at most 63 letters, digits, dots, underscores and hyphens.
func isIdentifier(s string) bool { return isWord(s, maxCodeLength) && isLetter(s[0]) }

func prefixed(prefix, message string) string {
	if prefix == "" || message == "" {
		return Clip(prefix, maxDetailLength) + message
	}
	return Clip(prefix, maxDetailLength) + ": " + message
}
