package decision_test

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

// In moneyPolicy, the default reservation costs $1, and each user has $3 in an hour.
const moneyPolicy = `
prices:
  small: {input: 1000, cached_input: 100, output: 2000}
  large: {input: 5000, output: 10000}
budgets:
  - {id: per-user, each: user, usd: 3, per: 1h, default_max_tokens: 100}
originators:
  - app_id: "*"
    models: [small, large]
    may_delegate:
      - {to: "*", capabilities: [work], context_types: [doc]}
      - {to: "*", capabilities: [other], context_types: [doc], approval: {by: [finance]}}
`

// moneyPolicyWith returns moneyPolicy with more budgets, and with each pair of texts replaced.
func moneyPolicyWith(budgets string, changes ...string) string {
	return strings.NewReplacer(append(changes, "originators:", budgets+"\noriginators:")...).Replace(moneyPolicy)
}

func withMoney(t *testing.T, budgets string, test func(t *testing.T, s *server)) {
	withPolicy(t, moneyPolicyWith(budgets), func(t *testing.T, s *server) {
		s.publishTeams(map[string]string{"a": "red", "b": "red", "c": "blue"})
		test(t, s)
	})
}

func (s *server) publishTeams(teams map[string]string) {
	var apps []protocol.DirectoryApp
	for app, team := range teams {
		listed := protocol.DirectoryApp{AppID: app}
		if team != "" {
			listed.Labels = map[string]string{"team": team}
		}
		apps = append(apps, listed)
	}
	s.publish(apps)
}

// job is a new root delegation of the originator.
func (s *server) job(originator string, changes ...change) *protocol.Request {
	return hop(originator, protocol.NewID(s.now()), "planner", changes...)
}

func (s *server) overBudget(r *protocol.Request) protocol.Decision {
	s.t.Helper()
	answer := s.ask(senderOf(r), r)
	require.Equal(s.t, protocol.ReasonBudget, answer.ReasonCode, answer.Reason)
	return answer
}

// allowances describes each allowance that has been used.
func (s *server) allowances(query string) (lines []string) {
	for _, b := range get[govapi.Usage](s, "/v1/usage?"+query).Budgets {
		for _, a := range b.Allowances {
			line := fmt.Sprint(b.Name(), " ", cmp.Or(a.Key, b.Shared(a)), " ", a.Used)
			if a.Verified {
				line += " verified"
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// spent describes the delegations, the tokens and the money of each group.
func (s *server) spent(query string) (lines []string) {
	for _, g := range s.usage(query).Groups {
		lines = append(lines, fmt.Sprint(g.Key, ": ", g.Delegations, " ", g.Tokens(), " ", g.USD))
	}
	return lines
}

func (s *server) correct(r *protocol.Request, tokens int64) {
	_, err := s.service.CorrectCharge(s.t.Context(), "local", r.DelegationID, decision.ChargeRequest{Tokens: &tokens})
	require.NoError(s.t, err)
}

func TestEveryBudgetThatAppliesMustHaveRoom(t *testing.T) {
	withMoney(t, `
  - {id: teams, each: label:team, usd: 5, per: 24h, default_max_tokens: 200}
  - {id: apps, each: originator, tokens: 100, per: 1h, default_max_tokens: 100, when: originator.id == "c"}`,
		func(t *testing.T, s *server) {
			root := s.allow(hop("a", "root", "c", forUser("u-1")))
			s.allow(hop("a", root.DelegationID.Child(protocol.Chain{"a", "c"}), "d"))
			s.allow(s.job("b", forUser("u-1")))
			denial := s.overBudget(s.job("c", forUser("u-1")))
			assert.Equal(
				t,
				"the delegation reserves $1.00 and budget per-user, for this user, has $0.00 of $3.00 left; "+
					"wait until 2027-03-01T10:00:00Z, or raise usd of budget per-user",
				denial.Reason,
			)
			assert.Equal(t, 45*60, denial.RetryAfterSeconds)

			s.allow(s.job("b", forUser("u-2"), reserving(200)))
			denial = s.overBudget(s.job("a", forUser("u-1")))
			assert.Contains(t, denial.Reason, "budget teams, for team red,", "the denial that lasts longest")
			assert.Zero(t, s.overBudget(s.job("d", reserving(301))).RetryAfterSeconds)

			s.allow(s.job("c", forUser("u-3"), models("small")))
			assert.Contains(t, s.overBudget(s.job("c", forUser("u-3"))).Reason, "budget apps, for c, has 0 of 100 left")
			s.allow(s.job("d"))
			s.allow(s.job("slow"))
			assert.Equal(t, []string{
				"per-user u-1 $3.00", "per-user work with no user $2.00", "per-user u-2 $2.00", "per-user u-3 $0.20",
				"teams red $5.00", "teams apps with no team $2.00", "teams blue $0.20", "apps c 100 tokens",
			}, s.allowances(""))
			assert.Subset(t, s.allowances("user_id=u-2"), []string{"per-user u-2 $2.00", "teams red $5.00"})
			assert.NotContains(t, s.allowances("user_id=u-2"), "per-user u-1 $3.00")
			s.answers(http.StatusOK, "GET /metrics", "", `imdp_budget_used_ratio{budget="teams"} 1`+"\n")

			s.pass(time.Hour)
			s.allow(s.job("c", forUser("u-1")))
		})
}

func TestReplicasCannotOverspendMoneyByRacing(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		replicas := []*server{s, s.replica()}
		var allowed atomic.Int64
		var racing sync.WaitGroup
		for i := range 40 {
			racing.Go(func() {
				r := s.job([]string{"a", "b", "c"}[i%3], forUser("new"))
				if replicas[i%2].ask(r.AppID, r).Decision == protocol.Allow {
					allowed.Add(1)
				}
			})
		}
		racing.Wait()
		assert.EqualValues(t, 3, allowed.Load())
	})
}

func TestWhoSharesAUsersAllowance(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		s.allow(s.job("a", forUser("u-1"), reserving(250)))
		s.checkUsers(false)
		verified := s.allow(s.job("a", tokenOf("u-1"), reserving(300)))
		s.overBudget(s.job("b", tokenOf("u-1")))
		s.allow(s.job("a", forUser("u-1")))
		s.allow(s.job("a", forUser("made-up")))
		assert.Contains(t, s.overBudget(s.job("a", forUser("another"), reserving(101))).Reason, "unverified users")
		s.allow(s.job("b", forUser("u-1")))
		assert.Equal(t, []string{
			"per-user u-1 $3.00 verified", "per-user u-1 $2.50",
			"per-user the unverified users of a $2.00", "per-user the unverified users of b $1.00",
		}, s.allowances(""))

		// Open work of an erased user still counts, and settles, under the old hash.
		_, err := s.service.EraseUser(t.Context(), "local", "u-1", "")
		require.NoError(t, err)
		s.overBudget(hop("a", verified.DelegationID.Child(protocol.Chain{"a", "planner"}), "d"))
		s.end(verified, 10)
		assert.Subset(t, s.allowances(""),
			[]string{"per-user an erased user $2.50", "per-user an erased user $0.10 verified"})
		_, usage := s.local(http.MethodGet, "/v1/usage?by=user", "")
		_, log := s.local(http.MethodGet, "/v1/audit", "")
		assert.NotContains(t, string(usage)+string(log), "u-1")
	})
}

