package scope

import "slices"

const (
	maxHeight    = 32
	maxShapeSize = 200_000
)

// analyse works out what follows from the schemas that apply to the same value
// as n, of which n is the depth-th in a chain.
func (g *graph) analyse(n *node, depth int) error {
	switch {
	case n.height > 0:
		return nil
	case n.height < 0:
		return n.problem(
			"",
			"refers to itself without descending into the value; put the recursive $ref under properties or items",
		)
	case depth > maxHeight:
		return n.tooHigh()
	}
	n.height = -1
	parts, height := n.sameValue(), 0
	for _, part := range append(parts, n.not) {
		if part == nil {
			continue
		}
		if err := g.analyse(part, depth+1); err != nil {
			return err
		}
		height = max(height, part.height)
	}
	if n.height = height + 1; n.height > maxHeight {
		return n.tooHigh()
	}
	n.kinds = n.possibleKinds()
	for kind := range kindCount {
		n.effective[kind] = n.decider(kind)
		if kind.isContainer() && n.kinds.has(kind) {
			g.collectShape(n, parts, kind)
		}
	}
	if g.shapeSize > maxShapeSize {
		return n.problem("", "combines too many schemas; use fewer allOf, anyOf and oneOf branches")
	}
	return nil
}

func (n *node) tooHigh() error {
	return n.problem(
		"",
		"is in a chain of more than %d $ref, allOf, anyOf or oneOf for one value; flatten it",
		maxHeight,
	)
}

func (n *node) possibleKinds() kindSet {
	kinds := n.ownKinds
	for _, part := range n.allOf {
		kinds &= part.kinds
	}
	for _, branches := range [][]*node{n.anyOf, n.oneOf} {
		var union kindSet
		for _, branch := range branches {
			union |= branch.kinds
		}
		if len(branches) > 0 {
			kinds &= union
		}
	}
	if n.not != nil && n.not.source.Bool != nil && *n.not.source.Bool {
		return 0 // zod's way to write false
	}
	return kinds
}

// decider skips over nodes that only pass a value of this kind on to one other.
// That spares a second reading of the value, and gives that node's precise errors.
func (n *node) decider(kind valueKind) *node {
	if !n.kinds.has(kind) || n.asserts.has(kind) || n.not != nil || n.cond != nil ||
		kind.isContainer() && (n.looks[kind] || n.unevaluated[kind] != nil) {
		return n
	}
	candidates := slices.DeleteFunc(
		slices.Concat(n.allOf, n.anyOf, n.oneOf),
		func(c *node) bool { return !c.kinds.has(kind) },
	)
	if len(candidates) != 1 {
		return n
	}
	return candidates[0].effective[kind]
}

// collectShape takes the union of declarations. A branch that declares nothing,
// such as the null of an optional model, adds nothing and so opens nothing.
func (g *graph) collectShape(n *node, parts []*node, kind valueKind) {
	if n.declares(kind) {
		n.shape[kind] = []*node{n}
	}
	known := map[*node]bool{}
	for _, part := range parts {
		if g.shapeSize += len(part.shape[kind]); g.shapeSize > maxShapeSize {
			return
		}
		for _, member := range part.shape[kind] {
			if !known[member] {
				known[member], n.shape[kind] = true, append(n.shape[kind], member)
			}
		}
	}
}
