package protocol_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestMeteredUsageAddsUpByModel(t *testing.T) {
	first := protocol.Metered{}.Plus(protocol.ModelUsage{Model: "small", Input: 1, CachedInput: 2, Output: 4})
	sum := first.Plus(protocol.ModelUsage{Model: "large", CacheWrite: 8}).Plus(first[0])
	assert.Equal(t, protocol.Metered{
		{Model: "small", Input: 2, CachedInput: 4, Output: 8}, {Model: "large", CacheWrite: 8},
	}, sum)
	assert.Equal(t, &protocol.Tokens{Input: 14, Output: 8, Total: 22}, sum.Tokens())
	assert.EqualValues(t, 7, first.Total(), "Plus changed its receiver")
}

func TestModelsThatFindNoRoomShareOneEntry(t *testing.T) {
	var sum protocol.Metered
	for i := range 100 {
		sum = sum.Plus(protocol.ModelUsage{Model: fmt.Sprint("model-", i), Input: 1})
	}
	require.Len(t, sum, protocol.MaxMeteredModels)
	assert.Equal(t, protocol.ModelUsage{Input: 69}, sum[len(sum)-1])
}

func FuzzASumOfUsageIsAValidReport(f *testing.F) {
	f.Add("small", int64(1), int64(2))
	f.Add("line\nbreak", int64(math.MaxInt64), int64(math.MinInt64))
	f.Fuzz(func(t *testing.T, model string, input, output int64) {
		u := protocol.ModelUsage{Model: model, Input: input, CachedInput: output, CacheWrite: input, Output: output}
		once := protocol.Metered{}.Plus(u)
		twice := once.Plus(u)
		report := protocol.MeterReport{DelegationID: "1", AppID: "a", Models: protocol.List[protocol.ModelUsage](twice)}
		require.Nil(t, report.Validate())
		require.GreaterOrEqual(t, twice.Total(), once.Total())
		require.NotNil(t, twice.Tokens().Reported())
	})
}
