package scope

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// dataType is a type as pydantic or zod would have it. It is the oracle for pruning: it parses a decoded value in the
// way that those libraries do, and shares no code with the package.
type dataType struct {
	// kind is integer, string, any, object, map, array or union.
	kind string
	// fields, required and closed describe an object.
	fields   map[string]*dataType
	required []string
	closed   bool
	// parts holds the element of a map or an array, or the branches of a union.
	parts []*dataType
	// spelling chooses among schemas that mean the same for the values that are drawn.
	spelling string
}

var fieldNames = []string{"a", "b", "c"}

func drawType(t *rapid.T, depth int) *dataType {
	if depth == 0 {
		return &dataType{kind: pick(t, "integer", "string", "any")}
	}
	d := &dataType{kind: pick(t, "union", "object", "union", "object", "map", "array", "integer")}
	d.spelling = pick(t, "plain", "no type", "type list", "oneOf", "allOf", "if", "not", "patterns")
	switch d.kind {
	case "object":
		d.fields = map[string]*dataType{}
		d.closed = rapid.Bool().Draw(t, "closed")
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom(fieldNames), 1, 3, rapid.ID).Draw(t, "fields") {
			d.fields[name] = drawType(t, rapid.IntRange(0, depth-1).Draw(t, "depth"))
			if rapid.Bool().Draw(t, "required") {
				d.required = append(d.required, name)
			}
		}
	case "map", "array":
		d.parts = []*dataType{drawType(t, depth-1)}
	case "union":
		for range rapid.IntRange(2, 3).Draw(t, "branches") {
			branch := drawType(t, depth-1)
			// The manual has a rule of its own for a branch that accepts anything.
			if branch.kind == "any" {
				branch = &dataType{kind: "map", parts: []*dataType{branch}}
			}
			d.parts = append(d.parts, branch)
		}
	}
	return d
}

// schema writes the type as a JSON Schema, in its spelling.
func (d *dataType) schema(definitions keywords) keywords {
	s := d.plainSchema(definitions)
	if s["type"] != "object" && s["type"] != "array" {
		return s
	}
	switch d.spelling {
	case "no type":
		delete(s, "type")
	case "type list":
		s["type"] = []any{s["type"], "boolean"}
	case "oneOf":
		s = keywords{"oneOf": []any{keywords{"type": "boolean"}, s}}
	case "allOf":
		s = keywords{"allOf": []any{keywords{"type": s["type"]}, s}}
	case "if":
		s = keywords{"if": keywords{"const": false}, "then": keywords{"required": []any{"z"}}, "else": s}
	case "not":
		s["not"] = keywords{"type": "object", "required": []any{"y", "z"}}
	case "patterns":
		patterns := keywords{}
		for _, name := range slices.Sorted(maps.Keys(d.fields)) {
			patterns["^"+name+"$"] = s["properties"].(keywords)[name]
		}
		s["patternProperties"] = patterns
		delete(s, "properties")
		if d.kind == "array" {
			s["prefixItems"] = []any{s["items"], s["items"]}
			delete(s, "items")
		}
	}
	return s
}

// plainSchema writes the type as a generator would. Every other object goes under definitions.
func (d *dataType) plainSchema(definitions keywords) keywords {
	switch d.kind {
	case "any":
		return keywords{}
	case "map":
		return keywords{"type": "object", "additionalProperties": d.parts[0].schema(definitions)}
	case "array":
		return keywords{"type": "array", "items": d.parts[0].schema(definitions)}
	case "union":
		var branches []any
		for _, branch := range d.parts {
			branches = append(branches, branch.schema(definitions))
		}
		return keywords{"anyOf": branches}
	case "object":
		properties := keywords{}
		for _, name := range slices.Sorted(maps.Keys(d.fields)) {
			properties[name] = d.fields[name].schema(definitions)
		}
		object := keywords{"type": "object", "properties": properties, "required": append([]string{}, d.required...)}
		if d.closed {
			object["additionalProperties"] = false
		}
		if len(d.fields)%2 == 0 {
			return object
		}
		name := fmt.Sprint("d", len(definitions))
		definitions[name] = object
		return keywords{"$ref": "#/$defs/" + name}
	}
	return keywords{"type": d.kind}
}

