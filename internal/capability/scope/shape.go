package scope

import "slices"

// maxShapeSize bounds the memory of one shape. A value whose shape grows larger is refused as too costly.
const maxShapeSize = 4096

// shape says which members of one object are kept, or how the items of one array are pruned. It is made for each value,
// from the schemas that apply to the value and the branches that it satisfies. A nil shape keeps the value whole.
//
// A shape is either one node's own declarations or a combination of other shapes. Shapes are not merged when the schema
// is compiled, because that can take exponential space.
type shape struct {
	op    shapeOp
	node  *node
	parts []*shape
	// open says that a satisfied branch keeps the value whole. The parts then matter only if the shape is later
	// combined with one that is not open.
	open bool
	// size counts the shapes below this one.
	size int
}

type shapeOp uint8

const (
	// declarations keeps what the node's own keywords declare.
	declarations shapeOp = iota
	// testedOnly is for an if that failed. It keeps the scalars that made it fail.
	testedOnly
	// allParts combines schemas that describe the value together. They share their declarations, so a part that
	// says nothing about a member's contents does not keep those contents.
	allParts
	// anyPart combines the branches that the value satisfies. Whatever one of them would keep is kept.
	anyPart
	// withUnevaluated is its one part, and applies the node to whatever that part has no schema for.
	withUnevaluated
)

// noMembers keeps no member of an object, whether that is the value itself or lies within arrays.
var noMembers = &shape{op: allParts}

// isWhole reports whether the shape keeps the value as it is.
func (s *shape) isWhole() bool { return s == nil || s.open }

// keepsItemsWhole reports whether the shape is that of a plain list, such as one of strings, which need not be read.
func (s *shape) keepsItemsWhole() bool {
	n := s.node
	return s.op == declarations && n.items != nil && n.items.prunes == 0 && n.prefix == nil && n.contains == nil
}

// join combines two shapes by allParts or anyPart.
func (p *pruner) join(op shapeOp, a, b *shape) *shape {
	switch {
	case a == b:
		return a
	case op == allParts && a == nil:
		return b
	case op == allParts && b == nil:
		return a
	}
	joined := &shape{op: op, open: a.isWhole() && b.isWhole()}
	if op == anyPart {
		joined.open = a.isWhole() || b.isWhole()
	}
	for _, side := range []*shape{a, b} {
		parts := []*shape{side}
		if side != nil && side != noMembers && side.op == op {
			parts = side.parts
		}
		for _, part := range parts {
			if part != nil && !slices.Contains(joined.parts, part) {
				joined.parts = append(joined.parts, part)
				joined.size += 1 + part.size
			}
		}
	}
	p.spend(len(joined.parts) * (3*stepWork + len(joined.parts)))
	if joined.size > maxShapeSize {
		p.exhaust()
	}
	return joined
}

// shapeOf returns the shape that a schema gives to a value.
func (p *pruner) shapeOf(n *node, raw []byte) *shape {
	kind := kindOf(raw[0])
	if n == nil || !n.prunes.has(kind) || !p.spend(stepWork) {
		return nil
	}
	var result *shape
	if n.declared().has(kind) {
		result = &n.own
	}
	for _, part := range n.allOf {
		result = p.join(allParts, result, p.shapeOf(part, raw))
	}
	for _, u := range n.unions {
		result = p.join(allParts, result, p.unionShape(u, raw))
	}
	if n.condition != nil {
		result = p.join(allParts, result, p.conditionalShape(n, raw))
	}
	if kind == objectKind && len(n.dependents) > 0 {
		result = p.join(allParts, result, p.dependentsShape(n, raw))
	}
	if rest := n.unevaluated[kind]; rest != nil && rest.kinds != 0 && result != nil {
		p.spend(2 * stepWork)
		return &shape{op: withUnevaluated, node: rest, parts: []*shape{result}, size: result.size + 1}
	}
	return result
}

// unionShape combines the shapes of the branches that the value satisfies.
func (p *pruner) unionShape(u *union, raw []byte) *shape {
	kind := kindOf(raw[0])
	p.spend(len(u.byKind[kind]))
	if !slices.ContainsFunc(u.byKind[kind], func(branch *node) bool { return branch.prunes.has(kind) }) {
		return nil
	}
	candidates := p.candidates(u, raw)
	var shapes []*shape
	satisfied := false
	acceptsAnything := false
	for _, branch := range candidates {
		// A sole candidate needs no trial. If the pruned value does not satisfy it, validation refuses the value.
		if len(candidates) > 1 && !p.satisfies(branch, raw) {
			continue
		}
		satisfied = true
		acceptsAnything = acceptsAnything || branch.acceptsAnything()
		// A branch that neither declares contents nor states the type, such as {"minProperties": 1}, keeps nothing.
		if branch.prunes.has(kind) || branch.stated.has(kind) {
			shapes = append(shapes, p.shapeOf(branch, raw))
		}
	}
	switch {
	case !satisfied:
		p.refuse(u.failure())
		return nil
	case len(shapes) == 0 && acceptsAnything:
		return nil
	case len(shapes) == 0:
		return noMembers
	}
	result := shapes[0]
	for _, other := range shapes[1:] {
		result = p.join(anyPart, result, other)
	}
	return result
}

