package scope

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(400) }

func pick(t *rapid.T, options ...string) string { return rapid.SampledFrom(options).Draw(t, "pick") }

func several(t *rapid.T, least, most int, one func(i int) string) string {
	parts := make([]string, rapid.IntRange(least, most).Draw(t, "count"))
	for i := range parts {
		parts[i] = one(i)
	}
	return strings.Join(parts, pick(t, ",", " , "))
}

func drawValue(t *rapid.T, depth int) string {
	switch kind := pick(t, "object", "array", "scalar"); {
	case depth > 0 && kind == "object":
		names := rapid.Permutation([]string{`"a"`, `"\u0062"`, `"c"`, `"ab"`, `"~/"`}).Draw(t, "names")
		return "{" + several(
			t,
			0,
			4,
			func(i int) string { return names[i] + pick(t, ":", " : ") + drawValue(t, depth-1) },
		) + pick(
			t,
			"}",
			" }",
		)
	case depth > 0 && kind == "array":
		return "[" + several(t, 0, 3, func(int) string { return drawValue(t, depth-1) }) + "]"
	}
	return pick(
		t,
		`1`,
		`"a"`,
		`null`,
		`true`,
		`0`,
		`-0`,
		`1.0`,
		`1.10`,
		`-2`,
		`2e0`,
		`0.1`,
		`9007199254740993`,
		`1e400`,
		`""`,
		`"\u0061"`,
		`"ab"`,
		`"é\u0000"`,
		`"\ud83d"`,
		`"2020-01-01"`,
		`{}`,
		`[]`,
	)
}

// drawSchema refers to the root only from beneath a member or an item, where that cannot loop.
func drawSchema(t *rapid.T, depth int, old, descended bool) string {
	if depth == 0 || rapid.IntRange(0, 9).Draw(t, "leaf") == 9 {
		if descended && rapid.Bool().Draw(t, "recurse") {
			return pick(t, `{"$ref":"#"}`, `{"$ref":"#/definitions/d"}`)
		}
		return pick(
			t,
			`{}`,
			`true`,
			`false`,
			`{"type":"object"}`,
			`{"type":"null"}`,
			`{"required":["a"]}`,
			`{"type":"integer"}`,
		)
	}
	same := func(int) string { return drawSchema(t, depth-1, old, descended) }
	child := func(int) string { return drawSchema(t, depth-1, old, true) }
	keywords := map[string]string{}
	for range rapid.IntRange(1, 4).Draw(t, "keywords") {
		keyword := pick(
			t,
			"properties",
			"items",
			"anyOf",
			"required",
			"additionalProperties",
			"allOf",
			"oneOf",
			"type",
			"patternProperties",
			"prefixItems",
			"contains",
			"not",
			"if",
			"dependentSchemas",
			"dependentRequired",
			"unevaluatedProperties",
			"unevaluatedItems",
			"propertyNames",
			"const",
			"enum",
			"uniqueItems",
			"minItems",
			"maxItems",
			"minProperties",
			"maxProperties",
			"minContains",
			"maxContains",
			"minLength",
			"maxLength",
			"pattern",
			"format",
			"minimum",
			"maximum",
			"exclusiveMinimum",
			"exclusiveMaximum",
			"multipleOf",
		)
		var value string
		switch keyword {
		case "properties":
			value = "{" + several(t, 1, 3, func(i int) string { return `"` + "abc"[i:i+1] + `":` + child(0) }) + "}"
		case "patternProperties":
			value = "{" + several(t, 1, 2, func(i int) string { return []string{`"^a":`, `"b$":`}[i] + child(0) }) + "}"
		case "items", "additionalProperties", "contains", "propertyNames":
			value = child(0)
		case "unevaluatedProperties", "unevaluatedItems":
			value = pick(t, "false", child(0))
		case "prefixItems":
			if value = "[" + several(t, 1, 2, child) + "]"; old {
				keyword, keywords["additionalItems"] = "items", child(0)
			}
		case "anyOf", "allOf", "oneOf":
			value = "[" + several(t, 1, 3, same) + "]"
		case "not":
			value = same(0)
		case "if":
			value, keywords[pick(t, "then", "else")] = same(0), same(0)
		case "dependentSchemas", "dependentRequired":
			if value = `{"c":["b"]}`; keyword == "dependentSchemas" {
				value = `{"a":` + same(0) + `}`
			}
			if old {
				keyword = "dependencies"
			}
		case "required":
			value = pick(t, `["a"]`, `["b","c"]`)
		case "type":
			value = pick(
				t,
				`"object"`,
				`"array"`,
				`"string"`,
				`"number"`,
				`["integer","object"]`,
				`["array","null","boolean"]`,
			)
		case "const":
			value = drawValue(t, 1)
		case "enum":
			value = pick(t, `[1,"a",null]`, `["ab",{},[1]]`, `[true,0.1,{"a":1}]`)
		case "uniqueItems":
			value = "true"
		case "pattern":
			value = `"^a"`
		case "format":
			value = `"date"`
		case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
			value = pick(t, "1", "0.1", "2", "9007199254740992", "1e400")
		default:
			value = pick(t, "0", "1", "2")
		}
		keywords[keyword] = value
	}
	var members []string
	for _, keyword := range slices.Sorted(maps.Keys(keywords)) {
		members = append(members, `"`+keyword+`":`+keywords[keyword])
	}
	return "{" + strings.Join(members, ",") + "}"
}

