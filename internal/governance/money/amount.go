// Package money has amounts in US dollars, the prices of models, and what tokens cost at those prices. It computes
// with whole numbers only, and does no I/O.
package money

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Amount counts millionths of a US dollar. In JSON it is an exact decimal number of dollars.
type Amount int64

// Dollar is one US dollar.
const Dollar Amount = 1_000_000

const decimals = 6

var (
	errNotDecimal = errors.New("must be US dollars in plain digits, such as 20 or 0.25, with no sign, comma or $")
	errTooFine    = errors.New("must have at most 6 decimals")
	errTooLarge   = errors.New("is too large")
)

// Parse reads a decimal number of dollars. It refuses what it could only round.
func Parse(text string) (Amount, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	digits := whole + fraction
	// YAML versions disagree on whether a leading zero means octal.
	if digits == "" || strings.Trim(digits, "0123456789") != "" || len(whole) > 1 && whole[0] == '0' {
		return 0, errNotDecimal
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > decimals {
		return 0, errTooFine
	}
	n, err := strconv.ParseInt(whole+fraction+strings.Repeat("0", decimals-len(fraction)), 10, 64)
	if err != nil {
		return 0, errTooLarge
	}
	return Amount(n), nil
}

// Decimal writes an amount that is not negative as Parse reads it, such as 1200.5.
func (a Amount) Decimal() string {
	return strings.TrimSuffix(fmt.Sprintf("%d.%s", a/Dollar, a.fraction()), ".")
}

// String writes the exact amount for people, such as $1,200.50 or $0.000125.
func (a Amount) String() string {
	fraction := a.fraction()
	return "$" + humanize.Comma(int64(a/Dollar)) + "." + fraction + strings.Repeat("0", max(2-len(fraction), 0))
}

// Rounded is String to the nearest cent, except that an amount below ten cents stays exact.
func (a Amount) Rounded() string {
	const cent = Dollar / 100
	if a < 10*cent {
		return a.String()
	}
	return ((a + cent/2) / cent * cent).String()
}

// fraction returns the digits after the point, without the zeros at their end.
func (a Amount) fraction() string { return strings.TrimRight(fmt.Sprintf("%06d", a%Dollar), "0") }

// MarshalJSON writes a number of dollars.
func (a Amount) MarshalJSON() ([]byte, error) { return []byte(a.Decimal()), nil }

// UnmarshalJSON reads a number of dollars. It takes an exponent too, because tools such as jq write small numbers so.
func (a *Amount) UnmarshalJSON(number []byte) (err error) {
	text := string(number)
	if dollars, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, "eE") {
		text = strconv.FormatFloat(dollars, 'f', -1, 64)
	}
	*a, err = Parse(text)
	return err
}