// conditionalShape applies if together with then, or with else.
func (p *pruner) conditionalShape(n *node, raw []byte) *shape {
	p.tookDecision = true
	var result *shape
	if p.validator.try(n.condition, raw, nil) {
		result = p.join(allParts, p.shapeOf(n.condition, raw), p.shapeOf(n.then, raw))
	} else {
		result = p.join(allParts, p.testedShape(n.condition, raw), p.shapeOf(n.otherwise, raw))
	}
	// If only the branch that was not taken declares anything, the value is still not free-form.
	for _, branch := range []*node{n.then, n.otherwise} {
		if result == nil && branch != nil && branch.prunes.has(kindOf(raw[0])) {
			return noMembers
		}
	}
	return result
}

// testedShape keeps the scalars that made a condition fail. Without them the condition might hold, and the delegate
// would take the other branch.
func (p *pruner) testedShape(n *node, raw []byte) *shape {
	if n == nil || kindOf(raw[0]) != objectKind || !n.prunes.has(objectKind) || !p.spend(4*stepWork) {
		return nil
	}
	result := &shape{op: testedOnly, node: n}
	for _, part := range n.sameValue() {
		result = p.join(allParts, result, p.testedShape(part, raw))
	}
	return result
}

// testedMember keeps a scalar that breaks a failed condition, or that equals one of its constants. The condition fails
// just as well without the other members.
func (p *pruner) testedMember(n *node, at *cursor) (*shape, coverage) {
	tested := n.properties[string(at.name)].schema
	if inner := p.testedShape(tested, at.value); inner != nil {
		return inner, named
	}
	if tested == nil || kindOf(at.value[0]).isContainer() {
		return nil, undeclared
	}
	if tested.choices == nil && p.validator.try(tested, at.value, nil) {
		return nil, undeclared
	}
	return nil, named
}

// dependentsShape applies the dependent schemas of the members that the object has.
func (p *pruner) dependentsShape(n *node, raw []byte) *shape {
	var result *shape
	for member := p.open(raw); member.next() && p.spend(4*len(n.dependents)); {
		for _, d := range n.dependents {
			if d.name == string(member.name) {
				p.tookDecision = true
				result = p.join(allParts, result, p.shapeOf(d.schema, raw))
			}
		}
	}
	return result
}

// coverage says how much a shape knows about a member or an item.
type coverage uint8

const (
	undeclared coverage = iota
	// named means that it is kept, but has no schema. That holds for a name in required, and for any item.
	named
	described
)

// child returns the shape for the member or item that the cursor stands on.
func (p *pruner) child(s *shape, at *cursor) (*shape, coverage) {
	if !p.spend(stepWork + len(at.name)/16) {
		return nil, undeclared
	}
	isItem := at.quotedName == nil
	switch {
	case s == noMembers && isItem:
		return noMembers, named
	case s.op == declarations && isItem:
		return p.itemShape(s.node, at)
	case s.op == declarations:
		return p.memberShape(s.node, at)
	case s.op == testedOnly:
		return p.testedMember(s.node, at)
	case s.op == withUnevaluated:
		inner, covered := p.child(s.parts[0], at)
		if covered == described {
			return inner, covered
		}
		return p.join(allParts, inner, p.shapeOf(s.node, at.value)), described
	}
	var result *shape
	most := undeclared
	for _, part := range s.parts {
		inner, covered := p.child(part, at)
		if most == undeclared {
			result = inner
		} else if covered != undeclared {
			result = p.join(s.op, result, inner)
		}
		most = max(most, covered)
	}
	return result, most
}

func (p *pruner) memberShape(n *node, at *cursor) (*shape, coverage) {
	entry, isNamed := n.properties[string(at.name)]
	if entry.schema != nil && entry.schema.kinds != 0 && len(n.patterns) == 0 {
		return p.shapeOf(entry.schema, at.value), described
	}
	schemas := n.appendMemberSchemas(make([]*node, 0, 2), entry, at.name, p.budget)
	if len(schemas) == 0 && isNamed {
		return nil, named
	}
	if len(schemas) == 0 || slices.ContainsFunc(schemas, func(schema *node) bool { return schema.kinds == 0 }) {
		return nil, undeclared
	}
	var result *shape
	for _, schema := range schemas {
		result = p.join(allParts, result, p.shapeOf(schema, at.value))
	}
	return result, described
}

func (p *pruner) itemShape(n *node, at *cursor) (*shape, coverage) {
	schema := n.itemSchema(at.index)
	result := p.shapeOf(schema, at.value)
	if n.contains != nil && n.contains.prunes.has(kindOf(at.value[0])) {
		if p.satisfies(n.contains, at.value) {
			return p.join(allParts, result, p.shapeOf(n.contains, at.value)), described
		}
		if schema == nil {
			return noMembers, named
		}
	}
	if schema == nil {
		return nil, named
	}
	return result, described
}
