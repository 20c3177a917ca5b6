package scope

import (
	"bytes"
	"cmp"
	"math/big"
	"strconv"
)

// Checking multipleOf on a number such as 1e999999 would take a million steps.
const (
	maxNumberSize = 1000
	tooLongNumber = "is a number too long to check; keep its length and its exponent within 1000"
)

// decimal is the exact value of a JSON number, which is sign * digits * 10^exponent. The digits neither begin nor end
// with a zero, so equal numbers have equal fields. Comparing fractions from math/big would cost twenty times as much.
type decimal struct {
	sign     int
	digits   []byte
	exponent int
}

// parseDecimal reads a JSON number, and reports whether it is within maxNumberSize. It keeps the digits in buffer.
func parseDecimal(raw, buffer []byte) (decimal, bool) {
	d := decimal{sign: 1}
	inFraction := false
	for i, c := range raw {
		if c == 'e' || c == 'E' {
			written, err := strconv.Atoi(string(raw[i+1:]))
			if err != nil || written > maxNumberSize || written < -maxNumberSize {
				return decimal{}, false
			}
			d.exponent += written
			break
		}
		switch {
		case c == '-':
			d.sign = -1
		case c == '.':
			inFraction = true
		case c != '0' || len(buffer) > 0:
			buffer = append(buffer, c)
		}
		if inFraction && c != '.' {
			d.exponent--
		}
	}
	d.digits = bytes.TrimRight(buffer, "0")
	d.exponent += len(buffer) - len(d.digits)
	if len(d.digits) == 0 {
		d = decimal{}
	}
	return d, len(raw) <= maxNumberSize
}

// decimalOf converts a number that the library has read from a schema.
func decimalOf(number *big.Rat) decimal {
	places, _ := number.FloatPrec()
	d, _ := parseDecimal([]byte(number.FloatString(places)), nil)
	return d
}

// compare returns -1, 0 or 1 as d is less than, equal to or greater than other.
func (d decimal) compare(other decimal) int {
	if d.sign != other.sign {
		return cmp.Compare(d.sign, other.sign)
	}
	magnitude := cmp.Compare(len(d.digits)+d.exponent, len(other.digits)+other.exponent)
	return d.sign * cmp.Or(magnitude, bytes.Compare(d.digits, other.digits))
}

// isMultipleOf reports whether d divided by a factor is a whole number.
func (d decimal) isMultipleOf(factor decimal, work *budget) bool {
	zeros := d.exponent - factor.exponent
	// The library lets a factor of 0 through in a place that it does not validate, such as an ignored keyword.
	if d.sign == 0 || factor.sign == 0 || zeros < 0 {
		return d.sign == 0
	}
	if !work.spend(stepWork + (len(d.digits)+zeros)*(10+len(factor.digits))) {
		return false
	}
	dividend := append(make([]byte, 0, 32), d.digits...)
	for range zeros {
		dividend = append(dividend, '0')
	}
	const maxUint64Digits = 19
	if max(len(dividend), len(factor.digits)) <= maxUint64Digits {
		a, _ := strconv.ParseUint(string(dividend), 10, 64)
		b, _ := strconv.ParseUint(string(factor.digits), 10, 64)
		return a%b == 0
	}
	a, _ := new(big.Int).SetString(string(dividend), 10)
	b, _ := new(big.Int).SetString(string(factor.digits), 10)
	return work.spend(slowStepWork) && a.Rem(a, b).Sign() == 0
}

// number reads a number of the value that is being checked. One that is too long stops all work on the value.
func (s *scanner) number(raw []byte) decimal {
	s.spend(stepWork + 4*len(raw))
	d, ok := parseDecimal(raw, s.digits[:0])
	if !ok {
		s.abort(tooLongNumber)
	}
	return d
}
