package money

import (
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(500) }

func TestAmountsAreReadAndWrittenExactly(t *testing.T) {
	for text, want := range map[string][3]string{
		"0": {"0", "$0.00", "$0.00"}, "20": {"20", "$20.00", "$20.00"}, ".5": {"0.5", "$0.50", "$0.50"},
		"0.29": {"0.29", "$0.29", "$0.29"}, "0.000001000": {"0.000001", "$0.000001", "$0.000001"},
		"1234567.995": {"1234567.995", "$1,234,567.995", "$1,234,568.00"},
	} {
		amount, err := Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, [3]string{amount.Decimal(), amount.String(), amount.Rounded()})
	}
	for _, text := range []string{
		"", ".", "-1", "+1", "$5", "0,25", "1,000", "1e3", "010", "1.2.3", " 1", "NaN", "0.0000001", "9223372036855",
	} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
	var small Amount
	require.Nil(t, protocol.Unmarshal([]byte("2.5e-05"), &small))
	assert.Equal(t, "0.000025", string(protocol.Marshal(small)))
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"0.25", "1.", "007", "9223372036854.775807", "1.2.3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		amount, err := Parse(text)
		if err != nil {
			return
		}
		exact, ok := new(big.Rat).SetString(text)
		require.True(t, ok)
		require.Zero(t, exact.Cmp(big.NewRat(int64(amount), int64(Dollar))))
		again, err := Parse(amount.Decimal())
		require.NoError(t, err)
		require.Equal(t, amount, again)
	})
}

func TestWhatAChargeCosts(t *testing.T) {
	prices := Prices{
		"small": {Input: 250_000, CachedInput: 30_000, CacheWrite: 310_000, Output: 2 * Dollar},
		"large": {Input: 3 * Dollar, CachedInput: 3 * Dollar, CacheWrite: 20 * Dollar, Output: 15 * Dollar},
	}
	small := protocol.Metered{{Model: "small", Input: 1000, CachedInput: 2000, CacheWrite: 3000, Output: 4000}}
	for name, c := range map[string]struct {
		models  []string
		tokens  int64
		metered protocol.Metered
		want    Amount
	}{
		"a reservation":              {[]string{"small"}, 1000, nil, 2000},
		"the highest of any kind":    {[]string{"small", "large"}, 1000, nil, 20_000},
		"an ALLOW without models":    {nil, 1000, nil, 20_000},
		"each kind at its price":     {[]string{"small", "large"}, 10_000, small, 250 + 60 + 930 + 8000},
		"more than was metered":      {[]string{"small", "large"}, 10_001, small, 9240 + 20},
		"a correction to half":       {[]string{"small"}, 5000, small, 4620},
		"rounded up":                 {[]string{"small"}, 1, protocol.Metered{{Model: "small", CachedInput: 1}}, 1},
		"a model with no price":      {[]string{"small", "own"}, 9, protocol.Metered{{Model: "own", Input: 9}}, 0},
		"one with no price, under *": {[]string{"*"}, 9, protocol.Metered{{Model: "own", Input: 9}}, 0},
		"an unknown one, under *":    {[]string{"*"}, 9, protocol.Metered{{Input: 9}}, 180},
		"a model outside the ALLOW":  {[]string{"small"}, 9, protocol.Metered{{Model: "own", Input: 9}}, 18},
		"the most tokens":            {[]string{"large"}, protocol.MaxTokenCount, nil, MaxCost},
	} {
		assert.Equal(t, c.want, prices.TariffFor(c.models).Cost(c.tokens, c.metered), name)
	}
	assert.Zero(t, Prices{}.TariffFor([]string{"small"}).Cost(1000, small))
}

func TestPartsAddUpAndNeverOverflow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := func() int64 { return rapid.Int64Range(0, protocol.MaxTokenCount).Draw(t, "count") }
		prices := Prices{}
		var metered protocol.Metered
		for _, model := range []string{"a", "b", ""}[:rapid.IntRange(1, 3).Draw(t, "models")] {
			prices[model] = Price{Amount(count()), Amount(count()), Amount(count()), Amount(count())}
			metered = append(metered,
				protocol.ModelUsage{Model: model, Input: count(), CachedInput: count(), Output: count()})
		}
		tariff, tokens := prices.TariffFor([]string{"a", "b"}), count()
		var sum Part
		for _, part := range tariff.Split(tokens, metered) {
			require.Positive(t, part.Tokens)
			require.GreaterOrEqual(t, part.Cost, Amount(0))
			sum.Tokens += part.Tokens
			sum.Cost += part.Cost
		}
		require.Equal(t, tokens, sum.Tokens)
		require.LessOrEqual(t, sum.Cost, MaxCost)
	})
}