func TestAChangeOfPolicyLeavesThePastAlone(t *testing.T) {
	const teams = `  - {id: teams, each: label:team, usd: 50, per: 1h, default_max_tokens: 100}`
	withMoney(t, "", func(t *testing.T, s *server) {
		before := s.run(s.job("a", forUser("u-1")))
		s.policy = loadPolicy(t, moneyPolicyWith(teams, "output: 10000", "output: 20000", "usd: 3,", "usd: 4,"))
		s = s.restart()
		after := s.run(s.job("a", forUser("u-1")))
		assert.Equal(t, []string{"per-user u-1 $3.00", "teams red $2.00"}, s.allowances(""))

		s.publishTeams(map[string]string{"a": "blue"})
		s.end(before, 50)
		s.end(after, 50)
		assert.Equal(t, []string{"per-user u-1 $1.50", "teams red $1.00"}, s.allowances(""))
		s.correct(before, 10)
		assert.Equal(t, []string{"per-user u-1 $1.10", "teams red $1.00"}, s.allowances(""))

		s.service.SetPolicy(loadPolicy(t, moneyPolicyWith("", "usd: 3,", "tokens: 3000,")))
		assert.Empty(t, s.allowances(""))
		s.service.SetPolicy(loadPolicy(t, testPolicy))
		s.correct(after, 5)
		assert.Equal(t, []string{"a: 2 15 $0.20"}, s.spent(""))
		s.wholeChain()
	})
}

func TestAnApprovalIsPricedAndCountedWhenItIsUsed(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		first := refund("1", "b", forUser("u-1"), capability("other"))
		second := refund("2", "b", forUser("u-1"), capability("other"))
		approvals := []string{s.await(first), s.await(second)}
		assert.Empty(t, s.allowances(""))
		s.pass(time.Hour)
		s.service.SetPolicy(loadPolicy(t, moneyPolicyWith("", "output: 10000", "output: 20000")))
		for _, id := range approvals {
			s.approve(lead, id)
		}
		s.allow(first)
		s.overBudget(second)
		s.end(first, 25)
		assert.Equal(t, []string{"per-user u-1 $0.50"}, s.allowances(""))
	})
}