func drawDocument(t *rapid.T) string {
	old := rapid.Bool().Draw(t, "draft 7")
	head := `{"definitions":{"d":` + drawSchema(t, 2, old, false) + `},`
	if old {
		head += draft7 + ","
	}
	if body := drawSchema(t, 3, old, false); len(body) > len("false") {
		return head + body[1:]
	}
	return head + `"$ref":"#/definitions/d"}`
}

func decode(t require.TestingT, text string) any {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	require.NoError(t, err, text)
	return value
}

// reference compiles a schema with the library alone.
func reference(t require.TestingT, schema string) *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource(baseURL, decode(t, schema)))
	compiled, err := compiler.Compile(baseURL)
	require.NoError(t, err)
	return compiled
}

func TestVerdictIsTheLibrarys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		schema := drawDocument(t)
		ours, err := CompileOutput([]byte(schema))
		require.NoError(t, err, schema)
		theirs := reference(t, schema)
		for range 25 {
			value := drawValue(t, 3)
			details, err := ours.Validate(protocol.Raw(value), ""), theirs.Validate(decode(t, value))
			require.Equal(t, err == nil, len(details) == 0, "%s\n%s\n%v\n%v", schema, value, details, err)
		}
	})
}

// pruned is Scope without the validation, which would turn most random values away.
func pruned(c Context, inputs []Input) (string, []string, *protocol.Detail) {
	p := newPruner(c.data, true)
	defer p.release()
	c.prune(p, inputs)
	return string(p.output()), p.withheld(), p.fault
}

// tokens lists every name and scalar as written, under its pointer.
func tokens(t require.TestingT, text string) map[string]string {
	found := map[string]string{}
	decoder := jsontext.NewDecoder(strings.NewReader(text), protocol.JSONOptions)
	for decoder.PeekKind() != 0 {
		if strings.ContainsRune("{}[]", rune(decoder.PeekKind())) {
			_, err := decoder.ReadToken()
			require.NoError(t, err)
			continue
		}
		value, err := decoder.ReadValue()
		require.NoError(t, err)
		found[string(decoder.StackPointer())] += string(value)
	}
	return found
}

// checkPruning holds what must be true of any pruning, and returns its outcome.
func checkPruning(t require.TestingT, inputs []Input, object string) (payload string, withheld []string) {
	c := split(t, object)
	payload, withheld, fault := pruned(c, inputs)
	scoped, scopeErr := c.Scope(inputs)
	if fault != nil {
		require.NotNil(t, scopeErr)
		return "", nil
	}
	require.True(t, jsontext.Value(payload).IsValid(protocol.JSONOptions), payload)
	written := tokens(t, object)
	for pointer, text := range tokens(t, payload) {
		require.Equal(t, written[pointer], text, "a kept value changed")
	}
	again, more, _ := pruned(split(t, payload), inputs)
	require.Equal(t, payload, again)
	require.Empty(t, more)

	require.Equal(t, withheld, scoped.Withheld)
	types, checkErr := split(t, payload).Check(inputs)
	require.Equal(t, scopeErr, checkErr)
	if scopeErr == nil {
		require.Equal(t, payload, string(scoped.Payload))
		require.Equal(t, scoped.Types, types)
	}
	_, checkErr = c.Check(inputs)
	require.Equal(t, len(withheld) > 0, checkErr != nil && checkErr.Code == protocol.CodeContextNotAllowed)
	return payload, withheld
}

func TestPruningKeepsExactlyWhatIsDeclared(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		schema := drawDocument(t)
		compiled, err := CompileInput([]byte(schema))
		if err != nil {
			require.ErrorContains(t, err, "/unevaluated")
			return
		}
		m := model{decode(t, schema).(map[string]any)}
		for range 10 {
			value := drawValue(t, 3)
			if value == "null" {
				continue
			}
			want := decode(t, value)
			dropped := append(m.prune([]any{m.root}, want, "/t"), "/u")
			payload, withheld := checkPruning(t, []Input{{Type: "t", Schema: compiled}}, `{"u":1, "t":`+value+`}`)
			require.Equal(t, map[string]any{"t": want}, decode(t, payload), "%s\n%s", schema, value)
			require.ElementsMatch(t, dropped, withheld)
		}
	})
}

func FuzzPrune(f *testing.F) {
	for _, file := range []string{"pydantic", "zod"} {
		f.Add(
			readFile(f, "testdata/"+file+".json"),
			`{"t":{"x":1,"name":"a","home":{"city":"b","y":2},"reports":[{"name":"\ud83d"}]},"u":null}`,
		)
	}
	f.Add(
		`{"patternProperties":{"^(?!b)":{"items":{"$ref":"#"}}},"required":["b"]}`,
		` { "u" : 1 , "t" : {"bb":1, "\u0062":1.10, "a":[{"b":1e999}]} }`,
	)
	f.Add(`{"uniqueItems":true,"contains":{"enum":[1,{"a":2}]},"items":{"multipleOf":0.5}}`, `{"t":[1,{"a":2},2.5e3]}`)
	f.Add(
		`{"if":{"required":["a"]},"then":{"oneOf":[{"maxProperties":1},false]},"unevaluatedProperties":false}`,
		`{"t":{"a":[],"b":{}}}`,
	)
	f.Fuzz(func(t *testing.T, schema, object string) {
		compiled, err := CompileInput([]byte(schema))
		if err != nil {
			compiled = nil
		}
		var raw protocol.Raw
		if protocol.Unmarshal([]byte(object), &raw) != nil || !raw.IsObject() {
			require.LessOrEqual(t, len(compiled.Validate(protocol.Raw(object), "")), maxDetails)
			return
		}
		checkPruning(t, []Input{{Type: "t", Schema: compiled}}, string(raw))
	})
}
