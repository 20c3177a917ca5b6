package scope

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"math"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The library reads numbers as exact fractions, so 1e999999 costs it a million digits.
const (
	maxNumberSize = 1000
	tooLongNumber = "is a number too long to check; keep its length and its exponent within 1000"
)

// assertions are the keywords that judge a value by itself. The library gives
// the verdict, except on values that plainly pass, which are most.
type assertions struct {
	// leaf is the schema without its subschemas.
	leaf *jsonschema.Schema
	// ownKinds are the kinds that type, const and enum allow; asserts are those with more to check.
	ownKinds, asserts kindSet
	integer           bool
	// choices holds the strings that const and enum allow, and numberChoices
	// the numbers as the schema writes them. Both are nil without those keywords.
	choices, numberChoices map[string]bool
	// constants is the size of const and enum.
	constants constants
	pattern   *pattern
	// A number that lies strictly between these as a float64 is within the schema's bounds.
	above, below float64
	// So is an integer from least to most.
	least, most int64
}

type constants struct{ values, numbers, work int }

func newAssertions(s *jsonschema.Schema) assertions {
	a := assertions{ownKinds: allKinds, leaf: &jsonschema.Schema{
		DraftVersion:     s.DraftVersion,
		Types:            s.Types,
		Const:            s.Const,
		Enum:             s.Enum,
		Format:           s.Format,
		MinLength:        s.MinLength,
		MaxLength:        s.MaxLength,
		Pattern:          s.Pattern,
		MultipleOf:       s.MultipleOf,
		Minimum:          s.Minimum,
		Maximum:          s.Maximum,
		ExclusiveMinimum: s.ExclusiveMinimum,
		ExclusiveMaximum: s.ExclusiveMaximum,
	}}
	if s.Bool != nil && !*s.Bool {
		a.ownKinds = 0
	}
	if s.Types != nil {
		names := s.Types.ToStrings()
		a.ownKinds, a.integer = 0, slices.Contains(names, "integer") && !slices.Contains(names, "number")
		for kind, name := range kindNames {
			if slices.Contains(names, name) || a.integer && name == "number" {
				a.ownKinds |= 1 << kind
			}
		}
	}
	if s.Const != nil {
		a.restrict([]any{*s.Const})
	}
	if s.Enum != nil {
		a.restrict(s.Enum.Values)
	}
	if s.Format != nil && s.Format.Name == "regex" {
		// Checking this format would compile each value, at a cost that its sender chooses.
		a.leaf.Format = nil
	}
	a.pattern, _ = s.Pattern.(*pattern)
	if s.MinLength != nil || s.MaxLength != nil || s.Pattern != nil || s.Format != nil {
		a.asserts |= 1 << stringKind
	}
	if bounded := a.setBounds(s); bounded || a.integer || s.MultipleOf != nil {
		a.asserts |= 1 << numberKind
	}
	if s.UniqueItems {
		a.asserts |= 1 << arrayKind
	}
	return a
}

// restrict takes in the values of const or enum.
func (a *assertions) restrict(values []any) {
	choices, numbers := map[string]bool{}, map[string]bool{}
	var kinds kindSet
	for _, value := range values {
		kinds |= 1 << a.constants.add(value)
		if text, ok := value.(string); ok && (a.choices == nil || a.choices[text]) {
			choices[text] = true
		}
		if number, ok := value.(stdjson.Number); ok && (a.choices == nil || a.numberChoices[string(number)]) {
			numbers[string(number)] = true
		}
	}
	a.choices, a.numberChoices, a.ownKinds, a.asserts = choices, numbers, a.ownKinds&kinds, allKinds
}

// add counts a decoded value and returns its kind.
func (c *constants) add(value any) valueKind {
	c.values++
	c.work += 4
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			c.add(member)
		}
		return objectKind
	case []any:
		for _, item := range value {
			c.add(item)
		}
		return arrayKind
	case string:
		return stringKind
	case bool:
		return booleanKind
	case stdjson.Number:
		size, _ := numberSize([]byte(value))
		c.numbers++
		c.work += 8 * size
		return numberKind
	default:
		return nullKind
	}
}

