package store

import (
	"cmp"

	"imdp/internal/protocol"
)

// Turn is the place of a delegation or a task in its conversation. It is zero for the first turn.
type Turn struct {
	Continues      protocol.ID `json:"continues,omitzero"`
	ConversationID protocol.ID `json:"conversation,omitzero"`
	// AnswerFor is set if the turn carries an answer; see agentapi.Summary.
	AnswerFor protocol.ID `json:"answer_for,omitzero"`
	// TurnsBefore counts the turns that lead to this one.
	TurnsBefore int `json:"turns_before,omitzero"`
}

// Next returns the turn that continues t, whose id is given.
func (t Turn) Next(id protocol.ID, isAnswer bool) Turn {
	next := Turn{Continues: id, ConversationID: cmp.Or(t.ConversationID, id), TurnsBefore: t.TurnsBefore + 1}
	if isAnswer {
		next.AnswerFor = cmp.Or(t.AnswerFor, id)
	}
	return next
}

// IsAnswer reports whether the turn answers the question of the one that it continues.
func (t Turn) IsAnswer() bool { return t.AnswerFor != "" }

// ConversationID returns the id of the first turn of the delegation's conversation.
func (d *Delegation) ConversationID() protocol.ID { return cmp.Or(d.Terms.ConversationID, d.ID) }

// ConversationID returns the id of the first turn of the task's conversation.
func (t *Task) ConversationID() protocol.ID { return cmp.Or(t.Terms.ConversationID, t.Ref.ID()) }

// Owns reports whether d was made by this task, or by an earlier turn of its conversation.
func (t *Task) Owns(d *Delegation) bool {
	if d.Parent == t.Ref {
		return true
	}
	parent := d.Terms.ParentTurn
	return d.Parent.Sender() == t.Ref.Sender() && parent.TurnsBefore < t.Terms.TurnsBefore &&
		cmp.Or(parent.ConversationID, d.Parent.ID()) == t.ConversationID()
}
