package agentapi

import (
	"time"

	"imdp/internal/protocol"
)

// QuestionStatus says whether a question can still be answered.
type QuestionStatus string

// The statuses of a question. An answer that is refused makes an answered question open again.
const (
	QuestionOpen      QuestionStatus = "open"
	QuestionAnswered  QuestionStatus = "answered"
	QuestionExpired   QuestionStatus = "expired"
	QuestionCancelled QuestionStatus = "cancelled"
)

// Question is the question with which a delegation has ended, and what has become of it.
type Question struct {
	protocol.Question
	Status    QuestionStatus `json:"status"`
	ExpiresAt time.Time      `json:"expires_at"`
	// AnsweredBy is the delegation that carries the answer.
	AnsweredBy protocol.ID `json:"answered_by,omitzero"`
}

// Open reports whether there is a question, and it can be answered.
func (q *Question) Open() bool { return q != nil && q.Status == QuestionOpen }

// Asks reports whether the delegation has ended with a question, which is no failure.
func (s *Summary) Asks() bool { return s.Question != nil }

// Answer returns the answer that the task's context holds, or nil if this turn answers no question.
func (t *Task) Answer() protocol.Raw {
	if t.Continues == "" {
		return nil
	}
	var byType map[string]protocol.Raw
	// The context has been checked, so it is an object.
	_ = protocol.Unmarshal(t.Context, &byType)
	return byType[protocol.AnswerType]
}

// Ask is the answer of an agent that needs more from its caller. State may be nil.
func Ask(question protocol.Question, state protocol.Raw) *Answer {
	return &Answer{Status: protocol.StatusInputRequired, Question: &question, State: state}
}

// validateTurn checks the fields by which a request continues a conversation.
func (r *Request) validateTurn() *protocol.Error {
	if r.Continues == "" {
		return protocol.First(
			protocol.Require(r.Answer == nil, "/continues", "must name the delegation whose question is answered"),
			protocol.RequireName(r.CapabilityID, "/capability_id"),
		)
	}
	validCapability := r.CapabilityID == "" || protocol.ValidName(r.CapabilityID)
	return protocol.First(
		protocol.OptionalID(r.Continues, "/continues"),
		protocol.Require(validCapability, "/capability_id", "must be "+protocol.NameRule),
		protocol.Require(r.Answer == nil || r.Context == nil, "/context",
			"must be left out: an answer is sent with the context of its question"),
	)
}
