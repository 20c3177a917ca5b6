package decision_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const answerPolicy = `
originators:
  - app_id: a
    may_delegate:
      - {id: any, to: b, capabilities: [work], context_types: ["*"]}
      - {id: none, to: b, capabilities: [mute], context_types: [doc]}
      - {id: named, to: b, capabilities: [pay], context_types: [doc, imdp.answer], when: facts.answer < 10}
`

func continuing(first, before protocol.ID) change {
	return func(r *protocol.Request) {
		r.ConversationID = first
		r.Continues = before
	}
}

func TestARuleMustAllowAnAnswer(t *testing.T) {
	withPolicy(t, answerPolicy, func(t *testing.T, s *server) {
		answer := types("doc", protocol.AnswerType)
		for i, c := range []struct {
			capability string
			facts      protocol.Facts
			want       protocol.ReasonCode
		}{
			{"work", "", ""},
			{"work", `{"answer":1}`, protocol.ReasonContextType},
			{"mute", "", protocol.ReasonContextType},
			{"pay", `{"answer":1}`, ""},
			{"pay", `{"answer":10}`, protocol.ReasonCondition},
		} {
			decision := s.ask("a", hop("a", numbered(i), "b", capability(c.capability), answer, stating(c.facts)))
			assert.Equal(t, c.want, decision.ReasonCode, "%v: %s", c, decision.Reason)
		}

		// A sender cannot get "*" to cover an answer by saying nothing of facts.
		silent := s.allow(hop("a", "silent", "b", answer))
		assert.Equal(t, protocol.Deny, s.verify(silent, stating(`{"answer":1}`)).Decision)
	})
}

func TestGovernanceKnowsAConversation(t *testing.T) {
	withPolicy(t, answerPolicy, func(t *testing.T, s *server) {
		asked := ended(s.run(hop("a", "first", "b")), 1)
		asked.Status = protocol.StatusFailed
		asked.ErrorCode = protocol.CodeInputRequired
		s.record("a", asked)
		s.run(hop("a", "unrelated", "b"))
		s.run(hop("a", "second", "b", continuing("first", "first")))
		third := s.allow(hop("a", "third", "b", continuing("first", "second")))
		assert.Equal(t, protocol.Deny, s.verify(third, continuing("", "")).Decision)
		intruder := hop("a", "first~a~b~1", "c", continuing("first", "first"))
		assert.Equal(t, http.StatusBadRequest, s.post("b", protocol.TypeRequest, protocol.Marshal(intruder)).Status)

		var ids []protocol.ID
		turns, err := s.store.Conversation(t.Context(), s.pastRequests()[2], 10)
		require.NoError(t, err)
		for _, turn := range turns {
			ids = append(ids, turn.Key.ID())
		}
		assert.Equal(t, []protocol.ID{"first", "second", "third"}, ids)
		assert.Equal(t, "continues second", s.audit("delegation_id=third").Entries[0].Reason)
		assert.Positive(t, s.wholeChain())

		total := s.usage("").Total
		assert.Zero(t, total.Failed)
		assert.EqualValues(t, 1, total.Questions)
		found, err := s.store.Delegations(t.Context(), ledger.Search{Limit: 10}, protocol.StatusInputRequired, "")
		require.NoError(t, err)
		assert.Len(t, found.Rows, 1)
	})
}
