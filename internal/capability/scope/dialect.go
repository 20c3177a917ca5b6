package scope

import (
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The keywords of drafts 4 to 2020-12 that hold subschemas.
var (
	// SchemaKeywords hold a schema or a list of schemas.
	SchemaKeywords = []string{
		"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
		"additionalProperties", "unevaluatedProperties", "propertyNames",
		"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema",
	}
	// NamedSchemaKeywords hold an object whose members are schemas.
	NamedSchemaKeywords = []string{
		"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies",
	}
)

// normalize rewrites what generators and OpenAPI write, but the library would refuse, wherever it can only mean one
// thing. It moves no subschema, so every $ref still finds its target and errors point at what the user wrote.
func (d *document) normalize() {
	root, isObject := d.root.(keywords)
	if !isObject {
		return
	}
	dialect, _ := root["$schema"].(string)
	if strings.HasPrefix(dialect, "https://spec.openapis.org/oas/") {
		delete(root, "$schema")
		dialect = ""
	}
	n := normalizer{doc: d, visited: map[jsontext.Pointer]bool{}, isDraft4: strings.Contains(dialect, "draft-04")}
	n.visit("")
	// Draft 2019-09 differs from 2020-12 only in how it writes a tuple. Pydantic 1 writes them so, and names no draft.
	isLatest := dialect == "" || strings.Contains(dialect, "2020-12") || strings.Contains(dialect, ".org/schema")
	if isLatest && n.hasItemsList && !n.hasPrefixItems {
		root["$schema"] = jsonschema.Draft2019.String()
	}
}

type normalizer struct {
	doc                          *document
	visited                      map[jsontext.Pointer]bool
	isDraft4                     bool
	hasItemsList, hasPrefixItems bool
}

// visit normalizes the schema at a pointer, its subschemas and the target of its $ref.
func (n *normalizer) visit(at jsontext.Pointer) {
	schema := n.doc.objects[string(at)]
	if schema == nil || n.visited[at] {
		return
	}
	n.visited[at] = true
	normalizeLists(schema)
	normalizeType(schema)
	dropMalformedAnnotations(schema)
	n.normalizeBound(schema, "minimum", "exclusiveMinimum")
	n.normalizeBound(schema, "maximum", "exclusiveMaximum")
	n.normalizeTuple(schema)
	// Zod repeats the name of a definition as its id. In draft 4 that would change the base of each $ref inside it.
	if n.isDraft4 && at != "" && schema["id"] == at.LastToken() {
		delete(schema, "id")
	}

	for _, keyword := range SchemaKeywords {
		if schema[keyword] == nil {
			continue
		}
		n.visit(at.AppendToken(keyword))
		list, _ := schema[keyword].([]any)
		for i := range list {
			n.visit(at.AppendToken(keyword).AppendToken(strconv.Itoa(i)))
		}
	}
	for _, keyword := range NamedSchemaKeywords {
		members, _ := schema[keyword].(keywords)
		for name := range members {
			n.visit(at.AppendToken(keyword).AppendToken(name))
		}
	}
	// The target may lie outside the keywords above, as OpenAPI's #/components/schemas/NAME does.
	if ref, _ := schema["$ref"].(string); strings.HasPrefix(ref, "#/") {
		n.visit(jsontext.Pointer(fragment(ref)))
	}
}

// normalizeBound converts between the two forms of an exclusive bound. In draft 4 and OpenAPI 3.0 it is a flag beside
// the inclusive keyword, and in later drafts it is a number.
func (n *normalizer) normalizeBound(schema keywords, inclusive, exclusive string) {
	flag, isFlag := schema[exclusive].(bool)
	switch {
	case isFlag && (!flag || schema[inclusive] == nil):
		delete(schema, exclusive)
	case isFlag && !n.isDraft4:
		schema[exclusive] = schema[inclusive]
		delete(schema, inclusive)
	case !isFlag && n.isDraft4 && schema[exclusive] != nil && schema[inclusive] == nil:
		schema[inclusive] = schema[exclusive]
		schema[exclusive] = true
	}
}

// normalizeTuple removes the empty list that zod writes for an empty tuple, and notes how tuples are written.
func (n *normalizer) normalizeTuple(schema keywords) {
	if prefix, isList := schema["prefixItems"].([]any); isList && len(prefix) == 0 {
		delete(schema, "prefixItems")
	}
	items, isList := schema["items"].([]any)
	if isList && len(items) == 0 {
		delete(schema, "items")
		if rest, ok := schema["additionalItems"].(keywords); ok {
			schema["items"] = rest
		} else if schema["additionalItems"] == false {
			schema["items"] = keywords{"not": keywords{}}
		}
	}
	n.hasItemsList = n.hasItemsList || len(items) > 0
	n.hasPrefixItems = n.hasPrefixItems || schema["prefixItems"] != nil
}

// normalizeLists removes an empty list of required names, and the texts that required or enum repeat.
func normalizeLists(schema keywords) {
	if names, isList := schema["required"].([]any); schema["required"] == nil || isList && len(names) == 0 {
		delete(schema, "required")
	}
	for _, keyword := range []string{"required", "enum"} {
		values, isList := schema[keyword].([]any)
		if !isList {
			continue
		}
		seen := map[string]bool{}
		schema[keyword] = slices.DeleteFunc(values, func(value any) bool {
			text, isText := value.(string)
			if !isText {
				return false
			}
			repeated := seen[text]
			seen[text] = true
			return repeated
		})
	}
}

// normalizeType reads the type null as "null", which YAML turns into a null value unless it is quoted.
func normalizeType(schema keywords) {
	if name, isWritten := schema["type"]; isWritten && name == nil {
		schema["type"] = "null"
	}
	types, _ := schema["type"].([]any)
	if i := slices.Index(types, nil); i >= 0 {
		types[i] = "null"
	}
}

// dropMalformedAnnotations removes annotations of the wrong type, such as examples that are an object as in OpenAPI.
// They have no effect on what is valid.
func dropMalformedAnnotations(schema keywords) {
	dropUnless[string](schema, "title", "description", "$comment")
	dropUnless[bool](schema, "deprecated", "readOnly", "writeOnly")
	dropUnless[[]any](schema, "examples")
	// Some generators give each subschema its own pointer as an $id, which later drafts forbid.
	if id, _ := schema["$id"].(string); strings.HasPrefix(id, "#/") {
		delete(schema, "$id")
	}
}

func dropUnless[T any](schema keywords, names ...string) {
	for _, name := range names {
		if _, ok := schema[name].(T); !ok {
			delete(schema, name)
		}
	}
}
