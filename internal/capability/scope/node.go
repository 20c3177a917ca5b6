package scope

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// node is one subschema, with the differences between drafts ironed out.
type node struct {
	source *jsonschema.Schema
	assertions

	// Schemas for the same value. A $ref is the first of allOf.
	allOf, anyOf, oneOf       []*node
	not, cond, then, fallback *node
	dependents                []dependent

	// Schemas for an object's members. Every name that a keyword mentions is in properties.
	properties    map[string]property
	watched       int // how many properties have a slot
	required      []string
	patterns      []patternProperty
	patternWidth  int // of all the patterns together
	additional    *node
	propertyNames *node

	// Schemas for an array's items.
	prefix          []*node
	items, contains *node

	// unevaluated is indexed by objectKind and arrayKind, as are looks and shape.
	unevaluated [2]*node

	// kinds holds every kind of value that could be valid, and maybe more.
	kinds kindSet
	// looks says whether the node's own keywords concern the members or items.
	looks [2]bool
	// combines says whether the node has schemas for the same value.
	combines bool
	// effective is the node that decides a value of each kind: Model, for an object and anyOf[Model, null].
	effective [kindCount]*node
	// shape lists the nodes, among this one and those for the same value, that pruning obeys.
	shape [2][]*node
	// height is the longest chain of schemas for the same value; 0 until analysed, -1 meanwhile.
	height int
}

type property struct {
	schema *node
	// slot counts from 1 among the names whose presence some keyword asks about.
	slot int
}

type patternProperty struct {
	pattern *pattern
	schema  *node
}

// dependent is what follows from the presence of a member.
type dependent struct {
	name     string
	required []string
	schema   *node
}

// memberSchemas yields the schemas that n has for a member, whose entry in n.properties is p.
func (n *node) memberSchemas(p property, name []byte) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		matched := p.schema != nil
		if matched && !yield(p.schema) {
			return
		}
		for _, candidate := range n.patterns {
			if candidate.pattern.match(name) {
				if matched = true; !yield(candidate.schema) {
					return
				}
			}
		}
		if !matched && n.additional != nil {
			yield(n.additional)
		}
	}
}

func (n *node) itemSchema(index int) *node {
	if index < len(n.prefix) {
		return n.prefix[index]
	}
	return n.items
}

// graph turns the library's schemas into nodes.
type graph struct {
	bySource map[*jsonschema.Schema]*node
	nodes    []*node
	// shapeSize is the total length of the nodes' shapes.
	shapeSize int
}

func newGraph(root *jsonschema.Schema) *graph {
	g := &graph{bySource: map[*jsonschema.Schema]*node{}}
	g.node(root)
	for i := 0; i < len(g.nodes); i++ {
		g.fill(g.nodes[i])
	}
	return g
}

func (g *graph) node(source *jsonschema.Schema) *node {
	if source == nil {
		return nil
	}
	n, ok := g.bySource[source]
	if !ok {
		n = &node{source: source}
		g.bySource[source], g.nodes = n, append(g.nodes, n)
	}
	return n
}

func (g *graph) list(sources []*jsonschema.Schema) []*node {
	var nodes []*node
	for _, source := range sources {
		nodes = append(nodes, g.node(source))
	}
	return nodes
}

// schemaOrBool reads a keyword that the library keeps as nil, a bool or a schema.
func (g *graph) schemaOrBool(keyword any) *node {
	if allowed, ok := keyword.(bool); ok {
		return g.node(&jsonschema.Schema{Bool: &allowed, Location: baseURL + "#"})
	}
	source, _ := keyword.(*jsonschema.Schema)
	return g.node(source)
}

