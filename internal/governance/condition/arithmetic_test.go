package condition

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"github.com/stretchr/testify/require"
)

func TestQuickArithmeticAgreesWithExactArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 2))
	number := func() ref.Val {
		digits := (1 + random.Int64N(int64(math.Pow10(1+random.IntN(17))))) * (1 - 2*random.Int64N(2))
		if decimals := random.IntN(7); decimals > 0 {
			return types.Double(float64(digits) / math.Pow10(decimals))
		}
		return types.Int(digits)
	}
	for range 5000 {
		a, b := number(), number()
		for _, results := range [][2]ref.Val{
			{add(a, b), calculate(a, b, (*big.Rat).Add)},
			{subtract(a, b), calculate(a, b, (*big.Rat).Sub)},
			{multiply(a, b), calculate(a, b, (*big.Rat).Mul)},
			{divide(a, b), calculate(a, b, (*big.Rat).Quo)},
		} {
			require.Equal(t, types.True, equal(results[0], results[1]), "%v and %v give %v", a, b, results)
		}
	}
}
