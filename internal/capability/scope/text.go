package scope

import (
	"maps"
	"slices"

	"imdp/internal/protocol"
)

// TakesText reports whether prose can be a value of the schema: as it is, or in the one property that FromText fills.
// A nil schema takes anything.
func (s *Schema) TakesText() bool {
	if s == nil || s.root.meansString() {
		return true
	}
	_, schemas := s.soleProperty()
	return allows(schemas, stringKind)
}

// FromText returns the value that a caller means who can send only text, which is given as a JSON string. That is the
// text itself, the JSON that it spells, or an object with the text in its only property. It returns nil if the schema
// has no place for the text. The value is not validated.
func (s *Schema) FromText(text protocol.Raw) protocol.Raw {
	if s == nil || s.root.meansString() {
		return text
	}
	name, schemas := s.soleProperty()
	spelled := spelledBy(text)
	if spelled != nil && s.root.kinds.has(kindOf(spelled[0])) && (schemas == nil || s.Validate(spelled, "") == nil) {
		return spelled
	}
	switch {
	case allows(schemas, stringKind):
		return protocol.ObjectOf(name, text)
	case spelled != nil && allows(schemas, kindOf(spelled[0])):
		return protocol.ObjectOf(name, spelled)
	}
	return nil
}

// meansString reports whether n is meant for strings. A schema that lists properties and leaves out its type is not,
// though a string is valid under it.
func (n *node) meansString() bool {
	return n.kinds.has(stringKind) && (n.stated.has(stringKind) || !n.prunes.has(objectKind))
}

// soleProperty returns the only property that the schema requires or, if it requires none, the only one that it
// declares. The schemas are nil if there is no such property.
func (s *Schema) soleProperty() (name string, schemas []*node) {
	c := coercer{scanner: *unlimitedScanner()}
	objects := c.withParts([]*node{s.root}, objectKind)
	required := map[string]bool{}
	for _, n := range objects {
		for _, name := range n.required {
			required[name] = true
		}
	}
	if len(required) == 0 {
		required = s.PropertyNames()
	}
	if len(required) != 1 {
		return "", nil
	}
	name = slices.Collect(maps.Keys(required))[0]
	for _, n := range objects {
		if declared := n.properties[name].schema; declared != nil {
			schemas = append(schemas, declared)
		}
	}
	return name, schemas
}
