package scope

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// maxCoerceWork bounds how many subschemas one call of Coerce looks at. Past it, the rest is left as it is.
const maxCoerceWork = 1 << 22

// Coerce corrects two slips that language models make in a context, where only one meaning is possible:
//
//   - A declared property that is null, and may not be, is left out.
//   - A string that spells an object, an array, a number or a boolean becomes that value, if the schema allows that
//     kind of value and no string.
//
// A context that is valid already is returned as it is. Coerce neither prunes nor validates its result, which must
// still go through Scope. The object must be valid JSON.
func Coerce(object protocol.Raw, inputs []Input) protocol.Raw {
	root := &node{kinds: allKinds, properties: map[string]property{}}
	for _, input := range inputs {
		if input.Schema != nil {
			root.properties[input.Type] = property{schema: input.Schema.root}
		}
	}
	if len(root.properties) == 0 {
		return object
	}
	context, err := Split(object)
	if err != nil {
		return object
	}
	if _, err := context.Scope(inputs); err == nil {
		return object
	}
	c := &coercer{}
	if c.copyDocument(object, []*node{root}) != nil {
		return object
	}
	return c.out
}

// coercer copies a value to out, with the corrections. Its methods take every schema that may apply to the value in
// hand, from all branches of all unions, and correct it only if none of them allows it.
type coercer struct {
	out  []byte
	work int
}

func (c *coercer) copyDocument(document []byte, schemas []*node) error {
	return c.copyValue(jsontext.NewDecoder(bytes.NewBuffer(document), protocol.JSONOptions), schemas)
}

func (c *coercer) copyValue(dec *jsontext.Decoder, schemas []*node) error {
	kind := kindOf(byte(dec.PeekKind()))
	if kind.isContainer() && allows(schemas, kind) {
		return c.copyContainer(dec, c.withParts(schemas, kind))
	}
	value, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if kind == stringKind && !allows(schemas, stringKind) {
		if inner := spelledBy(value); inner != nil && allows(schemas, kindOf(inner[0])) {
			return c.copyDocument(inner, schemas)
		}
	}
	c.out = append(c.out, value...)
	return nil
}

// copyContainer copies an object or an array.
func (c *coercer) copyContainer(dec *jsontext.Decoder, schemas []*node) error {
	opening := dec.PeekKind()
	c.out = append(c.out, byte(opening))
	start := len(c.out)
	_, err := dec.ReadToken()
	for index := 0; err == nil && dec.PeekKind() != '}' && dec.PeekKind() != ']'; index++ {
		c.work += len(schemas)
		if c.work > maxCoerceWork {
			schemas = nil
		}
		before := len(c.out)
		if before > start {
			c.out = append(c.out, ',')
		}
		if opening == '[' {
			err = c.copyValue(dec, itemSchemas(schemas, index))
			continue
		}
		var kept bool
		kept, err = c.copyMember(dec, schemas)
		if !kept {
			c.out = c.out[:before]
		}
	}
	if err != nil {
		return err
	}
	closing, err := dec.ReadToken()
	c.out = append(c.out, byte(closing.Kind()))
	return err
}

// copyMember copies one member of an object, and reports false if it must be left out.
func (c *coercer) copyMember(dec *jsontext.Decoder, objectSchemas []*node) (kept bool, err error) {
	quoted, err := dec.ReadValue()
	if err != nil {
		return false, err
	}
	c.out = append(append(c.out, quoted...), ':')
	name := string(unquote(quoted))

	var schemas []*node
	named := false
	for _, n := range objectSchemas {
		if declared := n.properties[name].schema; declared != nil {
			named = true
			schemas = append(schemas, declared)
		} else if len(n.patterns) > 0 {
			// The name may match a pattern, so what is allowed here is not known.
			schemas = append(schemas, &node{kinds: allKinds})
		} else if n.additional != nil {
			schemas = append(schemas, n.additional)
		}
	}
	if named && dec.PeekKind() == 'n' && !allows(schemas, nullKind) {
		return false, dec.SkipValue()
	}
	return true, c.copyValue(dec, schemas)
}

// withParts returns the schemas, and all their schemas for the same value, that allow the kind.
func (c *coercer) withParts(schemas []*node, kind valueKind) []*node {
	var found []*node
	seen := map[*node]bool{}
	queue := slices.Clone(schemas)
	for i := 0; i < len(queue); i++ {
		if n := queue[i]; !seen[n] && n.kinds.has(kind) {
			seen[n] = true
			found = append(found, n)
			queue = append(queue, n.sameValue()...)
		}
	}
	c.work += len(queue)
	return found
}

func itemSchemas(arraySchemas []*node, index int) []*node {
	var schemas []*node
	for _, n := range arraySchemas {
		if item := n.itemSchema(index); item != nil {
			schemas = append(schemas, item)
		}
	}
	return schemas
}

func allows(schemas []*node, kind valueKind) bool {
	return slices.ContainsFunc(schemas, func(n *node) bool { return n.kinds.has(kind) })
}

// spelledBy returns the JSON value that a string spells, or nil if it spells none or null.
func spelledBy(text []byte) protocol.Raw {
	var value protocol.Raw
	plain, err := jsontext.AppendUnquote(nil, text)
	if err != nil || protocol.Unmarshal(plain, &value) != nil {
		return nil
	}
	return value
}
