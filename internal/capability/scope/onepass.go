package scope

import "math/bits"

// Most schemas describe each object and array in only one way. Such a value can be pruned and validated as it is read,
// and no part of it has to be measured before it is entered. That reads each byte once, and not once for each level of
// nesting in each of two passes.
//
// The one pass can only accept. If it finds a fault, or has to leave a part to the general pruner, it sets
// needsValidation. The validator then judges the whole pruned value, and words the faults.

// onePass prunes and validates the value that starts at offset in the data, and returns the offset of its end.
// A nil schema accepts any value. The end means nothing once the budget is used up.
func (p *pruner) onePass(n *node, offset int) (end int) {
	rest := p.output.data[offset:]
	kind := kindOf(rest[0])
	declaresContents := n != nil && kind.isContainer() && n.prunes.has(kind)
	if declaresContents {
		if plain := n.plainFor(kind); plain != nil {
			if len(p.path) > maxValueDepth {
				p.exhaust()
			}
			if kind == objectKind {
				return p.onePassObject(plain, offset)
			}
			return p.onePassArray(plain, offset)
		}
	}
	raw := rest[:p.valueLength(rest)]
	if declaresContents && !p.keepsAll {
		p.value(p.shapeOf(n, raw), raw, offset)
		p.needsValidation = true
	} else if n != nil && !p.needsValidation && !n.acceptsEvery(kind) {
		p.needsValidation = !p.validator.try(n, raw, nil)
	}
	return offset + len(raw)
}

func (p *pruner) onePassObject(n *node, offset int) (end int) {
	data := p.output.data
	object := objectCuts{end: offset + 1}
	kept := 0
	// present has a bit for each slot. A plain schema gives slots only to the names that it requires.
	var present uint64 = 1
	start := skipSeparators(data, offset+1)
	for data[start] != '}' && p.spend(2*stepWork) {
		nameEnd := start + p.stringLength(data[start:])
		name := p.text(data[start:nameEnd])
		valueStart := skipSeparators(data, nameEnd)
		entry, isNamed := n.properties[string(name)]
		schema := entry.schema
		if schema == nil {
			schema = n.additional
		}
		p.path = append(p.path, memberStep(name))
		if isDeclared := schema == nil && isNamed || schema != nil && schema.kinds != 0; isDeclared || p.keepsAll {
			p.output.keepMember(&object, start, valueStart)
			object.end = p.onePass(schema, valueStart)
			kept++
			present |= 1 << entry.slot
		} else {
			p.withhold()
			p.output.dropMember(&object, valueStart+p.valueLength(data[valueStart:]))
		}
		p.path = p.path[:len(p.path)-1]
		if p.exhausted() {
			break
		}
		start = skipSeparators(data, object.end)
	}
	if bits.OnesCount64(present) != 1+n.slots || !within(kept, n.minProperties, n.maxProperties) {
		p.needsValidation = true
	}
	return start + 1
}

func (p *pruner) onePassArray(n *node, offset int) (end int) {
	data := p.output.data
	count := 0
	start := skipSeparators(data, offset+1)
	for ; data[start] != ']' && p.spend(stepWork); count++ {
		p.path = append(p.path, step{index: count})
		end = p.onePass(n.itemSchema(count), start)
		p.path = p.path[:len(p.path)-1]
		if p.exhausted() {
			break
		}
		start = skipSeparators(data, end)
	}
	if !within(count, n.minItems, n.maxItems) {
		p.needsValidation = true
	}
	return start + 1
}

func within(count int, least, most *int) bool {
	return (least == nil || count >= *least) && (most == nil || count <= *most)
}

// acceptsEvery reports whether the kind of a value is enough to show that it is valid.
func (n *node) acceptsEvery(kind valueKind) bool {
	return (n.kinds &^ n.asserts &^ n.inspects).has(kind) && !n.combines
}

// plainFor returns the one schema that says all that n says about an object or an array, if that schema needs to see
// each member or item only once. It follows a $ref, and a union that has one branch for the kind. Otherwise it is nil.
func (n *node) plainFor(kind valueKind) *node {
	switch {
	case !n.kinds.has(kind) || n.asserts.has(kind) || n.unevaluated[kind] != nil:
		return nil
	case !n.combines:
		if len(n.patterns) > 0 || n.propertyNames != nil || len(n.dependents) > 0 || n.contains != nil || n.slots > 63 {
			return nil
		}
		return n
	case n.inspects.has(kind) || n.not != nil || n.condition != nil || len(n.dependents) > 0:
		return nil
	}
	var only *node
	if len(n.allOf) == 1 && len(n.unions) == 0 {
		only = n.allOf[0]
	} else if len(n.allOf) == 0 && len(n.unions) == 1 && len(n.unions[0].byKind[kind]) == 1 {
		only = n.unions[0].byKind[kind][0]
	}
	if only == nil || !only.prunes.has(kind) {
		return nil
	}
	return only.plainFor(kind)
}
