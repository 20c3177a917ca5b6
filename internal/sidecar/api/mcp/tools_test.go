package mcp

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

func offerOf(peer, id string, inputs ...manifest.InputType) agentapi.Offer {
	return agentapi.Offer{AppID: peer, Capability: &manifest.Capability{ID: id, Inputs: inputs}}
}

func TestNestedSchemasMeanTheSame(t *testing.T) {
	const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#"`
	for name, c := range map[string]struct{ schema, good, bad string }{
		"defs":      {`{"$defs":{"n":{"type":"integer"}},"properties":{"a":{"$ref":"#/$defs/n"}}}`, `{"a":1}`, `{"a":"x"}`},
		"recursive": {`{"type":"object","properties":{"next":{"$ref":"#"}}}`, `{"next":{"next":{}}}`, `{"next":{"next":1}}`},
		"draft 7":   {`{` + draft7 + `,"definitions":{"a b":{"type":"integer"}},"items":{"$ref":"#/definitions/a%20b"}}`, `[1]`, `["x"]`},
		"tuple":     {`{` + draft7 + `,"definitions":{"n":{"type":"integer"}},"items":[{"$ref":"#/definitions/n"}]}`, `[1,"x"]`, `["x"]`},
		"anchor":    {`{"$defs":{"n":{"$anchor":"n","type":"integer"}},"items":{"$ref":"#n"}}`, `[1]`, `["x"]`},
		"root id":   {`{"$id":"urn:test:a","$defs":{"n":{"type":"integer"}},"items":{"$ref":"#/$defs/n"}}`, `[1]`, `["x"]`},
		"inner id":  {`{"$defs":{"n":{"$id":"n","$defs":{"m":{"type":"integer"}},"$ref":"#/$defs/m"}},"items":{"$ref":"n"}}`, `[1]`, `["x"]`},
		"literal":   {`{"const":{"$ref":"#/x"}}`, `{"$ref":"#/x"}`, `{"$ref":"#/properties/one/x"}`},
		"keywords as names": {`{"$defs":{"n":{"type":"integer"}},"properties":{"const":{"$ref":"#/$defs/n"},"$ref":{"type":"null"},"x-mcp-header":false}}`,
			`{"const":1,"$ref":null}`, `{"x-mcp-header":1}`},
		"big number": {`{"maximum":9007199254740993}`, `9007199254740993`, `9007199254740994`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := scope.CompileInput([]byte(c.schema))
			require.NoError(t, err)
			set := newToolSet([]agentapi.Offer{offerOf("b", "work",
				manifest.InputType{ContextType: "one", Schema: protocol.Raw(c.schema), Description: "the first"},
				manifest.InputType{ContextType: "two.2", Schema: protocol.Raw(c.schema)},
			)}, "")
			parse := func(text []byte) any {
				value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
				require.NoError(t, err)
				return value
			}
			compiler := jsonschema.NewCompiler()
			compiler.UseLoader(nil)
			require.NoError(
				t,
				compiler.AddResource("imdp://test/tool", parse(protocol.Marshal(set.listed[2].InputSchema))),
			)
			schema, err := compiler.Compile("imdp://test/tool")
			require.NoError(t, err)
			for _, property := range []string{"one", "two.2"} {
				assert.NoError(t, schema.Validate(parse(fmt.Appendf(nil, `{%q:%s}`, property, c.good))))
				assert.Error(t, schema.Validate(parse(fmt.Appendf(nil, `{%q:%s}`, property, c.bad))))
			}
		})
	}
}

func TestAPeerCannotAskForHeaders(t *testing.T) {
	nested := nest(
		manifest.InputType{
			ContextType: "one",
			Schema:      protocol.Raw(`{"properties":{"a":{"x-mcp-header":"A","type":"object"}}}`),
		},
	)
	assert.JSONEq(t, `{"properties":{"a":{"type":"object"}}}`, string(nested))
}

func TestToolNames(t *testing.T) {
	long := strings.Repeat("x", 62)
	ids := []string{
		"plain", "a.b", "a_b", "a__b", "9lives", "-x", resultTool, "imdp.result", long + "1", long + "2",
		toolName("a.b", ""),
	}
	var offers []agentapi.Offer
	for _, id := range ids {
		offers = append(offers, offerOf("b", id))
	}
	offers = append(offers, offerOf("c", "plain"), offerOf("b", "split"))
	offers = append(offers, offerOf("c", "split", manifest.InputType{ContextType: optionsKey}))
	set := newToolSet(offers, "")
	seen := map[string]bool{}
	for _, tool := range set.listed {
		assert.Regexp(t, `^[A-Za-z_][A-Za-z0-9_-]{0,47}$`, tool.Name)
		seen[tool.Name] = true
	}
	assert.Len(t, seen, len(ownTools())+len(ids)+2)
	assert.Equal(t, "plain", set.targets["plain"].capabilityID)
	assert.Empty(t, set.targets["plain"].delegate)
	assert.Equal(t, "a_b", set.targets["a_b"].capabilityID)
	split := set.targets[toolName("split", "c")]
	assert.Equal(t, "c", split.delegate)
	assert.Equal(t, "_"+optionsKey, split.optionsKey)
}

func TestCutMember(t *testing.T) {
	for object, want := range map[string][2]string{
		`{"k":1}`:                     {`{}`, `1`},
		`{ "k" : {"a":1} , "b":1.10}`: {`{ "b":1.10}`, `{"a":1}`},
		`{"a":"\ud800", "k":2,"b":3}`: {`{"a":"\ud800","b":3}`, `2`},
		`{"a":1,"\u006b":2}`:          {`{"a":1}`, `2`},
		`{"a":{"k":1}}`:               {`{"a":{"k":1}}`, ``},
	} {
		rest, value := cutMember(protocol.Raw(object), "k")
		assert.Equal(t, want, [2]string{string(rest), string(value)})
	}
}
