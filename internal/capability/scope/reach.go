package scope

import "slices"

// CanHold reports whether some valid value may still have something at the given keys once it is pruned. It is false
// only if that is certain. Where the answer depends on the branches that a value satisfies, it is true.
func (s *Schema) CanHold(keys []string) bool {
	if s == nil {
		return true
	}
	nodes := []*node{s.root}
	for _, key := range keys {
		var inside []*node
		for _, n := range nodes {
			schemas, whole := n.schemasAt(key)
			if whole {
				return true
			}
			for _, schema := range schemas {
				if schema.kinds != 0 && !slices.Contains(inside, schema) {
					inside = append(inside, schema)
				}
			}
		}
		nodes = inside
	}
	return len(nodes) > 0
}

// schemasAt returns the schemas that any part of n has for a member or an item. Whole says that it may be kept with no
// schema at all, or that n's patterns were too costly to tell.
func (n *node) schemasAt(key string) (schemas []*node, whole bool) {
	index := arrayIndex(key)
	asMember, asItem := n.kinds.has(objectKind), n.kinds.has(arrayKind) && index >= 0
	work := budgetFor([]byte(key))
	for _, part := range n.allParts() {
		if asMember {
			entry, isNamed := part.properties[key]
			own := part.appendMemberSchemas(nil, entry, []byte(key), work)
			whole = whole || work.exhausted() || isNamed && len(own) == 0 || part.keepsWhole(objectKind, part == n)
			schemas = append(append(schemas, own...), part.unevaluated[objectKind])
		}
		if asItem {
			item := part.itemSchema(index)
			whole = whole || item == nil && part.declared().has(arrayKind) || part.keepsWhole(arrayKind, part == n)
			schemas = append(schemas, item)
		}
	}
	return slices.DeleteFunc(schemas, func(schema *node) bool { return schema == nil }), whole
}

// keepsWhole reports whether n, or a branch of one of its unions, says nothing of the contents of a value. A node that
// is only a part of the value's schema does not keep it whole by itself.
func (n *node) keepsWhole(kind valueKind, isTop bool) bool {
	isOpen := func(branch *node) bool { return branch.kinds.has(kind) && !branch.prunes.has(kind) }
	return isTop && isOpen(n) || slices.ContainsFunc(n.unions, func(u *union) bool {
		return slices.ContainsFunc(u.branches, func(branch *node) bool {
			return isOpen(branch) && (branch.stated.has(kind) || branch.acceptsAnything())
		})
	})
}

// allParts lists n and every schema that describes the same value, at any depth.
func (n *node) allParts() []*node {
	parts, seen := []*node{n}, map[*node]bool{n: true}
	for i := 0; i < len(parts); i++ {
		for _, part := range parts[i].sameValue() {
			if !seen[part] {
				seen[part] = true
				parts = append(parts, part)
			}
		}
	}
	return parts
}
