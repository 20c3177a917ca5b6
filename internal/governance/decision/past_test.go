package decision_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// past joins all the pages of past decisions.
func (s *server) past(query string) (all decision.PastPage, pages int) {
	for pages == 0 || all.Next != 0 {
		page := get[decision.PastPage](s, fmt.Sprintf("%s?after=%d%s", govapi.PathDecisions, all.Next, query))
		all.Decisions = append(all.Decisions, page.Decisions...)
		all.Expired += page.Expired
		all.Next = page.Next
		pages++
	}
	return all, pages
}

func TestEachPastDecisionIsListedOrCountedOnce(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		s.end(s.allow(hop("b", "old", "a")), 1)
		s.ask("c", hop("b", "outsider", "a"))
		s.pass(2 * time.Hour)
		const many = 600
		var requests []*protocol.Request
		for n := range many {
			requests = append(requests, hop("b", numbered(n), "a"))
		}
		s.batch("b", requests[:many/3]...)
		s.batch("b", requests[many/3:2*many/3]...)
		s.batch("b", requests[2*many/3:]...)
		s.allow(hop("b", "erased", "a", forUser("u"), stating(`{"amount":1}`)))
		s.ask("a", hop("a", "budget", "b", reserving(301)))
		s.ask("a", hop("a", "no-rule", "d"))
		require.NoError(t, s.store.Prune(t.Context(), epoch.Add(time.Hour)))
		_, err := s.service.EraseUser(t.Context(), "local", "u", "")
		require.NoError(t, err)

		all, pages := s.past("")
		assert.Equal(t, 2, pages)
		assert.EqualValues(t, 1, all.Expired)
		require.Len(t, all.Decisions, many+3)
		erased, budget, noRule := all.Decisions[many], all.Decisions[many+1], all.Decisions[many+2]
		assert.True(t, erased.FactsErased && erased.Request.User.Erased)
		assert.Equal(t, s.now(), erased.Request.Now)
		assert.Nil(t, budget.Outcome)
		assert.Equal(t, policy.Denied, noRule.Outcome.Decision)

		recent, _ := s.past("&since=2027-03-01T10:00:00Z&originator=a")
		assert.Equal(t, decision.PastPage{Decisions: []decision.Past{budget, noRule}}, recent)
		early, _ := s.past("&until=2027-03-01T10:00:00Z")
		assert.Equal(t, decision.PastPage{Expired: 1}, early)
	})
}
