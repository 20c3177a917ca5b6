package scope

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// baseURL stands for the schema being compiled. It is hierarchical so that a
// relative $ref resolves to another URL, which is then refused.
const baseURL = "imdp://manifest/schema"

const remoteRef = "points outside the schema; copy its target under $defs and refer to it as #/$defs/NAME"

// Schema is a compiled JSON Schema. It is immutable and safe for concurrent
// use. A nil *Schema admits anything, whole.
type Schema struct{ root *node }

// CompileInput compiles the schema of an input context type. Beyond what
// CompileOutput refuses, it refuses schemas that cannot be pruned safely.
func CompileInput(schemaJSON []byte) (*Schema, error) {
	return compile(schemaJSON, checkRefs, checkPrunable)
}

// CompileOutput compiles a schema for validation only. It never loads anything,
// and its errors give the pointer of the keyword at fault and the mend.
func CompileOutput(schemaJSON []byte) (*Schema, error) { return compile(schemaJSON, checkRefs) }

// A rule inspects a node and the keywords as they were written.
type rule func(n *node, written map[string]any) error

func compile(schemaJSON []byte, rules ...rule) (*Schema, error) {
	doc, err := readDocument(schemaJSON)
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(nil) // the default reads files
	compiler.UseRegexpEngine(newPatternEngine())
	if err := compiler.AddResource(baseURL, doc.root); err != nil {
		return nil, doc.explain(err)
	}
	source, err := compiler.Compile(baseURL)
	if err != nil {
		return nil, doc.explain(err)
	}
	g := newGraph(source)
	for _, n := range g.nodes {
		var written map[string]any
		if n.source.Bool == nil {
			written = doc.objects[n.pointer()]
		}
		for _, check := range rules {
			if err := check(n, written); err != nil {
				return nil, err
			}
		}
	}
	for _, n := range g.nodes {
		if err := g.analyse(n, 1); err != nil {
			return nil, err
		}
	}
	return &Schema{root: g.nodes[0]}, nil
}

func checkRefs(n *node, written map[string]any) error {
	// The library has the drafts' own schemas built in, so a $ref to one gets past the loader.
	if ref := n.source.Ref; ref != nil && !isLocal(ref) {
		return n.problem("$ref", remoteRef)
	}
	if keyword := firstOf(written, "$dynamicRef", "$recursiveRef"); keyword != "" {
		return n.problem(keyword, "has no fixed target; use $ref")
	}
	return nil
}

// checkPrunable refuses keywords that seem to declare fields but that pruning
// would not see, since an object without declarations is kept whole.
func checkPrunable(n *node, written map[string]any) error {
	draft := n.source.DraftVersion
	for _, k := range []struct {
		keyword string
		since   int
	}{{"prefixItems", 2020}, {"dependentSchemas", 2019}, {"unevaluatedProperties", 2019}, {"unevaluatedItems", 2019}, {"if", 7}, {"contains", 6}} {
		if draft < k.since && written[k.keyword] != nil {
			return n.problem(
				k.keyword,
				"is ignored by the draft that $schema names; remove $schema to use draft 2020-12",
			)
		}
	}
	if draft < 2019 && n.source.Ref != nil {
		keyword := firstOf(written, "properties", "required", "additionalProperties", "patternProperties",
			"items", "contains", "allOf", "anyOf", "oneOf", "if", "dependencies")
		if keyword != "" {
			return n.problem(
				keyword,
				"is ignored beside $ref in the draft that $schema names; move the $ref into allOf",
			)
		}
	}
	for _, k := range [][2]string{{"unevaluatedProperties", "additionalProperties"}, {"unevaluatedItems", "items"}} {
		if value, ok := written[k[0]]; ok && value != false {
			return n.problem(k[0], "cannot be pruned by unless it is false; use %s", k[1])
		}
	}
	return nil
}

func firstOf(written map[string]any, keywords ...string) string {
	for _, keyword := range keywords {
		if _, ok := written[keyword]; ok {
			return keyword
		}
	}
	return ""
}

func isLocal(s *jsonschema.Schema) bool { return strings.HasPrefix(s.Location, baseURL+"#") }

// fragment is the JSON Pointer in one of the library's locations.
func fragment(location string) string {
	_, escaped, _ := strings.Cut(location, "#")
	pointer, err := url.PathUnescape(escaped)
	if err != nil {
		return escaped
	}
	return pointer
}

func (n *node) pointer() string { return fragment(n.source.Location) }

func (n *node) problem(keyword, format string, args ...any) error {
	if keyword != "" {
		keyword = "/" + keyword
	}
	return problem(n.pointer()+keyword, format, args...)
}

// problem quotes the pointer, whose names a peer chose.
func problem(pointer, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if pointer == "" {
		return errors.New("the schema " + message)
	}
	return fmt.Errorf("%q in the schema %s", pointer, message)
}
