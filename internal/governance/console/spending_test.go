package console_test

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
)

// Under pricedPolicy, a token costs at most a hundredth of a cent, and a reservation $1.
const pricedPolicy = `
prices: {small: {input: 10, output: 20}, large: {input: 50, output: 100}}
budgets:
  - {id: per-user, each: user, usd: 5, per: 24h, default_max_tokens: 10000}
  - {id: teams, each: label:team, usd: 100, per: 7d, default_max_tokens: 10000}
  - {id: night-work, each: originator, tokens: 5000000, per: 1h, default_max_tokens: 10000, when: depth > 1}
originators:
  - app_id: "*"
    models: [small, large]
    may_delegate: [{to: "*", capabilities: [work], context_types: [doc]}]
`

func (s *site) publishTeams() {
	require.NoError(s.t, s.store.Update(s.now, func(b *ledger.Batch) {
		b.PutDirectory(1, []protocol.DirectoryApp{
			{AppID: "planner", Labels: map[string]string{"team": "research"}},
			{AppID: "helpdesk", Labels: map[string]string{"team": "support"}},
		})
		b.Append(audit.Entry{Event: audit.EventDirectory, Signer: protocol.GovernanceID})
	}))
}

// spend runs a delegation that is metered so many tokens of output.
func (s *site) spend(originator, delegate, user, model string, tokens int64) {
	r := s.ask(request(originator, protocol.NewID(s.now()), delegate, "work", user))
	_, err := s.service.Meter(s.t.Context(), delegate, []*protocol.MeterReport{{
		DelegationID: r.DelegationID, AppID: originator, Final: true,
		Models: []protocol.ModelUsage{{Model: model, Output: tokens}},
	}})
	require.NoError(s.t, err)
	s.end(r, protocol.StatusSuccess, "", 0)
}

// spendForADay makes a day of history, which ends 24 hours from now.
func (s *site) spendForADay() {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(names ...string) string { return names[min(random.IntN(len(names)), random.IntN(len(names)))] }
	s.publishTeams()
	for hour := range 24 {
		s.advance(time.Hour)
		for range 2 + max(8-max(hour-15, 15-hour), 0) {
			s.spend(pick("planner", "helpdesk", "billing"), pick("researcher", "archive", "translator"),
				fmt.Sprint("u-", 1040+random.IntN(12)), pick("small", "large"), 1000+random.Int64N(9000))
		}
	}
}

func TestSpendingInMoney(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := newSite(t, newStore(), pricedPolicy, epoch)
		assert.Contains(t, s.text("budgets?unit=usd"), "No cost in this period")
		s.publishTeams()
		s.spend("planner", "b", "u-1", "large", 50_000)
		s.advance(time.Hour)
		s.spend("helpdesk", "b", "=1+1"+markup, "small", 10_000)
		s.ask(request("other", "open", "c", "work", ""))

		bars := func(query string) []string { return find(`<g><title>(.*?)</title>`, s.page("budgets?"+query)) }
		for query, want := range map[string][2]string{
			"":                          {"$5.00 planner", "$1.00 other, $0.20 helpdesk"},
			"by=model":                  {"$5.00 large", "$0.20 small, $1.00 not metered"},
			"by=label:team&unit=tokens": {"50,000 research", "10,000 support, 10,000 none"},
			"by=user":                   {"$5.00 u-1", "$0.20 =1+1" + markup + ", $1.00 no user, or erased"},
			"by=settlement":             {"$5.00 charged", "$0.20 charged, $1.00 reserved"},
			"by=settlement&unit=tokens": {"50,000 metered", "10,000 metered, 10,000 reserved"},
		} {
			assert.Equal(t, []string{"2027-03-01 09:00: " + want[0], "2027-03-01 10:00: " + want[1]}, bars(query),
				query)
			assert.NotContains(t, s.page("budgets?"+query), "<img src=x")
		}
		for _, want := range []string{
			"By delegate CSV b $5.20 c $1.00", "By label:team CSV research $5.00 none $1.00 support $0.20",
			"per-user $5.00 per 24 h for each user", "u-1 $5.00 of $5.00 Used up.", "work with no user $1.00 of $5.00",
			"apps with no team $1.00 of $100.00", "Nothing has been used in this window",
		} {
			assert.Contains(t, s.text("budgets"), want)
		}

		export := s.get("/console/usage.csv?by=user&period=7d")
		assert.Equal(t, `attachment; filename="usage-by-user-from-2027-02-22.csv"`,
			export.Header.Get("Content-Disposition"))
		rows, err := csv.NewReader(strings.NewReader(export.body)).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 4)
		assert.Equal(t, []string{"'=1+1" + markup, "0.2"}, rows[2][:2])
		for _, address := range []string{"usage.csv?by=%22", "budgets?by=label:absent", "budgets?unit=eur"} {
			assert.Equal(t, http.StatusBadRequest, s.get("/console/"+address).StatusCode, address)
		}

		for i := range 10 {
			s.spend("planner", "b", fmt.Sprint("many-", i), "large", 100)
		}
		assert.Contains(t, s.text("budgets?by=user"), "$1.07 all others")
		s.tamper(`UPDATE usage SET delegations = delegations * 10000`)
		assert.Contains(t, s.text("budgets"), "it may take some seconds to sum them by user")
		assert.NotContains(t, s.page("budgets?by=user"), "live.js")
	})
}

// BenchmarkSpending sums a million delegations of 30 days, no two of which have the same user and hour.
func BenchmarkSpending(b *testing.B) {
	s := newSite(b, filepath.Join(b.TempDir(), "store.db"), pricedPolicy, epoch)
	s.publishTeams()
	s.spend("planner", "b", "", "small", 1)
	const counts = `first_seq, last_seq, delegations, allowed, denied, success, partial, failed, timeout, rejected,
		expired, reserved, reported, assumed, usd`
	s.tamper(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1400)
		INSERT INTO users SELECT CAST('hash-' || i AS BLOB), 'user-' || i, '' FROM n`)
	s.tamper(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 719)
		INSERT INTO usage (user_hash, hour, originator, delegate, capability_id, sender, ` + counts + `)
		SELECT u.user_hash, (SELECT max(hour) FROM usage) - i * 3600000, 'app-' || (u.rowid % 25), 'b', 'work', '',
			1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, u.rowid, 0, u.rowid FROM users u, n ORDER BY 1, 2`)
	s.tamper(`INSERT INTO usage (user_hash, hour, originator, delegate, capability_id, sender, ` + counts + `)
		SELECT x'', hour, originator, 'b', 'work', '', 1, 1, count(*), count(*), 0, count(*), 0, 0, 0, 0, 0, 0,
			sum(reported), 0, sum(usd) FROM usage WHERE user_hash <> x'' GROUP BY hour, originator`)
	for _, address := range []string{
		"budgets", "budgets?by=user", "budgets?period=30d", "budgets?period=30d&by=label:team",
		"budgets?period=30d&by=user", "usage.csv?period=30d&by=user",
	} {
		b.Run(address, func(b *testing.B) { measure(b, s, address) })
	}
}
