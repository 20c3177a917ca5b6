package scope

import (
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"imdp/internal/protocol"
)

// assertions are the keywords that judge a value without the help of a subschema.
type assertions struct {
	// typed says whether there is a type, a const or an enum. ownKinds are the kinds that those keywords allow.
	typed    bool
	ownKinds kindSet
	// asserts holds the kinds for which there is more to check than the kind.
	asserts kindSet

	// choices holds the key of each value that const and enum allow. It is nil if the schema has neither keyword.
	choices map[string]bool

	integer     bool
	numberRules []numberRule

	minLength, maxLength *int
	format               *jsonschema.Format
	pattern              *pattern

	uniqueItems bool
}

// numberRule is a keyword that compares a number with the one that the schema gives.
type numberRule struct {
	relation relation
	operand  decimal
	failure  string
}

type relation string

const (
	atLeast    relation = "at least"
	atMost     relation = "at most"
	moreThan   relation = "more than"
	lessThan   relation = "less than"
	multipleOf relation = "a multiple of"
)

func newAssertions(s *jsonschema.Schema) assertions {
	a := assertions{ownKinds: allKinds, minLength: s.MinLength, maxLength: s.MaxLength, uniqueItems: s.UniqueItems}
	if s.Bool != nil && !*s.Bool {
		a.ownKinds = 0
	}
	if s.Types != nil {
		names := s.Types.ToStrings()
		a.integer = slices.Contains(names, "integer") && !slices.Contains(names, "number")
		a.typed = true
		for kind, name := range kindNames {
			if !slices.Contains(names, name) && (name != "number" || !a.integer) {
				a.ownKinds &^= 1 << kind
			}
		}
	}
	if s.Const != nil {
		a.restrictTo([]any{*s.Const})
	}
	if s.Enum != nil {
		a.restrictTo(s.Enum.Values)
	}
	a.addNumberRule(atLeast, s.Minimum)
	a.addNumberRule(atMost, s.Maximum)
	a.addNumberRule(moreThan, s.ExclusiveMinimum)
	a.addNumberRule(lessThan, s.ExclusiveMaximum)
	a.addNumberRule(multipleOf, s.MultipleOf)
	if a.integer || a.numberRules != nil {
		a.asserts |= 1 << numberKind
	}
	a.pattern, _ = s.Pattern.(*pattern)
	// Checking the format regex would compile each value, at a cost that the value's sender chooses.
	if s.Format != nil && s.Format.Name != "regex" {
		a.format = s.Format
	}
	if s.MinLength != nil || s.MaxLength != nil || s.Pattern != nil || s.Format != nil {
		a.asserts |= 1 << stringKind
	}
	if s.UniqueItems {
		a.asserts |= 1 << arrayKind
	}
	return a
}

func (a *assertions) addNumberRule(r relation, operand *big.Rat) {
	if operand == nil {
		return
	}
	rounded, _ := operand.Float64()
	text := strconv.FormatFloat(rounded, 'g', -1, 64)
	if operand.IsInt() && operand.Num().IsInt64() {
		text = operand.RatString()
	}
	a.numberRules = append(a.numberRules, numberRule{r, decimalOf(operand), fmt.Sprintf("must be %s %s", r, text)})
}

// restrictTo narrows the assertions to the values of const or enum.
func (a *assertions) restrictTo(values []any) {
	choices := map[string]bool{}
	var kinds kindSet
	for _, value := range values {
		raw := encode(value)
		kinds |= 1 << kindOf(raw[0])
		if key := string(unlimitedScanner().key(raw)); a.choices == nil || a.choices[key] {
			choices[key] = true
		}
	}
	a.choices = choices
	a.typed = true
	a.ownKinds &= kinds
	a.asserts = allKinds
}

// assert applies n's assertions to a value.
func (v *validator) assert(n *node, raw []byte) bool {
	if n.choices != nil && !n.choices[string(v.key(raw))] {
		return v.fail(notAChoice)
	}
	switch kindOf(raw[0]) {
	case stringKind:
		return n.acceptsStringOf(len(raw)) || v.assertString(n, v.text(raw))
	case numberKind:
		return v.assertNumber(n, v.number(raw))
	case arrayKind:
		return !n.uniqueItems || v.unique(raw)
	default:
		return true
	}
}

// acceptsStringOf reports whether every string that is written in so many bytes passes, so that it need not be read.
func (a *assertions) acceptsStringOf(size int) bool {
	return a.minLength == nil && a.format == nil && a.pattern == nil && (a.maxLength == nil || size <= *a.maxLength)
}

func (v *validator) assertString(n *node, text []byte) bool {
	if n.minLength != nil || n.maxLength != nil {
		if !v.spend(stepWork+2*len(text)) || !v.count(utf8.RuneCount(text), n.minLength, n.maxLength, "characters") {
			return false
		}
	}
	if n.format != nil && v.spend(8*stepWork+20*len(text)) && n.format.Validate(string(text)) != nil {
		return v.fail("must have the format " + n.format.Name)
	}
	if n.pattern != nil && !n.pattern.match(text, v.budget) {
		return !v.quiet && v.fail("must match the pattern "+protocol.Label(n.pattern.text))
	}
	return true
}

func (v *validator) assertNumber(n *node, number decimal) bool {
	if n.integer && number.exponent < 0 {
		return !v.quiet && v.fail(n.wrongKind())
	}
	for _, rule := range n.numberRules {
		if !v.spend(stepWork/3) || !rule.allows(number, v.budget) {
			return v.fail(rule.failure)
		}
	}
	return true
}

func (r *numberRule) allows(number decimal, work *budget) bool {
	switch order := number.compare(r.operand); r.relation {
	case atLeast:
		return order >= 0
	case atMost:
		return order <= 0
	case moreThan:
		return order > 0
	case lessThan:
		return order < 0
	default:
		return number.isMultipleOf(r.operand, work)
	}
}
