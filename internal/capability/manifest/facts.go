package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// FactPointers maps the name of each fact to a JSON Pointer into the scoped context.
type FactPointers map[string]string

// MarshalJSONTo sorts the names, so that a capability always has the same digest.
func (p FactPointers) MarshalJSONTo(enc *jsontext.Encoder) error {
	return json.MarshalEncode(enc, map[string]string(p), json.Deterministic(true))
}

// ReadFacts returns the facts of a scoped context. The sender and the delegate each call it on their own copy.
func (c *Capability) ReadFacts(payload protocol.Raw) (protocol.Facts, *protocol.Error) {
	return c.factFinder.Read(payload)
}

func readFactPointers(v yamlfile.Value) (pointers FactPointers) {
	for name, pointer := range v.Members() {
		if !protocol.ValidFactName(name) {
			pointer.Problem("is not a name for a fact; it must be %s", protocol.FactNameRule)
			continue
		}
		if pointers == nil {
			pointers = FactPointers{}
		}
		pointers[name] = pointer.Text()
	}
	return pointers
}

// compileFacts checks the pointers, and prepares ReadFacts.
func (c *Capability) compileFacts(f *faults) {
	if len(c.Facts) > protocol.MaxFacts {
		f.require(false, "/facts", "has more than the limit of %d", protocol.MaxFacts)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(c.Facts)) {
		text := c.Facts[name]
		contextType, _, _ := strings.Cut(strings.TrimPrefix(text, "/"), "/")
		switch pointer := jsontext.Pointer(text); {
		case !protocol.ValidFactName(name):
			f.require(false, "/facts", "has a name that is not valid: it must be %s", protocol.FactNameRule)
		case name == protocol.AnswerFact:
			f.require(false, "/facts/"+name, "is reserved for the answer to a question; choose another name")
		case text == "" || !pointer.IsValid() || !protocol.ValidLabel(text):
			f.require(false, "/facts/"+name, "must be a JSON Pointer such as /refund/amount, in %s", protocol.LabelRule)
		case c.Input(contextType) == nil:
			f.require(false, "/facts/"+name, "must start with one of the capability's input_context_types")
		default:
			c.factFinder.Add(name, pointer)
		}
	}
	if len(c.Facts) > 0 {
		// An answer could change what the other facts mean, so the policy and the approver see it too.
		c.factFinder.Add(protocol.AnswerFact, "/"+protocol.AnswerType)
	}
}

// inputsDigest covers all that decides which contexts are accepted and which facts they have. It does not depend on
// the order of inputs or keys, or on how strings are escaped.
func (c *Capability) inputsDigest() string {
	type input struct {
		ContextType string       `json:"context_type"`
		Required    bool         `json:"required"`
		Schema      protocol.Raw `json:"schema"`
	}
	covered := struct {
		Facts  FactPointers `json:"facts"`
		Inputs []input      `json:"inputs"`
	}{Facts: c.Facts}
	for _, in := range c.Inputs {
		covered.Inputs = append(covered.Inputs, input{in.ContextType, in.Required, in.Schema})
	}
	slices.SortFunc(covered.Inputs, func(a, b input) int { return cmp.Compare(a.ContextType, b.ContextType) })
	text := jsontext.Value(protocol.Marshal(&covered))
	// It is valid JSON, so formatting cannot fail.
	_ = text.Format(
		jsontext.ReorderRawObjects(true),
		jsontext.AllowInvalidUTF8(true),
		jsontext.AllowDuplicateNames(true),
	)
	return protocol.Raw(text).SHA256()
}
