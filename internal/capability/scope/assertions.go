package scope

import (
	stdjson "encoding/json"
	"errors"
	"math/big"
	"slices"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// assertions are the keywords that judge a value without the help of a subschema. Most values clearly pass, and are
// decided here. For the others, the library gives the verdict and the reason.
type assertions struct {
	// typed says whether there is a type, a const or an enum. ownKinds are the kinds that those keywords allow.
	typed    bool
	ownKinds kindSet
	// asserts holds the kinds for which there is more to check than the kind.
	asserts kindSet

	// leaf holds the keywords that the library applies. It is nil if asserts is empty.
	leaf *jsonschema.Schema
	// leafWork is the cost of the constants and bounds in leaf, each time that the library applies it.
	leafWork int

	// stringChoices holds the strings that const and enum allow, and numberChoices the numbers as they are written.
	// Both are nil if the schema has neither keyword.
	stringChoices, numberChoices map[string]bool
	// hasUnusualNumber says that some number among the constants is not a plain integer.
	hasUnusualNumber bool
	// constantValues counts the values in const and enum at any depth, and constantNumbers the numbers among them.
	constantValues, constantNumbers int

	numbers     numberRules
	pattern     *pattern
	uniqueItems bool
}

func newAssertions(s *jsonschema.Schema) assertions {
	a := assertions{ownKinds: allKinds, uniqueItems: s.UniqueItems}
	if s.Bool != nil && !*s.Bool {
		a.ownKinds = 0
	}
	integer := false
	if s.Types != nil {
		names := s.Types.ToStrings()
		integer = slices.Contains(names, "integer") && !slices.Contains(names, "number")
		a.typed = true
		for kind, name := range kindNames {
			if !slices.Contains(names, name) && (name != "number" || !integer) {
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
	a.numbers = newNumberRules(s, integer)
	if integer {
		a.asserts |= 1 << numberKind
	}
	for _, bound := range []*big.Rat{s.Minimum, s.ExclusiveMinimum, s.Maximum, s.ExclusiveMaximum, s.MultipleOf} {
		if bound != nil {
			a.asserts |= 1 << numberKind
			a.leafWork += libraryWork/2 + 4*(bound.Num().BitLen()+bound.Denom().BitLen())
		}
	}
	a.pattern, _ = s.Pattern.(*pattern)
	if s.MinLength != nil || s.MaxLength != nil || s.Pattern != nil || s.Format != nil {
		a.asserts |= 1 << stringKind
	}
	if s.UniqueItems {
		a.asserts |= 1 << arrayKind
	}
	if a.asserts != 0 {
		a.leaf = newLeaf(s)
	}
	return a
}

// newLeaf copies the keywords that the library applies to a single value. The pattern is left out, because it must be
// matched within the budget.
func newLeaf(s *jsonschema.Schema) *jsonschema.Schema {
	leaf := &jsonschema.Schema{
		DraftVersion:     s.DraftVersion,
		Types:            s.Types,
		Const:            s.Const,
		Enum:             s.Enum,
		MinLength:        s.MinLength,
		MaxLength:        s.MaxLength,
		MultipleOf:       s.MultipleOf,
		Minimum:          s.Minimum,
		Maximum:          s.Maximum,
		ExclusiveMinimum: s.ExclusiveMinimum,
		ExclusiveMaximum: s.ExclusiveMaximum,
	}
	// Checking the format regex would compile each value, at a cost that the value's sender chooses.
	if s.Format != nil && s.Format.Name != "regex" {
		leaf.Format = s.Format
	}
	return leaf
}

// restrictTo narrows the assertions to the values of const or enum.
func (a *assertions) restrictTo(values []any) {
	isFirst := a.stringChoices == nil
	texts := map[string]bool{}
	numbers := map[string]bool{}
	var kinds kindSet
	for _, value := range values {
		kinds |= 1 << a.countConstant(value)
		if text, ok := value.(string); ok && (isFirst || a.stringChoices[text]) {
			texts[text] = true
		}
		if number, ok := value.(stdjson.Number); ok && (isFirst || a.numberChoices[string(number)]) {
			numbers[string(number)] = true
		}
	}
	a.stringChoices = texts
	a.numberChoices = numbers
	a.typed = true
	a.ownKinds &= kinds
	a.asserts = allKinds
}

// countConstant adds a decoded value to the counts, and returns its kind.
func (a *assertions) countConstant(value any) valueKind {
	a.constantValues++
	a.leafWork += stepWork
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			a.countConstant(member)
		}
		return objectKind
	case []any:
		for _, item := range value {
			a.countConstant(item)
		}
		return arrayKind
	case string:
		return stringKind
	case bool:
		return booleanKind
	case stdjson.Number:
		size, _ := numberSize([]byte(value))
		a.constantNumbers++
		a.hasUnusualNumber = a.hasUnusualNumber || !isPlainInteger([]byte(value))
		a.leafWork += numberWork(size)
		return numberKind
	default:
		return nullKind
	}
}

// assert applies n's assertions to a value.
func (v *validator) assert(n *node, raw []byte) bool {
	switch kindOf(raw[0]) {
	case stringKind:
		return v.assertString(n, raw)
	case numberKind:
		v.spend(stepWork + 4*len(raw))
		isChoice := n.numberChoices == nil || n.numberChoices[string(raw)]
		if isChoice && n.numbers.clearlyValid(raw) {
			return true
		}
		// Two plain integers are equal only if they are written alike.
		if !isChoice && v.quiet && !n.hasUnusualNumber && isPlainInteger(raw) {
			return false
		}
	case arrayKind:
		if n.uniqueItems && !v.unique(raw) {
			return false
		}
		if n.stringChoices == nil {
			return true
		}
	}
	return v.askLibrary(n, raw)
}

func (v *validator) assertString(n *node, raw []byte) bool {
	text := v.text(raw)
	valid := v.spend(stepWork) && (n.stringChoices == nil || n.stringChoices[string(text)])
	if valid && (n.leaf.MinLength != nil || n.leaf.MaxLength != nil) {
		valid = v.spend(2*len(text)) && within(utf8.RuneCount(text), n.leaf.MinLength, n.leaf.MaxLength)
	}
	if valid && n.leaf.Format != nil {
		valid = v.spend(8*stepWork+20*len(text)) && n.leaf.Format.Validate(string(text)) == nil
	}
	if !valid {
		// The verdict is certain, so the library is only needed for the reason.
		return !v.quiet && v.askLibrary(n, raw)
	}
	if n.pattern != nil && !n.pattern.match(text, v.budget) {
		return !v.quiet && v.fail(mustMatch(n.pattern.text))
	}
	return true
}

func (v *validator) askLibrary(n *node, raw []byte) bool {
	// A value that has more parts than all of the constants together is equal to none of them.
	decoder := treeDecoder{scanner: &v.scanner, valuesLeft: max(n.constantValues, 1)}
	value := decoder.decode(raw)
	if decoder.valuesLeft < 0 {
		return v.fail(notAChoice)
	}
	if decoder.tooLong {
		v.abort(tooLongNumber)
	}
	if !v.spend(libraryWork + n.leafWork + decoder.numberWork*(2+n.constantNumbers)) {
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
