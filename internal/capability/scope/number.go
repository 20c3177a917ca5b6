package scope

import (
	"bytes"
	"math"
	"math/big"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The library reads numbers as exact fractions, so 1e999999 would cost it a million digits.
const (
	maxNumberSize = 1000
	tooLongNumber = "is a number too long to check; keep its length and its exponent within 1000"
)

// numberSize returns roughly how many digits a number has when it is written out, and whether that is few enough.
func numberSize(raw []byte) (int, bool) {
	if len(raw) > maxNumberSize {
		return 0, false
	}
	mark := bytes.IndexAny(raw, "eE")
	if mark < 0 {
		return len(raw), true
	}
	exponent, err := strconv.Atoi(string(raw[mark+1:]))
	if err != nil || exponent > maxNumberSize || exponent < -maxNumberSize {
		return 0, false
	}
	return len(raw) + max(exponent, -exponent), true
}

// numberWork is the cost of reading a number of the given size as an exact fraction.
func numberWork(size int) int { return libraryWork + 30*size }

// isPlainInteger reports whether a number is written as digits alone, with or without a sign, and is not -0.
func isPlainInteger(raw []byte) bool { return !bytes.ContainsAny(raw, ".eE") && string(raw) != "-0" }

// numberRules decides the common cases of the keywords for numbers without exact fractions, which cost twenty times as
// much. It can only say that a number is valid. For any other number, the library decides.
type numberRules struct {
	integer bool
	// A number whose float64 lies strictly between above and below is within the bounds.
	above, below float64
	// An integer from least to most is within the bounds too.
	least, most int64
	multipleOf  *big.Rat
}

func newNumberRules(s *jsonschema.Schema, integer bool) numberRules {
	r := numberRules{integer: integer, multipleOf: s.MultipleOf}
	r.above = max(rounded(s.Minimum, math.Inf(-1)), rounded(s.ExclusiveMinimum, math.Inf(-1)))
	r.below = min(rounded(s.Maximum, math.Inf(1)), rounded(s.ExclusiveMaximum, math.Inf(1)))
	var leastFits, mostFits bool
	r.least, leastFits = integerBound(s.Minimum, math.MinInt64)
	r.most, mostFits = integerBound(s.Maximum, math.MaxInt64)
	if !leastFits || !mostFits || s.ExclusiveMinimum != nil || s.ExclusiveMaximum != nil {
		// No integer lies in this range.
		r.least = 1
		r.most = 0
	}
	return r
}

func rounded(bound *big.Rat, absent float64) float64 {
	if bound == nil {
		return absent
	}
	nearest, _ := bound.Float64()
	return nearest
}

func integerBound(bound *big.Rat, absent int64) (value int64, fits bool) {
	if bound == nil {
		return absent, true
	}
	return bound.Num().Int64(), bound.IsInt() && bound.Num().IsInt64()
}

func (r *numberRules) clearlyValid(raw []byte) bool {
	if len(raw) > 32 || r.multipleOf != nil && !isSmallMultiple(raw, r.multipleOf) {
		return false
	}
	// Python writes a whole float as 1.0.
	if digits := bytes.TrimSuffix(raw, []byte(".0")); !bytes.ContainsAny(digits, ".eE") {
		whole, err := strconv.ParseInt(string(digits), 10, 64)
		if err == nil && r.least <= whole && whole <= r.most {
			return true
		}
	} else if r.integer {
		return false
	}
	// Rounding keeps the order of numbers, so a strict inequality of rounded numbers also holds for the exact ones.
	nearest, err := strconv.ParseFloat(string(raw), 64)
	return err == nil && r.above < nearest && nearest < r.below
}

// isSmallMultiple reports whether a short decimal is a multiple of a simple fraction, as a price is of 0.01.
// The limits keep both products within an int64.
func isSmallMultiple(raw []byte, factor *big.Rat) bool {
	if len(raw) > 12 || factor.Num().BitLen() > 20 || factor.Denom().BitLen() > 20 || bytes.ContainsAny(raw, "eE") {
		return false
	}
	whole, fraction, _ := bytes.Cut(raw, []byte("."))
	digits, err := strconv.ParseInt(string(whole)+string(fraction), 10, 64)
	scale := int64(math.Pow10(len(fraction)))
	return err == nil && digits*factor.Denom().Int64()%(factor.Num().Int64()*scale) == 0
}
