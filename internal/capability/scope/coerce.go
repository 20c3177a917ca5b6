package scope

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Coerce corrects two mistakes that language models make in a context, where only one meaning is possible:
//
//   - A declared property that is null, and may not be, is left out.
//   - A string that spells an object, an array, a number or a boolean becomes that value, if the schema allows that
//     kind of value and no string.
//
// Call it only for a context that Scope has refused, and pass its result through Scope again. The object must be a
// valid JSON object, or nil.
func Coerce(object protocol.Raw, inputs []Input) protocol.Raw {
	if object == nil {
		return nil
	}
	root := &node{kinds: allKinds, properties: map[string]property{}}
	for _, input := range inputs {
		if input.Schema != nil {
			root.properties[input.Type] = property{schema: input.Schema.root}
		}
	}
	c := coercer{scanner: scanner{budget: budgetFor(object)}}
	c.copyValue(bytes.TrimSpace(object), []*node{root})
	if c.exhausted() {
		return object
	}
	return c.out
}

// coercer copies a value to out, with the corrections. Its methods take every schema that may apply to the value, from
// all branches of all unions, and correct the value only if none of those allows it.
type coercer struct {
	scanner
	out []byte
}

func (c *coercer) copyValue(raw []byte, schemas []*node) {
	kind := kindOf(raw[0])
	if kind == stringKind && len(schemas) > 0 && !allows(schemas, stringKind) {
		if inner := spelledBy(raw); inner != nil && allows(schemas, kindOf(inner[0])) {
			raw = inner
			kind = kindOf(raw[0])
		}
	}
	if !kind.isContainer() || !allows(schemas, kind) {
		c.out = append(c.out, raw...)
		return
	}
	schemas = c.withParts(schemas, kind)
	c.out = append(c.out, raw[0])
	start := len(c.out)
	for entry := c.open(raw); entry.next() && c.spend(stepWork*len(schemas)); {
		inner, isNamed := c.entrySchemas(schemas, &entry)
		if isNamed && kindOf(entry.value[0]) == nullKind && !allows(inner, nullKind) {
			continue
		}
		if len(c.out) > start {
			c.out = append(c.out, ',')
		}
		if kind == objectKind {
			c.out = append(append(c.out, entry.quotedName...), ':')
		}
		c.copyValue(entry.value, inner)
	}
	c.out = append(c.out, raw[len(raw)-1])
}

// entrySchemas returns the schemas for a member or an item, and whether one of them is listed under properties.
func (c *coercer) entrySchemas(containerSchemas []*node, entry *cursor) (schemas []*node, isNamed bool) {
	for _, n := range containerSchemas {
		if entry.quotedName != nil {
			declared := n.properties[string(entry.name)]
			isNamed = isNamed || declared.schema != nil
			schemas = n.appendMemberSchemas(schemas, declared, entry.name, c.budget)
		} else if item := n.itemSchema(entry.index); item != nil {
			schemas = append(schemas, item)
		}
	}
	return schemas, isNamed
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
	c.spend(4 * stepWork * len(queue))
	return found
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
