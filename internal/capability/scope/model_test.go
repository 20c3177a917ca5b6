package scope

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// model restates the naming rule over decoded JSON, without nodes or streaming.
type model struct{ root map[string]any }

func field[T any](schema any, keyword string) T {
	object, _ := schema.(map[string]any)
	value, _ := object[keyword].(T)
	return value
}

// pool lists schema and the others that describe the same value, if they can be of the type.
func (m model) pool(schema any, kind string) (pooled []any, possible bool) {
	if schema == false || schema == nil {
		return nil, schema == nil
	}
	not, hasNot := field[any](schema, "not").(map[string]any)
	possible = field[any](schema, "not") != true && (!hasNot || len(not) > 0)
	if types := field[any](schema, "type"); types != nil {
		list, _ := types.([]any)
		possible = possible &&
			(types == kind || slices.Contains(list, any(kind)) || kind == "number" && (types == "integer" || slices.Contains(list, "integer")))
	}
	isKind := func(value any) bool { return kindNames[kindOf(marshalKind(value))] == kind }
	if object, _ := schema.(map[string]any); object != nil {
		if constant, ok := object["const"]; ok {
			possible = possible && isKind(constant)
		}
	}
	if choices := field[[]any](schema, "enum"); choices != nil {
		possible = possible && slices.ContainsFunc(choices, isKind)
	}
	pooled = []any{schema}
	add := func(part any) bool {
		more, ok := m.pool(part, kind)
		pooled = append(pooled, more...)
		return ok
	}
	target := map[string]any{"#": m.root, "#/definitions/d": field[any](m.root["definitions"], "d")}[field[string](schema, "$ref")]
	for _, part := range append([]any{target}, field[[]any](schema, "allOf")...) {
		possible = add(part) && possible
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		branches := field[[]any](schema, keyword)
		some := branches == nil
		for _, branch := range branches {
			some = add(branch) || some
		}
		possible = possible && some
	}
	add(field[any](schema, "if"))
	for keyword, never := range map[string]bool{"then": false, "else": true} {
		if field[any](schema, "if") != never {
			add(field[any](schema, keyword))
		}
	}
	add(field[any](field[any](schema, "dependentSchemas"), "a"))
	add(field[any](field[any](schema, "dependencies"), "a"))
	if !possible {
		return nil, false
	}
	return pooled, true
}

func marshalKind(value any) byte {
	if _, ok := value.(interface{ String() string }); ok {
		return '0'
	}
	return protocol.Marshal(value)[0]
}

func (m model) pools(schemas []any, kind string) (pooled []any) {
	for _, schema := range schemas {
		more, _ := m.pool(schema, kind)
		pooled = append(pooled, more...)
	}
	return pooled
}

func (m model) impossible(schema any) bool {
	return !slices.ContainsFunc(kindNames[:], func(kind string) bool { _, ok := m.pool(schema, kind); return ok })
}

func names(schema any) []any {
	names := slices.Clone(field[[]any](schema, "required"))
	for _, keyword := range []string{"properties", "dependentSchemas", "dependentRequired", "dependencies"} {
		for name, value := range field[map[string]any](schema, keyword) {
			others, _ := value.([]any)
			names = append(append(names, name), others...)
		}
	}
	return names
}

// member says whether the pooled schemas keep a member, and which schemas its value has.
func (m model) member(pooled []any, name string) (kept bool, schemas []any) {
	whole := true
	for _, schema := range pooled {
		additional, patterns := field[any](
			schema,
			"additionalProperties",
		), field[map[string]any](
			schema,
			"patternProperties",
		)
		whole = whole && len(names(schema)) == 0 && additional == nil && patterns == nil &&
			field[any](schema, "unevaluatedProperties") == nil
		var own []any
		if property := field[any](field[any](schema, "properties"), name); property != nil {
			own = append(own, property)
		}
		for expression, property := range patterns {
			if regexp.MustCompile(expression).MatchString(name) {
				own = append(own, property)
			}
		}
		if own == nil && additional != nil {
			own = append(own, additional)
		}
		schemas = append(schemas, own...)
		kept = kept ||
			!slices.ContainsFunc(own, m.impossible) && (own != nil || slices.Contains(names(schema), any(name)))
	}
	return kept || whole, schemas
}

// prune removes undeclared members from value, in place, and returns their pointers.
func (m model) prune(schemas []any, value any, at jsontext.Pointer) (dropped []string) {
	switch value := value.(type) {
	case map[string]any:
		pooled := m.pools(schemas, "object")
		for name, member := range value {
			if kept, own := m.member(pooled, name); kept {
				dropped = append(dropped, m.prune(own, member, at.AppendToken(name))...)
			} else {
				delete(value, name)
				dropped = append(dropped, string(at.AppendToken(name)))
			}
		}
	case []any:
		for i, item := range value {
			var own []any
			for _, schema := range m.pools(schemas, "array") {
				prefix, rest := field[[]any](schema, "prefixItems"), field[any](schema, "items")
				if tuple, ok := rest.([]any); ok {
					prefix, rest = tuple, field[any](schema, "additionalItems")
				}
				if i < len(prefix) {
					rest = prefix[i]
				}
				own = append(own, rest, field[any](schema, "contains"))
			}
			dropped = append(dropped, m.prune(own, item, at.AppendToken(strconv.Itoa(i)))...)
		}
	}
	return dropped
}
