package condition

import (
	"math"
	"math/big"
	"strconv"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// Numbers are one type, because the sender chooses whether an amount is 550 or 550.5. So facts.amount / 100 is 5.5
// for an amount of 550. Each operation works on decimal values, so 19.99 * 100 is 1999. A result that neither an
// integer nor a double holds is rounded to the nearest double.

func notFinite() ref.Val { return failure("a number is too large, or is not a number") }

// decimalValue returns the value with which a number is printed, or nil if it is not a finite number.
func decimalValue(v ref.Val) *big.Rat {
	switch n := v.(type) {
	case types.Int:
		return new(big.Rat).SetInt64(int64(n))
	case types.Uint:
		return new(big.Rat).SetUint64(uint64(n))
	case types.Double:
		value, _ := new(big.Rat).SetString(strconv.FormatFloat(float64(n), 'e', -1, 64))
		return value
	}
	return nil
}

func calculate(a, b ref.Val, operation func(result, a, b *big.Rat) *big.Rat) ref.Val {
	if kindOf(a) != kindNumber || kindOf(b) != kindNumber {
		return failure("arithmetic is done on %s and %s", kindOf(a), kindOf(b))
	}
	x, y := decimalValue(a), decimalValue(b)
	if x == nil || y == nil {
		return notFinite()
	}
	result := operation(x, x, y)
	if result.IsInt() && result.Num().IsInt64() {
		return types.Int(result.Num().Int64())
	}
	rounded, _ := result.Float64()
	if math.IsInf(rounded, 0) {
		return notFinite()
	}
	return types.Double(rounded)
}

// Most numbers are small and have few decimals. As whole numbers of ten-thousandths they can be added and multiplied
// exactly in doubles, and one division then gives the result of calculate in a tenth of the time.
const (
	scale = 1e4
	// maxScaled keeps a scaled number within the 15 digits that a double always holds.
	maxScaled = 1e15
)

func scaled(v ref.Val) (float64, bool) {
	value, ok := smallFloat(v)
	whole := math.Round(value * scale)
	return whole, ok && math.Abs(whole) < maxScaled && whole/scale == value
}

func bothScaled(a, b ref.Val) (x, y float64, ok bool) {
	x, aFits := scaled(a)
	y, bFits := scaled(b)
	return x, y, aFits && bFits
}

func quotient(x, y float64) ref.Val {
	result := x / y
	if result == math.Trunc(result) {
		return types.Int(result)
	}
	return types.Double(result)
}

func add(a, b ref.Val) ref.Val {
	if x, y, ok := bothScaled(a, b); ok {
		return quotient(x+y, scale)
	}
	if adder, ok := a.(traits.Adder); ok && kindOf(a) != kindNumber {
		return adder.Add(b)
	}
	return calculate(a, b, (*big.Rat).Add)
}

func subtract(a, b ref.Val) ref.Val {
	if x, y, ok := bothScaled(a, b); ok {
		return quotient(x-y, scale)
	}
	if subtractor, ok := a.(traits.Subtractor); ok && kindOf(a) != kindNumber {
		return subtractor.Subtract(b)
	}
	return calculate(a, b, (*big.Rat).Sub)
}

func multiply(a, b ref.Val) ref.Val {
	if x, y, ok := bothScaled(a, b); ok && math.Abs(x*y) < maxScaled {
		return quotient(x*y, scale*scale)
	}
	return calculate(a, b, (*big.Rat).Mul)
}

func divide(a, b ref.Val) ref.Val {
	if divisor, ok := b.(traits.Zeroer); ok && kindOf(b) == kindNumber && divisor.IsZeroValue() {
		return failure("a number is divided by zero")
	}
	if x, y, ok := bothScaled(a, b); ok {
		return quotient(x, y)
	}
	return calculate(a, b, (*big.Rat).Quo)
}
