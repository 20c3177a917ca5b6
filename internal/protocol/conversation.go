package protocol

import (
	"slices"
	"strings"
	"time"
)

// A conversation is a series of delegations, its turns, to one capability of one delegate. Each turn after the first
// names the one that it continues. An agent asks a question by ending a turn, and the answer is the next turn.

const (
	// AnswerType is the context type under which the answer to a question travels.
	AnswerType = "imdp.answer"
	// AnswerFact is the name of the fact that holds the answer, if the capability has facts.
	AnswerFact = "answer"
)

// The limits of a conversation.
const (
	// MaxTurns is the most turns that may follow one another, answers included.
	MaxTurns = 100
	// MaxStateBytes bounds the state that an agent leaves for its next turn.
	MaxStateBytes = 256 << 10
	// MaxQuestionSchemaBytes bounds the schema of a question, which lists show with its delegation.
	MaxQuestionSchemaBytes = 64 << 10
	// QuestionLifetime is how long a question can be answered.
	QuestionLifetime = 24 * time.Hour
)

// StatusInputRequired is the status with which an agent asks a question. No delegation has it, because the RFC has only
// five final statuses (6.3): the delegation ends FAILED with CodeInputRequired.
const StatusInputRequired Status = "INPUT_REQUIRED"

// Question is what an agent asks of the sender of its task. All of it is an agent's text, and travels one hop.
type Question struct {
	Message string `json:"message"`
	// Schema is the JSON Schema that prunes and validates the answer. Without one, the answer may be any value.
	Schema Raw `json:"schema,omitzero"`
}

// Validate checks the form of each field, and shortens a long message. It does not compile the schema.
func (q *Question) Validate() *Error {
	q.Message = Clip(q.Message, maxMessageLength)
	return First(
		Require(strings.TrimSpace(q.Message) != "", "/question/message", "is required"),
		Require(len(q.Schema) <= MaxQuestionSchemaBytes, "/question/schema", "may take at most 64 KiB"),
	)
}

// Asked is the outcome of a turn that ends with a question. The error repeats the message, for a sender that knows
// nothing of questions.
func Asked(q *Question) Outcome {
	return Outcome{Status: StatusFailed, Error: &Error{Code: CodeInputRequired, Message: q.Message}, Question: q}
}

// IsQuestion reports whether work with this status and error code has ended by asking, and so has not failed.
func IsQuestion(status Status, code Code) bool {
	return status == StatusFailed && code == CodeInputRequired
}

// DelegateType returns the message_type of a Delegate. A follow-up has one of its own, so that a delegate which does
// not know `continues` refuses it, and never runs it as new work.
func DelegateType(continues ID) MessageType {
	if continues != "" {
		return TypeFollowUp
	}
	return TypeDelegate
}

// validateTurn checks the fields that place a request in a conversation. All turns have the same chain, so no app can
// add a turn to the conversation of another.
func (m *Request) validateTurn() *Error {
	if m.Continues == "" && m.ConversationID == "" {
		return nil
	}
	isTurn := func(id ID) bool {
		return id.Validate() == nil && slices.Equal(id.Chain(m.AppID), m.DelegationID.Chain(m.AppID))
	}
	const problem = "must be the id of a delegation with the same originator and sender"
	return First(
		Require(isTurn(m.Continues), "/continues", problem),
		Require(isTurn(m.ConversationID), "/conversation_id", problem),
	)
}

// ErrQuestionAnswered is the error for a second answer.
func ErrQuestionAnswered(by ID) *Error {
	return Errorf(CodeQuestionAnswered, "a question takes one answer, and this one was answered by %s", by)
}

// ErrQuestionExpired is the error for an answer that comes too late.
func ErrQuestionExpired() *Error {
	return Errorf(CodeQuestionExpired,
		"the question was cancelled, or was not answered within a day; delegate the work again")
}

// ErrTooManyTurns is the error for a turn beyond MaxTurns.
func ErrTooManyTurns() *Error {
	return Errorf(CodeCannotContinue, "a conversation may have at most %d turns; begin a new one", MaxTurns)
}
