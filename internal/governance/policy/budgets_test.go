package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/condition"
	"imdp/internal/governance/money"
	"imdp/internal/protocol"
)

func TestMistakesInPricesAndBudgetsAreNamed(t *testing.T) {
	const rest = ", per: 1h, default_max_tokens: 1}]"
	for text, want := range map[string]string{
		"prices: {m: {input: 1}}":                                          "prices.m.output: is missing",
		"prices: {m: }":                                                    "prices.m.input: is missing",
		"prices: {m: 2}":                                                   "must be a mapping",
		"prices: {m: {input: -1, output: 1}}":                              "plain digits",
		"prices: {m: {input: 2.5e-7, output: 1}}":                          "plain digits",
		"prices: {m: {input: '0,25', output: 1}}":                          "no sign, comma or $",
		"prices: {m: {input: 0.0000001, output: 1}}":                       "at most 6 decimals",
		"prices: {m: {input: 1000001, output: 1}}":                         "at most 1000000",
		"prices: {m: {input: 1, output: 1, cached_input: }}":               "cached_input: must be US dollars",
		"prices: {m: {input: 1, output: 1, cached: 1}}":                    "is not a known key",
		"prices: {gpt-*: {input: 1, output: 1}}":                           "is not the name of one model",
		"budgets: [{each: user, usd: 1" + rest:                             "id: is missing",
		"budgets: [{id: b, usd: 1" + rest:                                  "each: is missing",
		"budgets: [{id: b, each: team, usd: 1" + rest:                      "must be user, originator or label:NAME",
		"budgets: [{id: b, each: 'label:', usd: 1" + rest:                  "must be user, originator or label:NAME",
		"budgets: [{id: b, each: {label: team}, usd: 1" + rest:             "no space after the colon",
		"budgets: [{id: b, each: user" + rest:                              "needs either `usd` or `tokens`",
		"budgets: [{id: b, each: user, usd: 1, tokens: 1" + rest:           "needs either `usd` or `tokens`",
		"budgets: [{id: b, each: user, usd: " + rest:                       "usd: must be US dollars",
		"budgets: [{id: b, each: user, usd: 1,000" + rest:                  "is not a known key",
		"budgets: [{id: b, each: user, usd: 1, when: usr" + rest:           "does not compile",
		"budgets: [{id: b, each: user, usd: 1, per: 1h}]":                  "default_max_tokens: is missing",
		"budgets: [{id: b}, {id: b}]":                                      "already on line",
		"originators: [{app_id: a, budget: {usd: 1, per: 1h, tokens: 1}}]": "usd: is not a known key",
	} {
		_, err := load(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestWhichBudgetsApply(t *testing.T) {
	p, err := load(t, `
prices: {small: {input: 0.25, output: 2.00}, free: {input: 0, output: 0}}
budgets:
  - {id: large-orders, each: user, usd: 1_000.5, per: 1h, default_max_tokens: 30, when: facts.amount > 10}
  - {id: teams, each: label:team, tokens: 900, per: 1h, default_max_tokens: 20}
originators:
  - app_id: a
    models: ["*"]
    budget: {tokens: 500, per: 1h, default_max_tokens: 40}
    may_delegate: [{to: b, capabilities: [x]}]`)
	require.NoError(t, err)
	assert.Equal(t, money.Price{Input: 250_000, CachedInput: 250_000, CacheWrite: 250_000, Output: 2_000_000},
		p.Prices()["small"])
	assert.EqualValues(t, 1_000_500_000, p.Budgets()[0].Limit)
	judge := func(facts protocol.Facts, models ...string) Verdict {
		return p.Judge(&Request{Models: models, Input: condition.Input{
			Facts: facts, Originator: condition.App{ID: "a"}, Delegate: condition.App{ID: "b"},
			Capability: condition.Capability{ID: "x"}, Depth: 1,
		}})
	}

	inMoney := judge(`{"amount":11}`)
	assert.Len(t, inMoney.Budgets, 3)
	assert.EqualValues(t, 20, *DefaultMaxTokens(inMoney.Budgets))
	assert.Equal(t, []string{"free", "small"}, inMoney.Models)
	assert.True(t, inMoney.ReadFacts)

	inTokens := judge(`{"amount":10}`, "own")
	assert.Len(t, inTokens.Budgets, 2)
	assert.Equal(t, []string{"own"}, inTokens.Models)

	unpriced := judge(`{"amount":11}`, "small", "own")
	assert.Equal(t, protocol.ReasonModel, unpriced.ReasonCode)
	assert.Contains(t, unpriced.Reason, "budget large-orders counts money, and there is no price for own;")

	for _, facts := range []protocol.Facts{"", `{"amount":"11"}`} {
		unknown := judge(facts)
		assert.Equal(t, "deny (CONDITION, rule large-orders)", unknown.Outcome().String())
	}
}