func TestUsageInMoneyByEachDimension(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		both := s.run(s.job("a", forUser("u-1")))
		require.Empty(t, s.meter("planner", protocol.MeterReport{
			DelegationID: both.DelegationID, AppID: "a", Final: true,
			Models: []protocol.ModelUsage{{Model: "large", Output: 10}, {Model: "small", CachedInput: 20, Output: 10}},
		}))
		s.end(both, 45)
		s.pass(24 * time.Hour)
		s.end(s.run(s.job("c", forUser("u-2"), models("small"))), 7)
		s.allow(s.job("d"))
		for query, want := range map[string][]string{
			"by=model":                 {": 2 112 $1.064", "large: 0 10 $0.10", "small: 1 30 $0.022"},
			"by=model&user_id=u-1":     {": 0 5 $0.05", "large: 0 10 $0.10", "small: 1 30 $0.022"},
			"by=model&originator=c":    {": 1 7 $0.014"},
			"by=label:team":            {": 1 100 $1.00", "blue: 1 7 $0.014", "red: 1 45 $0.172"},
			"by=user":                  {": 1 100 $1.00", "u-1: 1 45 $0.172", "u-2: 1 7 $0.014"},
			"by=day":                   {"2027-03-01: 1 45 $0.172", "2027-03-02: 2 107 $1.014"},
			"by=hour&user_id=u-2":      {"2027-03-02T09:00:00Z: 1 7 $0.014"},
			"by=user&since=2028-01-01": nil,
		} {
			assert.Equal(t, want, s.spent(query), query)
		}
		s.answers(http.StatusOK, "GET /v1/usage", "", `"usd":1.186,"reserved_usd":1}`)
		s.answers(http.StatusBadRequest, "GET /v1/usage?by=label:", "", "label:NAME")
	})
}

func TestUsageStaysWithTheLabelOfItsTime(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		for _, app := range []string{"a", "c", "d"} {
			s.end(s.allow(s.job(app)), 1)
		}
		s.pass(time.Hour)
		s.publishTeams(map[string]string{"a": "blue", "b": "", "d": "new"})
		s.end(s.allow(s.job("a")), 10)
		s.end(s.allow(s.job("b")), 100)
		assert.Equal(t, []string{": 1 100 $1.00", "blue: 2 11 $0.11", "new: 1 1 $0.01", "red: 1 1 $0.01"},
			s.spent("by=label:team"))
	})
}

func TestAnAbsurdChargeDoesNotOverflow(t *testing.T) {
	withMoney(t, "", func(t *testing.T, s *server) {
		s.service.SetPolicy(loadPolicy(t, moneyPolicyWith("", "usd: 3,", "usd: 1000000000,")))
		assert.Contains(t, s.overBudget(s.job("a", reserving(protocol.MaxTokenCount))).Reason, "too much for one")
		for range 3 {
			s.end(s.run(s.job("a")), protocol.MaxTokenCount)
		}
		assert.Equal(t, []string{"per-user work with no user $3,000,000.00"}, s.allowances(""))
	})
}

func TestMoneyShutsOutTheFirstRelease(t *testing.T) {
	for _, addition := range []string{
		"prices: {small: {input: 1, output: 1}}",
		"budgets: [{id: b, each: user, tokens: 1, per: 1h, default_max_tokens: 1}]",
	} {
		s, db := startWithSecondConnection(t)
		s.allow(hop("a", "1", "b"))
		assert.False(t, firstReleaseIsShutOut(t, db))
		s.service.SetPolicy(loadPolicy(t, addition+testPolicy))
		assert.True(t, firstReleaseIsShutOut(t, db))
	}
}

func TestAnExhaustedBudgetIsAnnouncedOnce(t *testing.T) {
	s, db := startWithSecondConnection(t)
	s.service.SetPolicy(loadPolicy(t, moneyPolicy))
	s.store.Notifications().Subscribe(notify.Subscribers{protocol.EventBudgetExhausted: {"lane"}})
	count := func() (n int) {
		require.NoError(t, db.QueryRow(`SELECT count(*) FROM notifications`).Scan(&n))
		return n
	}
	s.allow(s.job("a", forUser("private"), reserving(250)))
	s.overBudget(s.job("a", forUser("private"), dryRun))
	s.overBudget(s.job("a", forUser("private"), early))
	assert.Zero(t, count())

	s.overBudget(hop("a", "first", "b", forUser("private")))
	s.overBudget(s.job("b", forUser("private")))
	const text = "Budget `per-user`, for this user, has no room for `first`: " +
		"$2.50 of $3.00 used until 2027-03-01 10:00 UTC: "
	var body []byte
	require.NoError(t, db.QueryRow(`SELECT payload FROM notifications`).Scan(&body))
	assert.JSONEq(t, `{"type": "budget.exhausted", "timestamp": "2027-03-01T09:15:00Z",
		"text": "`+text+`",
		"data": {"budget_id": "per-user", "each": "user", "originator": "a", "delegation_id": "first",
			"limit": {"usd": 3}, "used": {"usd": 2.5}, "ends_at": "2027-03-01T10:00:00Z", "url": ""}}`, string(body))
	assert.Equal(t, 1, count())

	s.service.SetPolicy(loadPolicy(t, moneyPolicyWith("", "usd: 3,", "usd: 3.25,")))
	s.overBudget(s.job("a", forUser("private")))
	assert.Equal(t, 2, count(), "a new limit")

	s.pass(time.Hour)
	var crowd []*protocol.Request
	for i := range 150 {
		crowd = append(crowd, s.job("a", forUser(fmt.Sprint("u-", i)), reserving(400)))
	}
	assert.False(t, slices.ContainsFunc(s.batch("a", crowd...), func(r protocol.Ruling) bool { return r.Error != nil }))
	assert.Equal(t, 102, count(), "a new window, and its limit on notifications")
}
