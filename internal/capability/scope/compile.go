package scope

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// baseURL stands for the schema that is being compiled. It has a path, so that a relative $ref resolves to another URL,
// which is then refused.
const baseURL = "imdp://manifest/schema"

const remoteRef = "points outside the schema; copy its target under $defs and refer to it as #/$defs/NAME"

// Schema is a compiled JSON Schema. It never changes, so it is safe for concurrent use.
// A nil *Schema accepts any value and keeps it whole.
type Schema struct{ root *node }

// PropertyNames returns the set of names that the schema mentions for the properties of the value itself, in any of
// its branches. A nil schema mentions none.
func (s *Schema) PropertyNames() map[string]bool {
	names := map[string]bool{}
	visited := map[*node]bool{}
	var visit func(nodes ...*node)
	visit = func(nodes ...*node) {
		for _, n := range nodes {
			if visited[n] {
				continue
			}
			visited[n] = true
			for name := range n.properties {
				names[name] = true
			}
			visit(n.allOf...)
			for _, u := range n.unions {
				visit(u.branches...)
			}
		}
	}
	if s != nil {
		visit(s.root)
	}
	return names
}

// Compiler compiles schemas that share a limit on memory, such as those of one manifest. It never loads a file or a
// URL. Its errors give the pointer of the keyword at fault and say how to fix it. It is not safe for concurrent use.
type Compiler struct {
	// MaxMemory is roughly how many bytes the compiled schemas may take together. Zero means no limit.
	MaxMemory int
	// memory also counts the schemas that were refused, so that the limit bounds the time too.
	memory int
}

// Input compiles the schema of an input context type. It refuses everything that Output does, and also schemas by which
// a value cannot be pruned safely.
func (c *Compiler) Input(schemaJSON []byte) (*Schema, error) {
	return schemaOf(c.compile(schemaJSON, true))
}

// Output compiles a schema that is only used for validation.
func (c *Compiler) Output(schemaJSON []byte) (*Schema, error) {
	return schemaOf(c.compile(schemaJSON, false))
}

// Memory estimates how many bytes the schemas that were compiled so far take.
func (c *Compiler) Memory() int { return c.memory }

func schemaOf(g *graph, err error) (*Schema, error) {
	if err != nil {
		return nil, err
	}
	return &Schema{root: g.nodes[0]}, nil
}

func (c *Compiler) compile(schemaJSON []byte, isInput bool) (*graph, error) {
	if err := c.reserve(len(schemaJSON)); err != nil {
		return nil, err
	}
	doc, err := readDocument(schemaJSON)
	if err := errors.Join(err, c.reserve(doc.memory())); err != nil {
		return nil, err
	}
	doc.normalize()

	patterns := patternCompiler{known: map[string]*pattern{}}
	library := jsonschema.NewCompiler()
	library.DefaultDraft(jsonschema.Draft2020)
	library.UseLoader(nil) // The default loader reads files.
	library.UseRegexpEngine(patterns.compile)
	if err := library.AddResource(baseURL, doc.root); err != nil {
		return nil, doc.explain(err)
	}
	root, err := library.Compile(baseURL)
	if err := c.reserve(patterns.memory); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, doc.explain(err)
	}

	g := newGraph(doc, root)
	for _, n := range g.nodes {
		if err := g.checkRefs(n); err != nil {
			return nil, err
		}
		if err := g.checkIgnoredKeywords(n); isInput && err != nil {
			return nil, err
		}
	}
	return g, g.analyse(isInput)
}

func (c *Compiler) reserve(memory int) error {
	c.memory += memory
	if c.MaxMemory > 0 && c.memory > c.MaxMemory {
		return problem("", "does not fit in the %d MiB that a manifest's schemas may take together; use fewer or "+
			"smaller schemas", c.MaxMemory>>20)
	}
	return nil
}

func (g *graph) checkRefs(n *node) error {
	// The library has the drafts' own schemas built in, so it resolves a $ref to one of them without a loader.
	if ref := g.sources[n].Ref; ref != nil && !isLocal(ref) {
		return problem(g.pointer(n)+"/$ref", remoteRef)
	}
	if keyword := firstOf(g.written(n), "$dynamicRef", "$recursiveRef"); keyword != "" {
		return problem(g.pointer(n)+"/"+keyword, "has no fixed target; use $ref")
	}
	return nil
}

// laterKeywords are the keywords that declare fields and that draft 4 lacks, each with the first draft that has it.
var laterKeywords = []struct {
	name  string
	since int
}{
	{"contains", 6},
	{"if", 7},
	{"dependentSchemas", 2019},
	{"unevaluatedProperties", 2019},
	{"unevaluatedItems", 2019},
	{"prefixItems", 2020},
}

// checkIgnoredKeywords refuses keywords that seem to declare fields, but that the schema's draft ignores. Pruning would
// not see them, and an object without declarations is sent whole.
func (g *graph) checkIgnoredKeywords(n *node) error {
	source := g.sources[n]
	written := g.written(n)
	for _, keyword := range laterKeywords {
		if source.DraftVersion < keyword.since && written[keyword.name] != nil {
			return problem(g.pointer(n)+"/"+keyword.name,
				"is ignored by the draft that $schema names; remove $schema to use draft 2020-12")
		}
	}
	if source.DraftVersion >= 2019 || source.Ref == nil {
		return nil
	}
	keyword := firstOf(written, "properties", "required", "additionalProperties", "patternProperties",
		"items", "contains", "allOf", "anyOf", "oneOf", "if", "dependencies")
	if keyword != "" {
		return problem(g.pointer(n)+"/"+keyword,
			"is ignored beside $ref in the draft that $schema names; move the $ref into allOf")
	}
	return nil
}

// firstOf returns the first of the names that the schema has, or "".
func firstOf(schema keywords, names ...string) string {
	for _, name := range names {
		if _, ok := schema[name]; ok {
			return name
		}
	}
	return ""
}

func isLocal(s *jsonschema.Schema) bool { return strings.HasPrefix(s.Location, baseURL+"#") }

// fragment returns the JSON Pointer at the end of a URL.
func fragment(location string) string {
	_, escaped, _ := strings.Cut(location, "#")
	pointer, err := url.PathUnescape(escaped)
	if err != nil {
		return escaped
	}
	return pointer
}

// problem makes the error for a part of a schema. It quotes the pointer, because a peer chose the names in it.
func problem(pointer, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if pointer == "" {
		return errors.New("the schema " + message)
	}
	return fmt.Errorf("%q in the schema %s", pointer, message)
}
