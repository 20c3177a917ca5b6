package scope

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"imdp/internal/protocol"
)

const notAChoice = "must be one of the values that the schema lists"

// describe puts a failed assertion into words. The library's own messages quote the value, so this one says only what
// the schema wants.
func describe(failure jsonschema.ErrorKind) string {
	switch k := failure.(type) {
	case *kind.Type:
		return mustBeOfType(k.Want)
	case *kind.Const, *kind.Enum:
		return notAChoice
	case *kind.Format:
		return "must have the format " + k.Want
	case *kind.MinLength:
		return fmt.Sprintf("must have a length of at least %d", k.Want)
	case *kind.MaxLength:
		return fmt.Sprintf("must have a length of at most %d", k.Want)
	case *kind.Pattern:
		return mustMatch(k.Want)
	case *kind.Minimum:
		return "must be at least " + decimal(k.Want)
	case *kind.Maximum:
		return "must be at most " + decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be more than " + decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be less than " + decimal(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + decimal(k.Want)
	default:
		return "breaks the rule " + protocol.Label(strings.Join(failure.KeywordPath(), "/"))
	}
}

// describeInSchema describes a fault in a schema itself. The values of a schema are not secret.
func describeInSchema(failure jsonschema.ErrorKind) string {
	switch k := failure.(type) {
	case *kind.Enum:
		return fmt.Sprintf("must be one of %v", k.Want)
	case *kind.Format:
		if k.Want == "regex" {
			return k.Err.Error()
		}
	}
	return describe(failure)
}

// firstCause returns the most specific of the first errors.
func firstCause(failure *jsonschema.ValidationError) *jsonschema.ValidationError {
	if len(failure.Causes) == 0 {
		return failure
	}
	cause := firstCause(failure.Causes[0])
	if name, ok := failure.ErrorKind.(*kind.PropertyNames); ok {
		// The library does not give the location of a bad name. Only patternProperties restricts its names.
		cause.InstanceLocation = []string{"patternProperties", name.Property}
	}
	return cause
}

func decimal(number *big.Rat) string {
	if number.IsInt() && number.Num().IsInt64() {
		return number.RatString()
	}
	rounded, _ := number.Float64()
	return strconv.FormatFloat(rounded, 'g', -1, 64)
}

func mustBeOfType(names []string) string { return "must be of type " + strings.Join(names, " or ") }

func mustMatch(pattern string) string { return "must match the pattern " + protocol.Label(pattern) }

// wrongKind describes the failure of a value whose kind n does not allow.
func (n *node) wrongKind() string {
	var names []string
	for k := range kindCount {
		if k == numberKind && n.kinds.has(k) && n.wantsInteger() {
			names = append(names, "integer")
		} else if n.kinds.has(k) {
			names = append(names, kindNames[k])
		}
	}
	if names == nil {
		return "is not allowed"
	}
	return mustBeOfType(names)
}

// wantsInteger reports whether n, or the one schema to which n passes a number on, has the type integer.
func (n *node) wantsInteger() bool {
	switch {
	case n.numbers.integer:
		return true
	case len(n.allOf) == 1:
		return n.allOf[0].wantsInteger()
	case len(n.unions) == 1 && len(n.unions[0].byKind[numberKind]) == 1:
		return n.unions[0].byKind[numberKind][0].wantsInteger()
	}
	return false
}
