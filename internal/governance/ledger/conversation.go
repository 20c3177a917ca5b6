package ledger

import (
	"cmp"
	"context"
	"slices"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// ConversationID returns the id of the first turn of the delegation's conversation, which may be its own.
func (d *Delegation) ConversationID() protocol.ID { return cmp.Or(d.Terms.ConversationID, d.Key.ID()) }

// Asks reports whether the delegation has ended with a question, which is no failure.
func (s *State) Asks() bool { return protocol.IsQuestion(s.Status, s.ErrorCode) }

func (d *Delegation) conversationKey() []byte { return []byte(KeyOf(d.Originator, d.ConversationID())) }

// writeConversation lets Conversation find a new follow-up.
func (d *Delegation) writeConversation(tx sqldb.Tx) {
	if d.Terms.ConversationID != "" {
		tx.Queue(`UPDATE delegations SET conversation = ? WHERE seq = ?`, d.conversationKey(), d.Seq)
	}
}

// Conversation returns the newest turns of the conversation that d is a turn of, up to limit, in order of arrival.
func (s *Store) Conversation(ctx context.Context, d *Delegation, limit int) ([]*Delegation, error) {
	// The "+ 0" stops the planner from using the index on seq.
	const query = selectDelegations + ` WHERE (a.chain_key = ? OR a.conversation = ?)
		AND a.delegate = ? AND a.capability_id = ? ORDER BY a.seq + 0 DESC LIMIT ?`
	key := d.conversationKey()
	turns, err := sqldb.Select(s.db.Read(ctx), scanDelegation, query, key, key, d.Delegate, d.CapabilityID, limit)
	slices.Reverse(turns)
	return turns, err
}
