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

func init() { seeded.Checks(150) }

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
		member := func(i int) string { return names[i] + pick(t, ":", " : ") + drawValue(t, depth-1) }
		return "{" + several(t, 0, 4, member) + pick(t, "}", " }")
	case depth > 0 && kind == "array":
		return "[" + several(t, 0, 3, func(int) string { return drawValue(t, depth-1) }) + "]"
	}
	return pick(t, `1`, `"a"`, `null`, `true`, `0`, `-0`, `1.0`, `1.10`, `-2`, `2e0`, `0.1`, `9007199254740993`,
		`1e400`, `""`, `"\u0061"`, `"ab"`, `"é\u0000"`, `"\ud83d"`, `"2020-01-01"`, `"]\\\"\\"`, `{}`, `[]`)
}

var drawnKeywords = strings.Fields(`
	properties items anyOf required additionalProperties allOf oneOf type patternProperties prefixItems contains not if
	dependentSchemas dependentRequired unevaluatedProperties unevaluatedItems propertyNames const enum uniqueItems
	minItems maxItems minProperties maxProperties minContains maxContains minLength maxLength pattern format
	minimum maximum exclusiveMinimum exclusiveMaximum multipleOf`)

// drawSchema draws a schema of draft 2020-12, or of draft 7 if old is set. It refers to the root only once it has
// descended into a member or an item, where that cannot loop.
func drawSchema(t *rapid.T, depth int, old, descended bool) string {
	if depth == 0 || rapid.IntRange(0, 9).Draw(t, "leaf") == 9 {
		if descended && rapid.Bool().Draw(t, "recurse") {
			return pick(t, `{"$ref":"#"}`, `{"$ref":"#/definitions/d"}`)
		}
		return pick(t, `{}`, `true`, `false`,
			`{"type":"object"}`, `{"type":"null"}`, `{"required":["a"]}`, `{"type":"integer"}`)
	}
	same := func(int) string { return drawSchema(t, depth-1, old, descended) }
	child := func(int) string { return drawSchema(t, depth-1, old, true) }
	written := map[string]string{}
	for range rapid.IntRange(1, 4).Draw(t, "keywords") {
		keyword := pick(t, drawnKeywords...)
		if old && strings.HasPrefix(keyword, "unevaluated") {
			continue
		}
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
			value = "[" + several(t, 1, 2, child) + "]"
			if old {
				keyword = "items"
				written["additionalItems"] = child(0)
			}
		case "anyOf", "allOf", "oneOf":
			value = "[" + several(t, 1, 3, same) + "]"
		case "not":
			value = same(0)
		case "if":
			value = same(0)
			written[pick(t, "then", "else")] = same(0)
		case "dependentSchemas", "dependentRequired":
			value = `{"c":["b"]}`
			if keyword == "dependentSchemas" {
				value = `{"a":` + same(0) + `}`
			}
			if old {
				keyword = "dependencies"
			}
		case "required":
			value = pick(t, `["a"]`, `["b","c"]`)
		case "type":
			value = pick(t, `"object"`, `"array"`, `"string"`, `"number"`,
				`["integer","object"]`, `["array","null","boolean"]`)
		case "const":
			value = drawValue(t, 1)
		case "enum":
			value = pick(t, `[1,"a",null]`, `[0,2]`, `["ab",{},[1]]`, `[true,0.1,{"a":1}]`)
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
		written[keyword] = value
	}
	var members []string
	for _, keyword := range slices.Sorted(maps.Keys(written)) {
		members = append(members, `"`+keyword+`":`+written[keyword])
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
		ours, err := new(Compiler).Output([]byte(schema))
		require.NoError(t, err, schema)
		theirs := reference(t, schema)
		for range 25 {
			value := drawValue(t, 3)
			details := ours.Validate(protocol.Raw(value), "")
			err := theirs.Validate(decode(t, value))
			require.Equal(t, err == nil, len(details) == 0, "%s\n%s\n%v\n%v", schema, value, details, err)
		}
	})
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

// checkPruning asserts what must hold for any schema and any context.
func checkPruning(t require.TestingT, inputs []Input, object string) {
	c := split(t, object)
	scoped, err := c.Scope(inputs)
	if err != nil {
		require.Equal(t, protocol.CodeContextInvalid, err.Code)
		_, err = c.Check(inputs)
		require.NotNil(t, err, "the receiver accepts what the sender refuses")
		return
	}
	payload := string(scoped.Payload)
	require.True(t, jsontext.Value(payload).IsValid(protocol.JSONOptions), payload)
	written := tokens(t, object)
	for pointer, text := range tokens(t, payload) {
		require.Equal(t, written[pointer], text, "a kept value changed")
	}
	types, err := split(t, payload).Check(inputs)
	require.Nil(t, err, "the receiver refuses what the sender sends")
	require.Equal(t, scoped.Types, types)

	_, err = c.Check(inputs)
	require.Equal(t, len(scoped.Withheld) > 0, err != nil && err.Code == protocol.CodeContextNotAllowed)
}

func TestSenderAndReceiverAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		schema := drawDocument(t)
		inputs := declare(t, schema)
		for range 15 {
			value := drawValue(t, 3)
			t.Log(schema, value)
			checkPruning(t, inputs, `{"u":1, "t":`+value+`}`)
		}
	})
}

func TestExportedSchemasGiveTheSameVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Draft 2020-12 does not check formats.
		schema := strings.ReplaceAll(drawDocument(t), `"format"`, `"title"`)
		var exporter Exporter
		exported, err := exporter.Export([]byte(schema), "t", "")
		require.NoError(t, err, schema)
		definitions := protocol.Marshal(exporter.Definitions)
		whole := `{"properties":{"t":` + string(exported) + `},"$defs":` + string(definitions) + `}`
		before := reference(t, schema)
		after := reference(t, whole)
		root := declare(t, schema)[0].Schema.root
		for range 10 {
			value := drawValue(t, 3)
			// The export may state the type that the root only implies.
			if value == "null" || !root.kinds.has(kindOf(value[0])) {
				continue
			}
			isValid := before.Validate(decode(t, value)) == nil
			require.Equal(t, isValid, after.Validate(decode(t, wrap(value))) == nil, "%s\n%s\n%s", schema, whole, value)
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
		compiled, err := new(Compiler).Input([]byte(schema))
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
