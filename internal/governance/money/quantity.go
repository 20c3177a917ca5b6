package money

import "github.com/dustin/go-humanize"

// Unit is what a budget counts.
type Unit string

// A budget in USD counts millionths of a dollar.
const (
	USD    Unit = "usd"
	Tokens Unit = "tokens"
)

// Pick returns the side of a charge that the unit counts.
func (u Unit) Pick(tokens int64, cost Amount) int64 {
	if u == USD {
		return int64(cost)
	}
	return tokens
}

// Of returns n of the unit.
func (u Unit) Of(n int64) Quantity {
	if u == USD {
		return Quantity{USD: new(Amount(n))}
	}
	return Quantity{Tokens: &n}
}

// Quantity is either money or tokens.
type Quantity struct {
	USD    *Amount `json:"usd,omitzero"`
	Tokens *int64  `json:"tokens,omitzero"`
}

// String writes the exact quantity with its unit.
func (q Quantity) String() string {
	switch {
	case q.USD != nil:
		return q.USD.String()
	case q.Tokens != nil:
		return humanize.Comma(*q.Tokens) + " tokens"
	}
	return ""
}

// Rounded is String with money rounded as Amount.Rounded does it.
func (q Quantity) Rounded() string {
	if q.USD != nil {
		return q.USD.Rounded()
	}
	return q.String()
}
