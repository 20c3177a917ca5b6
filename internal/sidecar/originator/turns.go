package originator

import (
	"context"
	"slices"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// maxListedTurns bounds a list of turns. A conversation can have more than protocol.MaxTurns if turns were refused, or
// if one turn was continued several times.
const maxListedTurns = 1000

// TurnsOfConversation lists the caller's newest turns of a conversation, oldest first. It includes those that were
// refused.
func (s *Service) TurnsOfConversation(ctx context.Context, caller Caller, id protocol.ID) ([]agentapi.Summary, error) {
	if id.Validate() != nil {
		return nil, nil //nolint:nilerr // No conversation has such an id.
	}
	return s.newestTurns(ctx, caller, store.Filter{Conversation: id})
}

// TurnsOfSession lists the caller's newest delegations that have the delegate, the capability and the Session of like,
// oldest first. Unless ofAnyUser is set, they also have its user.
func (s *Service) TurnsOfSession(
	ctx context.Context, caller Caller, like *Submission, ofAnyUser bool,
) ([]agentapi.Summary, error) {
	filter := store.Filter{
		Peer:         like.Delegate,
		CapabilityID: like.CapabilityID,
		Session:      store.SessionKey(caller.Task, like.Session),
	}
	// The children in one session all have their parent's user.
	if !ofAnyUser && caller.Task == nil {
		terms := store.Terms{UserID: like.UserID, UserSubjectSHA256: subjectSHA256(like.UserToken)}
		filter.SessionFor = terms.ClaimedUser()
	}
	return s.newestTurns(ctx, caller, filter)
}

func (s *Service) newestTurns(ctx context.Context, caller Caller, filter store.Filter) ([]agentapi.Summary, error) {
	filter.Limit = maxListedTurns
	page, err := s.List(ctx, caller, filter)
	slices.Reverse(page.Delegations)
	return page.Delegations, err
}

// TurnWithAnswers returns a delegation, followed by those that have it as their AnswerFor, oldest first.
func (s *Service) TurnWithAnswers(ctx context.Context, caller Caller, id protocol.ID) ([]agentapi.Summary, error) {
	first, err := s.readBrief(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	var turns []agentapi.Summary
	filter := store.Filter{Conversation: first.ConversationID(), Limit: maxListedTurns}
	for more := first.Question != nil; more; {
		rows, next, err := s.store.Delegations(ctx, filter)
		if err != nil {
			return nil, err
		}
		for _, d := range rows {
			if d.ID == id {
				// This copy is as new as the answers, so its question agrees with them.
				first = d
			} else if d.Terms.AnswerFor == id && caller.maySee(d) {
				turns = append(turns, s.summary(d))
			}
			filter.Before = d.Seq
		}
		more = next != "" && filter.Before > first.Seq && len(turns) < maxListedTurns
	}
	turns = append(turns, s.summary(first))
	slices.Reverse(turns)
	return turns, nil
}