func (g *graph) fill(n *node) {
	if !isLocal(n.source) {
		return
	}
	if s := n.source; s.Ref != nil && s.DraftVersion < 2019 {
		// These drafts ignore what stands beside $ref, but the library still applies const.
		n.source = &jsonschema.Schema{Location: s.Location, DraftVersion: s.DraftVersion, Ref: s.Ref, Const: s.Const}
	}
	s := n.source
	n.assertions = newAssertions(s)
	if s.Ref != nil {
		n.allOf = []*node{g.node(s.Ref)}
	}
	n.allOf, n.anyOf, n.oneOf = append(n.allOf, g.list(s.AllOf)...), g.list(s.AnyOf), g.list(s.OneOf)
	n.not, n.cond, n.then, n.fallback = g.node(s.Not), g.node(s.If), g.node(s.Then), g.node(s.Else)
	n.unevaluated = [2]*node{g.node(s.UnevaluatedProperties), g.node(s.UnevaluatedItems)}
	g.fillObject(n)
	g.fillArray(n)
	n.combines = len(n.sameValue()) > 0 || n.not != nil
}

func (g *graph) fillObject(n *node) {
	s := n.source
	n.properties = make(map[string]property, len(s.Properties))
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		n.properties[name] = property{schema: g.node(s.Properties[name])}
	}
	for expression, source := range s.PatternProperties {
		compiled := expression.(*pattern)
		n.patterns = append(n.patterns, patternProperty{compiled, g.node(source)})
		n.patternWidth += compiled.width
	}
	slices.SortFunc(
		n.patterns,
		func(a, b patternProperty) int { return strings.Compare(a.pattern.text, b.pattern.text) },
	)
	n.additional, n.propertyNames = g.schemaOrBool(s.AdditionalProperties), g.node(s.PropertyNames)

	for name, consequence := range s.Dependencies {
		required, _ := consequence.([]string)
		n.dependents = append(n.dependents, dependent{name, required, g.schemaOrBool(consequence)})
	}
	for name, required := range s.DependentRequired {
		n.dependents = append(n.dependents, dependent{name: name, required: required})
	}
	for name, source := range s.DependentSchemas {
		n.dependents = append(n.dependents, dependent{name: name, schema: g.node(source)})
	}
	slices.SortStableFunc(n.dependents, func(a, b dependent) int { return strings.Compare(a.name, b.name) })

	n.required = s.Required
	n.watch(s.Required...)
	for _, d := range n.dependents {
		n.watch(d.name)
		n.watch(d.required...)
	}
	n.looks[objectKind] = n.declares(objectKind) || n.propertyNames != nil || s.MinProperties != nil ||
		s.MaxProperties != nil
}

func (n *node) watch(names ...string) {
	for _, name := range names {
		if p := n.properties[name]; p.slot == 0 {
			n.watched++
			n.properties[name] = property{p.schema, n.watched}
		}
	}
}

func (g *graph) fillArray(n *node) {
	s := n.source
	switch items := s.Items.(type) {
	case []*jsonschema.Schema:
		n.prefix, n.items = g.list(items), g.schemaOrBool(s.AdditionalItems)
	case *jsonschema.Schema:
		n.items = g.node(items)
	default:
		n.prefix, n.items = g.list(s.PrefixItems), g.node(s.Items2020)
	}
	n.contains = g.node(s.Contains)
	n.looks[arrayKind] = n.declares(arrayKind) || s.MinItems != nil || s.MaxItems != nil
}

// declares reports whether n's own keywords say which members an object has, or what an array's items are.
func (n *node) declares(kind valueKind) bool {
	if kind == arrayKind {
		return len(n.prefix) > 0 || n.items != nil || n.contains != nil
	}
	return len(n.properties) > 0 || len(n.patterns) > 0 || n.additional != nil || n.unevaluated[objectKind] != nil
}

// sameValue lists the schemas that describe the same value as n. It leaves out not, which declares nothing.
func (n *node) sameValue() []*node {
	parts := slices.Concat(n.allOf, n.anyOf, n.oneOf, []*node{n.cond, n.then, n.fallback})
	for _, d := range n.dependents {
		parts = append(parts, d.schema)
	}
	return slices.DeleteFunc(parts, func(part *node) bool { return part == nil })
}
