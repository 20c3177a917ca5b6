package scope

// node is one compiled subschema. It has the same form for every draft.
type node struct {
	assertions
	// nullable is OpenAPI's keyword. It allows null whatever the other keywords say.
	nullable bool

	// These schemas apply to the same value as the node. A $ref is the first of allOf.
	allOf           []*node
	unions          []*union
	not             *node
	condition       *node // the keyword if
	then, otherwise *node
	dependents      []dependent

	// These keywords apply to an object. Every name that any of them mentions is a key of properties.
	properties                   map[string]property
	slots                        int // how many properties have a slot
	required                     []string
	patterns                     []patternProperty
	additional, propertyNames    *node
	minProperties, maxProperties *int

	// These keywords apply to an array.
	prefix                   []*node
	items, contains          *node
	minItems, maxItems       *int
	minContains, maxContains *int
	// containsEvaluates says whether items that match contains count as evaluated, as they do since draft 2020-12.
	containsEvaluates bool

	// unevaluated holds unevaluatedProperties at objectKind and unevaluatedItems at arrayKind.
	unevaluated [2]*node

	// The remaining fields are derived from the keywords.

	// kinds holds every kind of value that could be valid, and maybe more.
	kinds kindSet
	// stated holds the kinds that type, const or enum name, here or in a schema for the same value.
	stated kindSet
	// inspects holds the kinds whose members or items the node's own keywords look at.
	inspects kindSet
	// prunes holds the kinds whose members or items are declared, here or in a schema for the same value.
	prunes kindSet
	// combines says whether the node has schemas for the same value.
	combines bool
	// own is the shape that consists of the node's own declarations.
	own shape
}

type property struct {
	// schema is nil for a name that is only mentioned, as in required.
	schema *node
	// slot numbers, from 1, the names whose presence some keyword asks about. It is 0 for other names.
	slot int
}

type patternProperty struct {
	pattern *pattern
	schema  *node
}

// dependent is what an object must also satisfy when it has the named member.
type dependent struct {
	name     string
	required []string
	schema   *node
}

// appendMemberSchemas appends the schemas that n has for a member, whose entry in n.properties is p.
func (n *node) appendMemberSchemas(schemas []*node, p property, name []byte, work *budget) []*node {
	before := len(schemas)
	if p.schema != nil {
		schemas = append(schemas, p.schema)
	}
	for _, candidate := range n.patterns {
		if candidate.pattern.match(name, work) {
			schemas = append(schemas, candidate.schema)
		}
	}
	if len(schemas) == before && n.additional != nil {
		schemas = append(schemas, n.additional)
	}
	return schemas
}

// itemSchema returns the schema for the item at an index, or nil.
func (n *node) itemSchema(index int) *node {
	if index < len(n.prefix) {
		return n.prefix[index]
	}
	return n.items
}

// declared returns the kinds for which n's own keywords say what the members or items are.
func (n *node) declared() kindSet {
	var kinds kindSet
	if len(n.properties) > 0 || len(n.patterns) > 0 || n.additional != nil || n.unevaluated[objectKind] != nil {
		kinds |= 1 << objectKind
	}
	if len(n.prefix) > 0 || n.items != nil || n.contains != nil || n.unevaluated[arrayKind] != nil {
		kinds |= 1 << arrayKind
	}
	return kinds
}

// acceptsAnything reports whether n is true or {}, apart from annotations.
func (n *node) acceptsAnything() bool {
	return n.kinds == allKinds && n.asserts|n.inspects == 0 && !n.combines
}

// sameValue lists the schemas that describe the same value as n. It leaves out not, which describes no valid value.
func (n *node) sameValue() []*node {
	var parts []*node
	parts = append(parts, n.allOf...)
	for _, u := range n.unions {
		parts = append(parts, u.branches...)
	}
	for _, part := range []*node{n.condition, n.then, n.otherwise} {
		if part != nil {
			parts = append(parts, part)
		}
	}
	for _, d := range n.dependents {
		if d.schema != nil {
			parts = append(parts, d.schema)
		}
	}
	return parts
}
