package console_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

const talkPolicy = `
originators:
  - app_id: "*"
    may_delegate: [{id: open, to: "*", capabilities: [refund], context_types: [doc, imdp.answer]}]
`

// converse makes a conversation: a question, its answer, and two follow-ups of that answer. The last is still running.
func (s *site) converse() {
	turn := func(id, continues protocol.ID, contextTypes ...string) *protocol.Request {
		s.advance(40 * time.Second)
		r := request("triage", id, "refunds", "refund", "u-1042")
		r.ContextTypes = append(r.ContextTypes, contextTypes...)
		if continues != "" {
			r.Continues = continues
			r.ConversationID = "first"
		}
		s.verify(s.ask(r))
		s.advance(time.Second)
		return r
	}
	s.end(turn("first", ""), protocol.StatusFailed, protocol.CodeInputRequired, 100)
	s.end(turn("other", ""), protocol.StatusSuccess, "", 1)
	s.end(turn("second", "first", protocol.AnswerType), protocol.StatusSuccess, "", 20)
	s.end(turn("third", "second"), protocol.StatusFailed, protocol.CodeAgentError, 3)
	turn("fourth", "second")
}

func TestAConversationIsOneThreadAndAQuestionIsNoFailure(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := newSite(t, newStore(), talkPolicy, epoch)
		s.converse()
		const turns = `<li class="turn[^>]*>(.*?)</li>`
		for _, id := range []string{"first", "third"} {
			assert.Equal(t, []string{
				"1 Request 2027-03-01 09:15:40 INPUT_REQUIRED 100 tokens",
				"2 Answer 2027-03-01 09:17:02 SUCCESS 20 tokens",
				"3 Follow-up 2027-03-01 09:17:43 FAILED AGENT_ERROR",
				"4 Follow-up of 2 2027-03-01 09:18:24 RUNNING",
			}, find(turns, s.page("chain?originator=triage&id="+id)))
		}
		assert.Empty(t, find(turns, s.page("chain?originator=triage&id=other")))
		assert.NotContains(t, s.text("chain?originator=triage&id=first"), "Error")

		assert.Equal(t, []string{"third"}, ids(s.page("?status=FAILED")))
		assert.Equal(t, []string{"first"}, ids(s.page("?status=INPUT_REQUIRED")))
		assert.Contains(t, s.page("graph"), "5 delegations, 0 denied, 1 failed")
		assert.Len(t, find(`data-label="Outcome">(FAILED)`, s.page("audit")), 1)
	})
}