// setBounds rounds the bounds inwards, and reports whether there are any.
func (a *assertions) setBounds(s *jsonschema.Schema) (bounded bool) {
	a.above, a.below, a.least, a.most = math.Inf(-1), math.Inf(1), math.MaxInt64, math.MinInt64
	for i, bound := range []*big.Rat{s.Minimum, s.ExclusiveMinimum, s.Maximum, s.ExclusiveMaximum, s.MultipleOf} {
		if bound == nil {
			continue
		}
		a.constants.work += bound.Num().BitLen() + bound.Denom().BitLen()
		switch rounded, _ := bound.Float64(); i {
		case 0, 1:
			a.above, bounded = max(a.above, rounded), true
		case 2, 3:
			a.below, bounded = min(a.below, rounded), true
		}
	}
	if s.ExclusiveMinimum == nil && s.ExclusiveMaximum == nil {
		least, leastOK := wholeBound(s.Minimum, math.MinInt64)
		most, mostOK := wholeBound(s.Maximum, math.MaxInt64)
		if leastOK && mostOK {
			a.least, a.most = least, most
		}
	}
	return bounded
}

func wholeBound(bound *big.Rat, absent int64) (int64, bool) {
	if bound == nil {
		return absent, true
	}
	return bound.Num().Int64(), bound.IsInt() && bound.Num().IsInt64()
}

func (a *assertions) plainString(text []byte) bool {
	s := a.leaf
	if s.Format != nil || a.choices != nil && !a.choices[string(text)] {
		return false
	}
	if s.MinLength != nil || s.MaxLength != nil {
		if !within(utf8.RuneCount(text), s.MinLength, s.MaxLength) {
			return false
		}
	}
	return a.pattern == nil || a.pattern.match(text)
}

func (a *assertions) plainNumber(raw []byte) bool {
	if a.choices != nil && !a.numberChoices[string(raw)] || a.leaf.MultipleOf != nil || len(raw) > 32 {
		return false
	}
	if !bytes.ContainsAny(raw, ".eE") {
		if whole, err := strconv.ParseInt(string(raw), 10, 64); err == nil && a.least <= whole && whole <= a.most {
			return true
		}
	} else if a.integer {
		return false
	}
	// Rounding keeps order, so what holds strictly of the rounded numbers holds of the exact ones.
	rounded, err := strconv.ParseFloat(string(raw), 64)
	return err == nil && a.above < rounded && rounded < a.below
}

func within(count int, least, most *int) bool {
	return (least == nil || count >= *least) && (most == nil || count <= *most)
}

// numberSize is about how many digits a number has when written out, and whether that is few enough.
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

// assert applies n's assertions to a value.
func (v *validator) assert(n *node, raw []byte, kind valueKind) bool {
	switch kind {
	case stringKind:
		if !v.spend(n.textWork(raw)) {
			return false
		}
		// Without a format the plain check is exact, and a branch that fails needs no message.
		if plain := n.plainString(unquote(raw)); plain || v.quiet && n.leaf.Format == nil {
			return plain
		}
	case numberKind:
		if n.plainNumber(raw) {
			return true
		}
	case arrayKind:
		if n.source.UniqueItems && !v.unique(raw) {
			return false
		}
		if n.choices == nil {
			return true
		}
	}
	// A value with more parts than all of the constants together equals none of them.
	decoder := treeDecoder{values: n.constants.values}
	value := decoder.decode(raw)
	if decoder.values < 0 {
		return v.fail(notAChoice)
	}
	if decoder.tooLong {
		return v.abort(tooLongNumber)
	}
	if !v.spend(libraryWork + len(raw) + n.constants.work + decoder.numberWork*(1+n.constants.numbers)) {
		return false
	}
	failure, failed := errors.AsType[*jsonschema.ValidationError](n.leaf.Validate(value))
	if !failed || v.quiet {
		return !failed
	}
	for _, cause := range failure.Causes {
		v.fail(describe(cause.ErrorKind))
	}
	return false
}

func (a *assertions) textWork(text []byte) int {
	work := len(text)
	if a.leaf.Format != nil {
		work *= 16
	}
	if a.pattern != nil {
		work += matchWork(a.pattern.width, text)
	}
	return work
}
