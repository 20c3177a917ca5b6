package scope

import (
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// graph turns the library's compiled schemas into nodes. It is dropped once the nodes are complete, so that a Schema
// does not keep the document or the library's structures in memory.
type graph struct {
	doc *document
	// nodes starts with the root.
	nodes    []*node
	bySource map[*jsonschema.Schema]*node
	sources  map[*node]*jsonschema.Schema
}

func newGraph(doc *document, root *jsonschema.Schema) *graph {
	g := &graph{doc: doc, bySource: map[*jsonschema.Schema]*node{}, sources: map[*node]*jsonschema.Schema{}}
	g.node(root)
	// Filling one node appends the nodes of its subschemas.
	for i := 0; i < len(g.nodes); i++ {
		g.fill(g.nodes[i])
	}
	return g
}

// pointer returns the JSON Pointer of n in the document.
func (g *graph) pointer(n *node) string { return fragment(g.sources[n].Location) }

// written returns n's keywords as the document has them. It is nil for true and false.
func (g *graph) written(n *node) keywords {
	if g.sources[n].Bool != nil {
		return nil
	}
	return g.doc.objects[g.pointer(n)]
}

// ref returns the target of n's $ref, or nil.
func (g *graph) ref(n *node) *node { return g.bySource[g.sources[n].Ref] }

// node returns the node for a schema, and makes an empty one the first time.
func (g *graph) node(source *jsonschema.Schema) *node {
	if source == nil {
		return nil
	}
	n, known := g.bySource[source]
	if !known {
		n = new(node)
		n.own.node = n
		g.bySource[source] = n
		g.sources[n] = source
		g.nodes = append(g.nodes, n)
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

// schemaOrBool reads a keyword that the library holds as nil, a bool or a schema.
func (g *graph) schemaOrBool(keyword any) *node {
	if allowed, ok := keyword.(bool); ok {
		return g.node(&jsonschema.Schema{Bool: &allowed, Location: baseURL + "#"})
	}
	source, _ := keyword.(*jsonschema.Schema)
	return g.node(source)
}

func (g *graph) fill(n *node) {
	s := g.sources[n]
	if !isLocal(s) {
		return
	}
	if s.Ref != nil && s.DraftVersion < 2019 {
		// These drafts ignore the keywords beside $ref, but the library compiles some of them.
		s = &jsonschema.Schema{DraftVersion: s.DraftVersion, Ref: s.Ref}
	}
	n.assertions = newAssertions(s)
	n.nullable = g.written(n)["nullable"] == true
	if s.Ref != nil {
		n.allOf = []*node{g.node(s.Ref)}
	}
	n.allOf = append(n.allOf, g.list(s.AllOf)...)
	if len(s.AnyOf) > 0 {
		n.unions = append(n.unions, &union{branches: g.list(s.AnyOf)})
	}
	if len(s.OneOf) > 0 {
		n.unions = append(n.unions, &union{branches: g.list(s.OneOf), exclusive: true})
	}
	n.not = g.node(s.Not)
	n.condition = g.node(s.If)
	n.then = g.node(s.Then)
	n.otherwise = g.node(s.Else)
	g.fillObject(n, s)
	g.fillDependents(n, s)
	g.fillArray(n, s)

	n.combines = len(n.sameValue()) > 0 || n.not != nil
	n.inspects = n.declared()
	if n.propertyNames != nil || n.minProperties != nil || n.maxProperties != nil {
		n.inspects |= 1 << objectKind
	}
	if n.minItems != nil || n.maxItems != nil {
		n.inspects |= 1 << arrayKind
	}
}

func (g *graph) fillObject(n *node, s *jsonschema.Schema) {
	n.properties = make(map[string]property, len(s.Properties))
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		n.properties[name] = property{schema: g.node(s.Properties[name])}
	}
	for expression, source := range s.PatternProperties {
		n.patterns = append(n.patterns, patternProperty{expression.(*pattern), g.node(source)})
	}
	slices.SortFunc(n.patterns, func(a, b patternProperty) int {
		return strings.Compare(a.pattern.text, b.pattern.text)
	})
	n.additional = g.schemaOrBool(s.AdditionalProperties)
	n.unevaluated[objectKind] = g.node(s.UnevaluatedProperties)
	n.propertyNames = g.node(s.PropertyNames)
	n.minProperties = s.MinProperties
	n.maxProperties = s.MaxProperties
	n.required = s.Required
	n.assignSlots(s.Required...)
}

func (g *graph) fillDependents(n *node, s *jsonschema.Schema) {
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
	for _, d := range n.dependents {
		n.assignSlots(d.name)
		n.assignSlots(d.required...)
	}
}

func (n *node) assignSlots(names ...string) {
	for _, name := range names {
		if p := n.properties[name]; p.slot == 0 {
			n.slots++
			n.properties[name] = property{p.schema, n.slots}
		}
	}
}

func (g *graph) fillArray(n *node, s *jsonschema.Schema) {
	switch items := s.Items.(type) {
	case []*jsonschema.Schema:
		n.prefix = g.list(items)
		n.items = g.schemaOrBool(s.AdditionalItems)
	case *jsonschema.Schema:
		n.items = g.node(items)
	default:
		n.prefix = g.list(s.PrefixItems)
		n.items = g.node(s.Items2020)
	}
	n.unevaluated[arrayKind] = g.node(s.UnevaluatedItems)
	n.minItems = s.MinItems
	n.maxItems = s.MaxItems
	n.contains = g.node(s.Contains)
	n.minContains = s.MinContains
	n.maxContains = s.MaxContains
	n.containsEvaluates = s.DraftVersion >= 2020
}
