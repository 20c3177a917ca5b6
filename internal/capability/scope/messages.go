package scope

import (
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"imdp/internal/protocol"
)

const notAChoice = "must be one of the values that the schema lists"

// describeInSchema describes a fault in a schema itself. The values of a schema are not secret.
func describeInSchema(failure jsonschema.ErrorKind) string {
	switch k := failure.(type) {
	case *kind.Type:
		return mustBeOfType(k.Want)
	case *kind.Enum:
		return fmt.Sprintf("must be one of %v", k.Want)
	case *kind.Format:
		if k.Want == "regex" {
			return k.Err.Error()
		}
	}
	return fmt.Sprintf("is not valid: %q",
		protocol.Label(failure.LocalizedString(message.NewPrinter(language.English))))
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

func mustBeOfType(names []string) string { return "must be of type " + strings.Join(names, " or ") }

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
	case n.integer:
		return true
	case len(n.allOf) == 1:
		return n.allOf[0].wantsInteger()
	case len(n.unions) == 1 && len(n.unions[0].byKind[numberKind]) == 1:
		return n.unions[0].byKind[numberKind][0].wantsInteger()
	}
	return false
}
