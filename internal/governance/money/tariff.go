package money

import (
	"math/big"

	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// MaxCost is the most that one delegation can cost. Like protocol.MaxTokenCount, it keeps every sum far inside 64 bits.
const MaxCost = 1_000_000 * Dollar

// pricedTokens is the number of tokens that a price is for.
const pricedTokens = 1_000_000

// Price is what a million of a model's tokens cost, for each kind of token. The names in JSON are short, because every
// ALLOW stores its prices.
type Price struct {
	Input       Amount `json:"i,omitzero"`
	CachedInput Amount `json:"c,omitzero"`
	CacheWrite  Amount `json:"w,omitzero"`
	Output      Amount `json:"o,omitzero"`
}

func (p Price) highest() Amount { return max(p.Input, p.CachedInput, p.CacheWrite, p.Output) }

// cost rounds up once, to a whole millionth of a dollar.
func (p Price) cost(used protocol.ModelUsage) Amount {
	sum := product(int64(p.Input), used.Input)
	sum.Add(sum, product(int64(p.CachedInput), used.CachedInput))
	sum.Add(sum, product(int64(p.CacheWrite), used.CacheWrite))
	sum.Add(sum, product(int64(p.Output), used.Output))
	return Amount(divideUp(sum, pricedTokens, int64(MaxCost)))
}

func product(a, b int64) *big.Int { return new(big.Int).Mul(big.NewInt(a), big.NewInt(b)) }

// divideUp divides n and rounds up. The result is never above most.
func divideUp(n *big.Int, by, most int64) int64 {
	n.Add(n, big.NewInt(by-1)).Quo(n, big.NewInt(by))
	if !n.IsInt64() {
		return most
	}
	return min(n.Int64(), most)
}

// Prices has the price of each model, by the policy's name for it.
type Prices map[string]Price

// Tariff is the prices at which one ALLOW is charged. The ALLOW keeps it, so a later change of prices does not affect
// it. A nil *Tariff makes everything free.
type Tariff struct {
	// Models has the ALLOW's models. One that has no price, which may be "*", is in it at the price of zero.
	Models Prices `json:"m,omitempty"`
	// Highest is the price of a reservation, and of tokens whose model is not known.
	Highest Amount `json:"h,omitzero"`
}

// TariffFor returns the tariff of an ALLOW with these models, or nil if there are no prices. An ALLOW without models
// can still be charged tokens. They could be of any model, so the highest of all prices applies.
func (p Prices) TariffFor(models []string) *Tariff {
	if len(p) == 0 {
		return nil
	}
	t := &Tariff{Models: Prices{}}
	for _, model := range models {
		t.Models[model] = p[model]
		t.Highest = max(t.Highest, p[model].highest())
	}
	_, anyModel := t.Models[rules.Any]
	if anyModel || len(models) == 0 {
		for model, price := range p {
			t.Highest = max(t.Highest, price.highest())
			if anyModel {
				t.Models[model] = price
			}
		}
	}
	return t
}

// priceOf returns the price of a model, whose name is "" if it is not known.
func (t *Tariff) priceOf(model string) Price {
	if t == nil {
		return Price{}
	}
	price, listed := t.Models[model]
	_, anyModel := t.Models[rules.Any]
	if listed || anyModel && model != "" {
		return price
	}
	return Price{t.Highest, t.Highest, t.Highest, t.Highest}
}

// Part is the share that one model has in a charge. Model is "" for tokens whose model is not known.
type Part struct {
	Model  string
	Tokens int64
	Cost   Amount
}

// Split prices a charge of so many tokens, given what was metered. Tokens beyond the metered ones have no known model.
// If the charge is less than what was metered, as after a correction, each model's part shrinks in proportion.
func (t *Tariff) Split(tokens int64, metered protocol.Metered) (parts []Part) {
	var meteredLeft int64
	for _, used := range metered {
		meteredLeft += used.Total()
	}
	costLeft := MaxCost
	add := func(used protocol.ModelUsage, charged int64) {
		if charged == 0 {
			return
		}
		whole := t.priceOf(used.Model).cost(used)
		cost := Amount(divideUp(product(int64(whole), charged), used.Total(), int64(costLeft)))
		parts = append(parts, Part{used.Model, charged, cost})
		tokens -= charged
		costLeft -= cost
	}
	for _, used := range metered {
		if used.Total() > 0 {
			add(used, divideUp(product(tokens, used.Total()), meteredLeft, used.Total()))
			meteredLeft -= used.Total()
		}
	}
	add(protocol.ModelUsage{Output: tokens}, tokens)
	return parts
}

// Cost is the sum of what Split returns.
func (t *Tariff) Cost(tokens int64, metered protocol.Metered) (cost Amount) {
	if t == nil {
		return 0
	}
	for _, part := range t.Split(tokens, metered) {
		cost += part.Cost
	}
	return cost
}
