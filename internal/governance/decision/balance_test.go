package decision_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/protocol"
)

// everyBudget is moneyPolicy with a budget of each form, and with the given price for the input of the small model.
// All windows are an hour long.
func everyBudget(price int) string {
	return moneyPolicyWith(`
  - {id: apps, each: originator, usd: 6, per: 1h, default_max_tokens: 100}
  - {id: teams, each: label:team, tokens: 700, per: 1h, default_max_tokens: 100}`,
		"input: 1000,", fmt.Sprint("input: ", price, ".123457,"),
		"    models:", "    budget: {tokens: 600, per: 1h, default_max_tokens: 100}\n    models:")
}

// chargedJob is what a test has told governance about one ALLOW. Recorded is what its agent reports, if it ever does.
type chargedJob struct {
	request           *protocol.Request
	hour              time.Time
	recorded, metered int64
	corrected         *int64
}

func TestWindowsUsageAndTheLogAgreeAfterAnyEvents(t *testing.T) {
	check(t, everyBudget(1000), func(t *rapid.T, replicas []*server, run int) {
		ctx, w, originator := t.Context(), replicas[0].world, fmt.Sprint("app", run)
		w.pass(2 * time.Hour)
		var jobs []*chargedJob
		service := func(t *rapid.T) *decision.Service { return rapid.SampledFrom(replicas).Draw(t, "replica").service }
		user := func(t *rapid.T) string { return rapid.SampledFrom([]string{"", "u-1", "u-2"}).Draw(t, "user") }
		request := func(t *rapid.T) {
			r := hop(originator, protocol.NewID(w.now()), "planner", wantingGrant,
				forUser(user(t)), reserving(rapid.Int64Range(0, 90).Draw(t, "reserved")))
			if decide(t, rapid.SampledFrom(replicas).Draw(t, "replica"), originator, r) {
				recorded := rapid.Int64Range(0, 120).Draw(t, "recorded")
				jobs = append(jobs, &chargedJob{request: r, hour: w.now().Truncate(time.Hour), recorded: recorded})
			}
		}
		request(t)
		job := func(t *rapid.T) *chargedJob { return rapid.SampledFrom(jobs).Draw(t, "job") }
		record := func(t *rapid.T, j *chargedJob, tokens int64) {
			_, err := service(t).Record(ctx, originator, []*protocol.Record{new(ended(j.request, tokens))})
			require.NoError(t, err)
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": request,
			"verify": func(t *rapid.T) {
				verify := asVerify(job(t).request)
				verify.Granted = rapid.Bool().Draw(t, "late")
				_, err := service(t).Decide(ctx, "planner", []*protocol.Request{verify})
				require.NoError(t, err)
			},
			"meter": func(t *rapid.T) {
				j := job(t)
				report := metered(j.request, rapid.Int64Range(1, 120).Draw(t, "small"), rapid.Bool().Draw(t, "final"))
				large := protocol.ModelUsage{Model: "large", Input: rapid.Int64Range(0, 9).Draw(t, "large")}
				report.Models = append(report.Models, large)
				refusals, err := service(t).Meter(ctx, "planner", []*protocol.MeterReport{&report})
				require.NoError(t, err)
				if refusals[0] == nil {
					j.metered = max(j.metered, protocol.Metered(report.Models).Total())
				}
			},
			"record":                func(t *rapid.T) { j := job(t); record(t, j, j.recorded) },
			"record without tokens": func(t *rapid.T) { record(t, job(t), unreported) },
			"stop": func(t *rapid.T) {
				_, err := service(t).Cancel(ctx, "local", job(t).request.DelegationID, decision.CancelRequest{})
				require.NoError(t, err)
			},
			"correct": func(t *rapid.T) {
				j, charge := job(t), decision.ChargeRequest{Tokens: new(rapid.Int64Range(0, 50).Draw(t, "tokens"))}
				if _, err := service(t).CorrectCharge(ctx, "local", j.request.DelegationID, charge); err == nil {
					j.corrected = charge.Tokens
				}
			},
			"erase": func(t *rapid.T) {
				_, err := service(t).EraseUser(ctx, "local", "u-1", "")
				require.NoError(t, err)
			},
			"reload": func(t *rapid.T) {
				service(t).SetPolicy(loadPolicy(w.t, everyBudget(rapid.IntRange(1, 20_000).Draw(t, "price"))))
			},
			"wait": func(t *rapid.T) {
				waits := []time.Duration{3 * time.Second, 4 * time.Minute, 25 * time.Minute}
				w.pass(rapid.SampledFrom(waits).Draw(t, "time"))
				service(t).Sweep(ctx)
			},
		})

		// Once its record has come, a charge does not depend on the order of the events.
		w.pass(protocol.GrantLife)
		tokens, cost := map[time.Time]int64{}, map[time.Time]money.Amount{}
		s := replicas[0]
		for _, j := range jobs {
			want := max(j.recorded, j.metered)
			settled := rapid.Bool().Draw(t, "settled")
			if settled {
				record(t, j, j.recorded)
			}
			entries := s.audit("limit=1000&delegation_id=" + string(j.request.DelegationID)).Entries
			last := entries[len(entries)-1]
			switch {
			case j.corrected != nil:
				require.Equal(t, *j.corrected, last.Tokens)
			case settled:
				require.Equal(t, want, last.Tokens)
			case last.Settlement == audit.Reserved || last.Settlement == audit.Assumed:
				require.Equal(t, max(*j.request.MaxTokens, j.metered), last.Tokens)
			default:
				require.GreaterOrEqual(t, last.Tokens, j.metered)
			}
			tokens[j.hour] += last.Tokens
			cost[j.hour] += last.USD
		}
		for hour := range tokens {
			s.requireBalanced(t, originator, hour, tokens[hour], cost[hour])
		}
	})
}

// requireBalanced checks that every window of an hour, and its usage by each dimension, add up to the given charge.
func (s *server) requireBalanced(t *rapid.T, originator string, hour time.Time, tokens int64, cost money.Amount) {
	limits := []ledger.Limit{ledger.Budget}
	for _, b := range s.service.Policy().Budgets() {
		limits = append(limits, ledger.NamedBudget(b.ID, string(b.Each), b.Unit))
	}
	for _, limit := range limits {
		query := ledger.BalanceQuery{Window: ledger.WindowAt("", limit, time.Hour, hour), Most: 100}
		balances, err := s.store.Balances(t.Context(), query)
		require.NoError(t, err)
		var used int64
		for _, balance := range balances {
			used += balance.Used
		}
		require.Equal(t, limit.Unit().Pick(tokens, cost), used, limit)
	}
	filter := ledger.Filter{Originator: originator, Since: hour, Until: hour.Add(time.Hour)}
	for _, by := range []ledger.Dimension{ledger.ByOriginator, ledger.ByUser, ledger.ByModel} {
		usage, err := s.store.Usage(t.Context(), by, filter, "")
		require.NoError(t, err)
		require.Equal(t, tokens, usage.Total.Tokens(), by)
		require.Equal(t, cost, usage.Total.USD, by)
		for _, group := range usage.Groups {
			require.False(t, strings.Contains(string(protocol.Marshal(group.Counts)), "-"), "%s: %+v", by, group)
		}
	}
}
