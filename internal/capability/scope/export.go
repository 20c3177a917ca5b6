package scope

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Exporter rewrites input schemas of any draft as parts of one draft 2020-12 schema, for clients such as those of MCP.
// The result is for guidance. The sidecar applies the original schemas.
type Exporter struct {
	// Definitions holds the target of every $ref. The caller must put it under $defs at the root of the whole schema.
	Definitions map[string]jsontext.Value
}

// Export returns one schema, which is always an object. The name is used if the schema refers to its own root.
// A description that is not empty replaces the schema's own.
func (e *Exporter) Export(schemaJSON []byte, name, description string) (jsontext.Value, error) {
	g, err := new(Compiler).compile(schemaJSON, true)
	if err != nil {
		return nil, err
	}
	if e.Definitions == nil {
		e.Definitions = map[string]jsontext.Value{}
	}
	x := export{Exporter: e, graph: g, rootName: name, names: map[*node]string{}, order: map[string][]string{}}
	x.recordOrder(unlimitedScanner(), g.doc.raw, "")
	x.usesUnevaluatedItems = slices.ContainsFunc(g.nodes, func(n *node) bool { return n.unevaluated[arrayKind] != nil })

	// Clients show a model the type of an argument, so a root that only refers to a definition is replaced by it.
	root := g.nodes[0]
	for g.ref(root) != nil && len(root.sameValue()) == 1 && root.not == nil &&
		!root.typed && !root.nullable && root.asserts|root.inspects == 0 {
		root = g.ref(root)
	}
	for _, n := range g.nodes {
		x.names[g.ref(n)] = ""
	}
	schema := x.body(root, false)
	if description != "" {
		schema["description"] = description
	}
	if schema["type"] == nil && !root.stated.has(nullKind) && !root.nullable {
		switch root.kinds &^ (1 << nullKind) {
		case 1 << objectKind:
			schema["type"] = "object"
		case 1 << arrayKind:
			schema["type"] = "array"
		}
	}
	return encode(schema), nil
}

var unsafeInName = regexp.MustCompile(`[^\w.-]+`)

// define adds a node to the definitions, under an unused name that needs no escaping in a $ref.
func (x *export) define(n *node) {
	base := unsafeInName.ReplaceAllString(cmp.Or(jsontext.Pointer(x.pointer(n)).LastToken(), x.rootName), "_")
	name := base
	for suffix := len(x.Definitions) + 1; x.Definitions[name] != nil; suffix++ {
		name = base + "_" + strconv.Itoa(suffix)
	}
	// The name is taken first, because the body may refer to this definition and add others.
	x.names[n] = name
	x.Definitions[name] = jsontext.Value("{}")
	x.Definitions[name] = encode(x.body(n, false))
}

// export is the state of one call of Export.
type export struct {
	*Exporter
	*graph
	rootName string
	// names has a key for each target of a $ref. The name is empty until the target has been defined.
	names map[*node]string
	// order holds the names of each object's members as they were written. Models fill in arguments in that order.
	order                map[string][]string
	usesUnevaluatedItems bool
}

func (x *export) recordOrder(s *scanner, raw []byte, at jsontext.Pointer) {
	if !kindOf(raw[0]).isContainer() {
		return
	}
	for entry := s.open(raw); entry.next(); {
		token := string(entry.name)
		if entry.quotedName == nil {
			token = strconv.Itoa(entry.index)
		}
		x.order[string(at)] = append(x.order[string(at)], token)
		x.recordOrder(s, entry.value, at.AppendToken(token))
	}
}

// schema returns a subschema, or a $ref to it if it is a definition. If exact is set, the subschema is used as a test,
// so that making it more lenient could make the whole schema stricter.
func (x *export) schema(n *node, exact bool) keywords {
	name, isTarget := x.names[n]
	if !isTarget {
		return x.body(n, exact)
	}
	if name == "" {
		x.define(n)
	}
	return keywords{"$ref": "#/$defs/" + x.names[n]}
}

func (x *export) list(nodes []*node, exact bool) []keywords {
	schemas := make([]keywords, len(nodes))
	for i, n := range nodes {
		schemas[i] = x.schema(n, exact)
	}
	return schemas
}

// set adds a keyword that holds one subschema, unless n is nil.
func (x *export) set(schema keywords, keyword string, n *node, exact bool) {
	if n != nil {
		schema[keyword] = x.schema(n, exact)
	}
}

// setRest is like set, for the keywords where clients expect true and false.
func (x *export) setRest(schema keywords, keyword string, n *node, exact bool) {
	if n != nil && x.sources[n].Bool != nil {
		schema[keyword] = *x.sources[n].Bool
		return
	}
	x.set(schema, keyword, n, exact)
}

func (x *export) body(n *node, exact bool) keywords {
	if allowed := x.sources[n].Bool; allowed != nil && !*allowed {
		return keywords{"not": keywords{}}
	}
	schema := keywords{}
	x.addAssertions(schema, n, exact)
	x.addCombinations(schema, n, exact)
	x.addObject(schema, n, exact)
	x.addArray(schema, n, exact)
	if n.nullable {
		schema = allowNull(schema, n)
	}
	for keyword, value := range x.written(n) {
		if schema[keyword] == nil && isAnnotation(keyword, value) {
			schema[keyword] = value
		}
	}
	return schema
}

// assertionKeywords mean the same in every draft, apart from the flags of draft 4.
var assertionKeywords = []string{
	"type", "enum", "required", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
	"minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties",
}

