package protocol

import (
	"math"
	"strconv"
	"strings"
)

// Number is the value of a JSON number. A whole number that fits 64 bits is an Int however it is written, and any other
// number is a Float.
type Number struct {
	IsInt bool
	Int   int64
	Float float64
}

// ParseNumber reads a valid JSON number. It is exact if printing it again gives the same decimal value.
func ParseNumber(text string) (n Number, exact bool) {
	// Programs write nearly all numbers in one of these two ways, and a result may hold a million of them.
	if !strings.Contains(text, ".") {
		if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
			return Number{IsInt: true, Int: whole}, true
		}
	} else if float, _ := strconv.ParseFloat(text, 64); strconv.FormatFloat(float, 'f', -1, 64) == text {
		return Number{Float: float}, true
	}
	written, ok := parseDecimal(text)
	if !ok {
		return Number{}, false
	}
	const mostDigits = 19
	if written.exponent >= 0 && written.exponent < mostDigits {
		whole, err := strconv.ParseInt(written.digits+strings.Repeat("0", written.exponent), 10, 64)
		if err == nil {
			return Number{IsInt: true, Int: whole}, true
		}
	}
	float, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return Number{}, false
	}
	printed, _ := parseDecimal(strconv.FormatFloat(float, 'e', -1, 64))
	return Number{Float: float}, printed == written
}

// decimal is digits × 10^exponent. The digits may have a minus sign, and no zero at either end unless they are "0".
type decimal struct {
	digits   string
	exponent int
}

// parseDecimal fails only for an exponent that is far beyond the range of a double.
func parseDecimal(text string) (d decimal, ok bool) {
	unsigned, negative := strings.CutPrefix(strings.ToLower(text), "-")
	mantissa, exponent, hasExponent := strings.Cut(unsigned, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	if padded == "" {
		return decimal{digits: "0"}, true
	}
	d.digits = strings.TrimRight(padded, "0")
	d.exponent = len(padded) - len(d.digits) - len(fraction)
	if negative {
		d.digits = "-" + d.digits
	}
	if !hasExponent {
		return d, true
	}
	shift, err := strconv.ParseInt(exponent, 10, 24)
	d.exponent += int(shift)
	return d, err == nil
}

// append writes the number with as few digits as identify it. Only very small and very large ones get an exponent.
func (n Number) append(text []byte) []byte {
	if n.IsInt {
		return strconv.AppendInt(text, n.Int, 10)
	}
	format := byte('f')
	if size := math.Abs(n.Float); size < 1e-6 || size >= 1e21 {
		format = 'e'
	}
	return strconv.AppendFloat(text, n.Float, format, -1, 64)
}
