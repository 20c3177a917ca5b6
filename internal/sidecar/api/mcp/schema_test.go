package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"testing"

	google "github.com/google/jsonschema-go/jsonschema"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// listedSchema returns the input schema that tools/list gives for a capability with these inputs.
func listedSchema(inputs ...manifest.InputType) []byte {
	offer := agentapi.Offer{AppID: "b", Capability: &manifest.Capability{ID: "work", Inputs: inputs}}
	tools := newToolSet([]agentapi.Offer{offer}, "").listed
	return protocol.Marshal(tools[len(tools)-1].InputSchema)
}

// independentValidators compiles a schema with two libraries that we did not write.
func independentValidators(t *testing.T, schema []byte) []func(arguments []byte) error {
	parse := func(text []byte) any {
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
		require.NoError(t, err)
		return value
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(nil)
	require.NoError(t, compiler.AddResource("imdp://test/tool", parse(schema)))
	first, err := compiler.Compile("imdp://test/tool")
	require.NoError(t, err, string(schema))

	var decoded google.Schema
	require.NoError(t, json.Unmarshal(schema, &decoded))
	second, err := decoded.Resolve(nil)
	require.NoError(t, err, string(schema))
	return []func([]byte) error{
		func(arguments []byte) error { return first.Validate(parse(arguments)) },
		func(arguments []byte) error {
			var value any
			require.NoError(t, json.Unmarshal(arguments, &value))
			return second.Validate(value)
		},
	}
}

func TestListedSchemasMeanTheSameInDraft2020(t *testing.T) {
	const (
		draft4  = `"$schema":"http://json-schema.org/draft-04/schema#",`
		draft7  = `"$schema":"http://json-schema.org/draft-07/schema#",`
		integer = `{"type":"integer"}`
	)
	cases := map[string]struct{ schema, good, bad string }{
		"defs": {
			`{"$defs":{"n":` + integer + `},"properties":{"a":{"$ref":"#/$defs/n"}}}`, `{"a":1}`, `{"a":"x"}`,
		},
		"recursive": {
			`{"type":"object","properties":{"next":{"$ref":"#"}}}`, `{"next":{"next":{}}}`, `{"next":{"next":1}}`,
		},
		"definitions": {
			`{` + draft7 + `"definitions":{"a b":` + integer + `},"items":{"$ref":"#/definitions/a%20b","maximum":0}}`,
			`[1]`, `["x"]`,
		},
		"tuple": {
			`{` + draft7 + `"items":[` + integer + `,{"$ref":"#/items/0"}],"additionalItems":false}`,
			`[1,2]`, `[1,2,3]`,
		},
		"dependencies": {
			`{` + draft7 + `"dependencies":{"a":["b"],"b":{"required":["c"]}}}`, `{"c":1}`, `{"a":1,"b":2}`,
		},
		"draft 4": {`{` + draft4 + `"id":"urn:test:a","minimum":0,"exclusiveMinimum":true}`, `1`, `0`},
		"components": {
			`{"items":{"$ref":"#/components/schemas/N"},"components":{"schemas":{"N":{"enum":[1],"nullable":true}}}}`,
			`[1,null]`, `[2]`,
		},
		"anchor": {`{"$defs":{"n":{"$anchor":"n","type":"integer"}},"items":{"$ref":"#n"}}`, `[1]`, `["x"]`},
		"inner id": {
			`{"$defs":{"n":{"$id":"n","$defs":{"m":` + integer + `},"$ref":"#/$defs/m"}},"items":{"$ref":"n"}}`,
			`[1]`, `["x"]`,
		},
		"lookahead": {`{"type":"string","pattern":"^(?!a)"}`, `"b"`, `1`},
		"keywords as names": {
			`{"$defs":{"n":` + integer + `},"properties":{"const":{"$ref":"#/$defs/n"},"x-mcp-header":false}}`,
			`{"const":1}`, `{"x-mcp-header":1}`,
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			schema := listedSchema(
				manifest.InputType{ContextType: "one", Schema: protocol.Raw(c.schema), Description: "the first"},
				manifest.InputType{ContextType: "two.2", Schema: protocol.Raw(c.schema)},
			)
			for _, ref := range regexp.MustCompile(`"\$ref":"([^"]*)"`).FindAllSubmatch(schema, -1) {
				assert.Regexp(t, `^#/\$defs/[\w.-]+$`, string(ref[1]))
			}
			assert.NotRegexp(t, `"(\$schema|\$id|definitions|components|nullable)"`, string(schema))
			for _, validate := range independentValidators(t, schema) {
				for _, property := range []string{"one", "two.2"} {
					assert.NoError(t, validate(fmt.Appendf(nil, `{%q:%s}`, property, c.good)))
					assert.Error(t, validate(fmt.Appendf(nil, `{%q:%s}`, property, c.bad)))
				}
			}
		})
	}
}

func TestListedSchemasSuitCommonClients(t *testing.T) {
	schema := string(listedSchema(
		manifest.InputType{ContextType: "free", Description: "anything"},
		manifest.InputType{ContextType: "order", Schema: protocol.Raw(`{"$ref":"#/$defs/Order","$defs":{"Order":{
			"properties":{"z":{"type":"array"},"a":true,"big":{"maximum":9007199254740993,"unit":"ms"},
			"literal":{"const":{"$ref":"#/x"}}}}}}`)},
	))
	assert.Contains(t, schema, `"free":{"description":"anything"}`)
	assert.Contains(t, schema, `"order":{"properties":{"z":{"items":{},"type":"array"},"a":{},`+
		`"big":{"maximum":9007199254740993,"unit":"ms"},"literal":{"const":{"$ref":"#/x"}}},"type":"object"}`)
	assert.NotContains(t, schema, "$defs")
}

func TestAPeerCannotAskForHeaders(t *testing.T) {
	schema := listedSchema(manifest.InputType{
		ContextType: "one",
		Schema:      protocol.Raw(`{"properties":{"a":{"x-mcp-header":"A","type":"string"}}}`),
	})
	assert.Contains(t, string(schema), `"a":{"type":"string"}`)
}