// isAnnotation reports whether a keyword is worth passing on although it has no effect on what is valid.
func isAnnotation(keyword string, value any) bool {
	switch keyword {
	case "default", "examples":
		return true
	case "id", "const", "nullable", "minContains", "maxContains":
		return false
	case "x-mcp-header":
		// It would let a peer make clients copy values into HTTP headers, where logs can see them.
		return false
	}
	switch value.(type) {
	case keywords, []any:
		// It could hold a $ref whose target has moved.
		return false
	}
	return !strings.HasPrefix(keyword, "$") &&
		!slices.Contains(assertionKeywords, keyword) && !slices.Contains(SchemaKeywords, keyword)
}

func (x *export) addAssertions(schema keywords, n *node, exact bool) {
	source := x.sources[n]
	if source.Ref != nil && source.DraftVersion < 2019 {
		return
	}
	written := x.written(n)
	for _, keyword := range assertionKeywords {
		if value, ok := written[keyword]; ok {
			schema[keyword] = value
		}
	}
	if source.Const != nil {
		schema["const"] = *source.Const
	}
	for exclusive, inclusive := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if schema[exclusive] == true {
			schema[exclusive] = schema[inclusive]
			delete(schema, inclusive)
		}
	}
	// A client that cannot compile a pattern refuses the whole tool, and many have no lookarounds.
	if n.pattern != nil && !exact {
		if _, err := regexp.Compile(n.pattern.text); err != nil {
			description, _ := written["description"].(string)
			schema["description"] = strings.TrimSpace(description + " Must match the pattern " + n.pattern.text)
			delete(schema, "pattern")
		}
	}
}

func (x *export) addCombinations(schema keywords, n *node, exact bool) {
	allOf := n.allOf
	if x.ref(n) != nil {
		schema["$ref"] = x.schema(allOf[0], exact)["$ref"]
		allOf = allOf[1:]
	}
	if len(allOf) > 0 {
		schema["allOf"] = x.list(allOf, exact)
	}
	for _, u := range n.unions {
		// With OpenAPI's discriminator, which clients do not know, a value may be valid under several branches.
		isDiscriminated := u.byTag != nil && x.written(n)["discriminator"] != nil && len(n.unions) == 1
		if u.exclusive && !isDiscriminated {
			schema["oneOf"] = x.list(u.branches, true)
		} else {
			schema["anyOf"] = x.list(u.branches, exact)
		}
	}
	x.set(schema, "not", n.not, true)
	x.set(schema, "if", n.condition, true)
	x.set(schema, "then", n.then, exact)
	x.set(schema, "else", n.otherwise, exact)
}

func (x *export) addObject(schema keywords, n *node, exact bool) {
	var properties [][]byte
	for _, name := range x.order[x.pointer(n)+"/properties"] {
		if p := n.properties[name]; p.schema != nil {
			properties = append(properties, slices.Concat(encode(name), []byte(":"), encode(x.schema(p.schema, exact))))
		}
	}
	if properties != nil {
		object := slices.Concat([]byte("{"), bytes.Join(properties, []byte(",")), []byte("}"))
		schema["properties"] = stdjson.RawMessage(object)
	}
	for _, p := range n.patterns {
		setMember(schema, "patternProperties", p.pattern.text, x.schema(p.schema, exact))
	}
	for _, d := range n.dependents {
		if d.schema != nil {
			setMember(schema, "dependentSchemas", d.name, x.schema(d.schema, exact))
		} else if d.required != nil {
			setMember(schema, "dependentRequired", d.name, d.required)
		}
	}
	x.set(schema, "propertyNames", n.propertyNames, exact)
	x.setRest(schema, "additionalProperties", n.additional, exact)
	x.setRest(schema, "unevaluatedProperties", n.unevaluated[objectKind], exact)
}

// setMember adds a member to the object that a keyword holds.
func setMember(schema keywords, keyword, name string, value any) {
	if schema[keyword] == nil {
		schema[keyword] = keywords{}
	}
	schema[keyword].(keywords)[name] = value
}

func (x *export) addArray(schema keywords, n *node, exact bool) {
	if len(n.prefix) > 0 {
		schema["prefixItems"] = x.list(n.prefix, exact)
	}
	// Some clients insist that an array has items, and that it is an object.
	if n.typed && n.ownKinds.has(arrayKind) && !x.usesUnevaluatedItems {
		schema["items"] = keywords{}
	}
	x.set(schema, "items", n.items, exact)
	x.setRest(schema, "unevaluatedItems", n.unevaluated[arrayKind], exact)
	x.set(schema, "contains", n.contains, true)
	if n.minContains != nil {
		schema["minContains"] = *n.minContains
	}
	if n.maxContains != nil {
		schema["maxContains"] = *n.maxContains
	}
}

// allowNull says in plain JSON Schema what OpenAPI's nullable says.
func allowNull(schema keywords, n *node) keywords {
	if name, ok := schema["type"].(string); ok && name != "null" && !n.combines && n.choices == nil {
		schema["type"] = []string{name, "null"}
		return schema
	}
	return keywords{"anyOf": []keywords{schema, {"type": "null"}}}
}

// encode uses the standard library's encoder, which writes the Number values of a decoded schema as they were read.
func encode(value any) jsontext.Value {
	var out bytes.Buffer
	encoder := stdjson.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // The value was decoded from JSON, so it can be encoded.
	return bytes.TrimSpace(out.Bytes())
}