// drawValid draws a value of the type that has no undeclared field.
func (d *dataType) drawValid(t *rapid.T) any {
	switch d.kind {
	case "integer":
		return 1
	case "string":
		return "s"
	case "any":
		return rapid.SampledFrom([]any{1, "s", keywords{"a": keywords{"b": 1}}}).Draw(t, "any")
	case "map":
		return keywords{pick(t, fieldNames...): d.parts[0].drawValid(t)}
	case "array":
		return []any{d.parts[0].drawValid(t), d.parts[0].drawValid(t)}
	case "union":
		return rapid.SampledFrom(d.parts).Draw(t, "branch").drawValid(t)
	}
	object := keywords{}
	for _, name := range fieldNames {
		if d.fields[name] != nil && (slices.Contains(d.required, name) || rapid.Bool().Draw(t, "present")) {
			object[name] = d.fields[name].drawValid(t)
		}
	}
	return object
}

// parse returns the value without the fields that the type does not declare, and whether it has the type.
// A union keeps what any of the branches that parse the value would keep, provided that this is then valid.
// If strict is set, an undeclared field of a closed object is a failure.
func (d *dataType) parse(value any, strict bool) (kept any, ok bool) {
	object, isObject := value.(keywords)
	switch d.kind {
	case "any":
		return value, true
	case "integer":
		_, ok = value.(int)
		return value, ok
	case "string":
		_, ok = value.(string)
		return value, ok
	case "union":
		for _, branch := range d.parts {
			if parsed, matches := branch.parse(value, strict); matches {
				kept = merge(kept, parsed)
			}
		}
		if kept == nil || strict {
			return kept, kept != nil
		}
		_, ok = d.parse(kept, true)
		return kept, ok
	case "array":
		items, isArray := value.([]any)
		items = slices.Clone(items)
		for i := range items {
			if items[i], ok = d.parts[0].parse(items[i], strict); !ok {
				return nil, false
			}
		}
		return items, isArray
	}
	parsed := keywords{}
	for name, member := range object {
		memberType := d.fields[name]
		if d.kind == "map" {
			memberType = d.parts[0]
		}
		if memberType == nil && strict && d.closed {
			return nil, false
		}
		if memberType == nil {
			continue
		}
		if parsed[name], ok = memberType.parse(member, strict); !ok {
			return nil, false
		}
	}
	return parsed, isObject && !slices.ContainsFunc(d.required, func(name string) bool { return parsed[name] == nil })
}

// merge joins two pruned copies of one value.
func merge(a, b any) any {
	switch a := a.(type) {
	case nil:
		return b
	case keywords:
		merged := maps.Clone(a)
		for name, member := range b.(keywords) {
			merged[name] = merge(merged[name], member)
		}
		return merged
	case []any:
		merged := make([]any, len(a))
		for i := range a {
			merged[i] = merge(a[i], b.([]any)[i])
		}
		return merged
	}
	return a
}

// plant copies a value and adds markers to its objects, often under names that some other branch declares.
func plant(t *rapid.T, value any) any {
	switch value := value.(type) {
	case keywords:
		planted := keywords{}
		for _, name := range append(slices.Clone(fieldNames), "z") {
			if value[name] != nil {
				planted[name] = plant(t, value[name])
			} else if rapid.IntRange(0, 2).Draw(t, "plant") == 0 {
				planted[name] = rapid.SampledFrom([]any{"MARKER", keywords{"z": "MARKER"}}).Draw(t, "marker")
			}
		}
		return planted
	case []any:
		return []any{plant(t, value[0]), plant(t, value[1])}
	}
	return value
}

func TestPruningAgreesWithTheOracle(t *testing.T) {
	withheldMarkers := 0
	rapid.Check(t, func(t *rapid.T) {
		d := drawType(t, 4)
		definitions := keywords{}
		schema := string(encode(keywords{"allOf": []any{d.schema(definitions)}, "$defs": definitions}))
		inputs := declare(t, schema)
		theirs := reference(t, schema)
		for range 8 {
			value := d.drawValid(t)
			assertSent := func(given, want any) {
				context := wrap(string(encode(given)))
				scoped, err := split(t, context).Scope(inputs)
				require.Nil(t, err, "%s\n%s", schema, context)
				require.Equal(t, wrap(string(encode(want))), string(scoped.Payload), "%s\n%s", schema, context)
				checkPruning(t, inputs, context)
			}
			assertSent(value, value)

			planted := plant(t, value)
			want, ok := d.parse(planted, false)
			if !ok {
				_, err := split(t, wrap(string(encode(planted)))).Scope(inputs)
				require.NotNil(t, err, "%s\n%s", schema, encode(planted))
				continue
			}
			assertSent(planted, want)
			require.NoError(t, theirs.Validate(decode(t, string(encode(want)))))
			withheldMarkers += strings.Count(string(encode(planted)), "MARKER")
			withheldMarkers -= strings.Count(string(encode(want)), "MARKER")
		}
	})
	require.Greater(t, withheldMarkers, 200, "the generator has stopped producing undeclared fields")
}
