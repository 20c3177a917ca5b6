package scope

import "slices"

// maxChain is the longest allowed chain of schemas that apply to one value.
const maxChain = 32

// analyse fills in the fields of each node that depend on other nodes.
func (g *graph) analyse(isInput bool) error {
	sorted := nodeSorter{graph: g, heights: map[*node]int{}}
	for _, n := range g.nodes {
		if err := sorted.visit(n); err != nil {
			return err
		}
	}
	for _, n := range sorted.partsFirst {
		if n.typed {
			n.stated = n.ownKinds
		}
		// A model without fields is not a free-form object, so as a branch it must not keep everything.
		if _, isModel := g.written(n)["properties"]; isModel && !n.declared().has(objectKind) {
			n.stated &^= 1 << objectKind
		}
		for _, part := range n.sameValue() {
			n.stated |= part.stated
		}
	}
	if isInput {
		g.implyTypes(sorted.partsFirst)
	}
	for _, n := range sorted.partsFirst {
		n.deriveKinds()
		for _, u := range n.unions {
			g.findTag(n, u)
		}
	}
	return nil
}

// nodeSorter lists the nodes so that each comes after the schemas that it has for the same value.
type nodeSorter struct {
	*graph
	partsFirst []*node
	// heights holds the length of the longest chain that starts at each node, or 0 while the node is being visited.
	heights map[*node]int
}

func (s *nodeSorter) visit(n *node) error {
	height, visited := s.heights[n]
	switch {
	case height > 0:
		return nil
	case visited:
		return problem(s.pointer(n),
			"refers to itself without descending into the value; put the recursive $ref under properties or items")
	}
	s.heights[n] = 0
	parts := n.sameValue()
	if n.not != nil {
		parts = append(parts, n.not)
	}
	for _, part := range parts {
		if err := s.visit(part); err != nil {
			return err
		}
		height = max(height, s.heights[part])
	}
	if height >= maxChain {
		return problem(s.pointer(n),
			"is in a chain of more than %d $ref, allOf, anyOf or oneOf for one value; flatten it", maxChain)
	}
	s.heights[n] = height + 1
	s.partsFirst = append(s.partsFirst, n)
	return nil
}

// implyTypes makes an input schema that declares members or items, but has no type, describe an object or an array.
// In plain JSON Schema it would accept any string, and a string can hold the very fields that pruning would drop.
// Null stays valid because it holds nothing, and so does any kind that a schema for the same value states.
func (g *graph) implyTypes(partsFirst []*node) {
	inherited := map[*node]kindSet{}
	for _, n := range slices.Backward(partsFirst) {
		allowed := inherited[n]
		if n.typed {
			allowed |= n.ownKinds
		} else if n.declared() != 0 {
			n.ownKinds = n.declared() | n.stated | allowed | 1<<nullKind
		}
		var statedOnce, statedTwice kindSet
		for _, part := range n.allOf {
			statedTwice |= statedOnce & part.stated
			statedOnce |= part.stated
		}
		for _, part := range n.sameValue() {
			// A part inherits what the other parts of allOf state. What it states itself may come from one of its
			// branches, and must not reach the other branches.
			statedByOthers := statedTwice | statedOnce&^part.stated
			// The target of a $ref may be used in other places too, so it inherits nothing.
			if part != g.ref(n) {
				inherited[part] |= allowed | statedByOthers
			}
		}
		// These two only test the value.
		inherited[n.not] = allKinds
		inherited[n.condition] = allKinds
	}
}

// deriveKinds sets n.kinds, n.prunes and the byKind of n's unions.
func (n *node) deriveKinds() {
	n.kinds = n.ownKinds
	for _, part := range n.allOf {
		n.kinds &= part.kinds
	}
	for _, u := range n.unions {
		for kind := range kindCount {
			u.byKind[kind] = slices.DeleteFunc(slices.Clone(u.branches), func(branch *node) bool {
				return !branch.kinds.has(kind)
			})
			if len(u.byKind[kind]) == 0 {
				n.kinds &^= 1 << kind
			}
		}
	}
	if n.not != nil && n.not.acceptsAnything() {
		n.kinds = 0 // This is how zod writes false.
	}
	if n.nullable {
		n.kinds |= 1 << nullKind
	}
	n.prunes = n.declared()
	for _, part := range n.sameValue() {
		n.prunes |= part.prunes
	}
	n.prunes &= n.kinds
}
