package decision

import (
	"context"

	"imdp/internal/protocol"
)

// MaxListedTurns bounds a Conversation. It is above protocol.MaxTurns, because refused turns are listed too.
const MaxListedTurns = 2 * protocol.MaxTurns

// Conversation names the newest turns of a conversation, oldest first.
type Conversation struct {
	ID    protocol.ID   `json:"conversation_id"`
	Turns []protocol.ID `json:"turns"`
}

// Conversation returns the conversation that a delegation is a turn of. The originator is needed only if several have
// used the id.
func (s *Service) Conversation(ctx context.Context, originator string, id protocol.ID) (Conversation, error) {
	originator, err := s.originatorOf(ctx, originator, id)
	if err != nil {
		return Conversation{}, err
	}
	d, err := s.opts.Ledger.Delegation(ctx, originator, id)
	if err != nil {
		return Conversation{}, err
	}
	if d == nil {
		return Conversation{}, errNoDelegation
	}
	turns, err := s.opts.Ledger.Conversation(ctx, d, MaxListedTurns)
	conversation := Conversation{ID: d.ConversationID()}
	for _, turn := range turns {
		conversation.Turns = append(conversation.Turns, turn.Key.ID())
	}
	return conversation, err
}
