package manifest_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
)

const head = `capabilities:
  - capability_id: Convert.EU
    input_context_types:
      - context_type: source
        schema_version: 1.10
        schema: {properties: {zone: {const: 1.10}, accountId: {maximum: 9007199254740993}}}
      - {context_type: extra, required: false}
    output_context_type: {context_type: out, schema_version: 1.0, schema: {type: object}}
`

func load(t *testing.T, text string) (*manifest.Manifest, error) {
	return manifest.Load(filetest.Write(t, t.TempDir(), "m.yaml", text), false)
}

func TestAPeerReadsWhatTheFileSays(t *testing.T) {
	own, err := load(t, head+"    run: {http: 'https://agent.test/go/', token: file:keys/t}")
	require.NoError(t, err)
	c := own.Find("Convert.EU")
	assert.Equal(t, "https://agent.test/go/", c.Run.HTTP)
	assert.Equal(t, config.Secret(filetest.Secret("t")), c.Run.Token)
	assert.Equal(t, []string{filepath.Join(c.Run.Dir, "m.yaml"), filepath.Join(c.Run.Dir, "keys/t")}, own.Files())
	digest, document := c.Contract()
	assert.Len(t, digest, 32)
	const want = `{"capability_id":"Convert.EU","input_context_types":[` +
		`{"context_type":"source","schema_version":"1.10","required":true,` +
		`"schema":{"properties":{"zone":{"const":1.10},"accountId":{"maximum":9007199254740993}}}},` +
		`{"context_type":"extra","schema_version":"1.0","required":false}],` +
		`"output_context_type":{"context_type":"out","schema_version":"1.0","schema":{"type":"object"}},` +
		`"max_execution_seconds":120,"consent_tier":0,"idempotent":false,"max_concurrency":64,"max_queue":10000,` +
		`"inputs_sha256":"844d6fbe1d422fdd0f71308e6aad718e67d820954c49a02d30c816b9c0632968","can_continue":true}`
	assert.Equal(t, want, string(document))

	body := own.Document("a")
	peer, err := manifest.Parse(body, "a")
	require.NoError(t, err)
	clear(body)
	stored, err := manifest.ParseContract(document)
	require.NoError(t, err)
	for _, parsed := range []*manifest.Capability{peer.Find(c.ID), stored} {
		again, _ := parsed.Contract()
		assert.Equal(t, digest, again)
		assert.Equal(t, c.Inputs, parsed.Inputs)
		assert.NotNil(t, parsed.ScopeInputs()[0].Schema)
		assert.NotNil(t, parsed.OutputSchema())
		assert.Zero(t, parsed.Run)
	}
}

// peerDocument makes the manifest of the app a. In the capabilities, OUT stands for an output type.
func peerDocument(capabilities string) []byte {
	capabilities = strings.ReplaceAll(capabilities, "OUT", `"output_context_type":{"context_type":"o"}`)
	return []byte(`{"protocol_version":"1","message_type":"CAPABILITY_MANIFEST","app_id":"a","new":1,` +
		`"capabilities":[` + capabilities + `]}`)
}

func TestAPeersSchemasAreBoundedInMemory(t *testing.T) {
	// Each of these schemas is short, but takes half a MiB once compiled.
	schema := `{"pattern":"a{1000}b{1000}c{1000}d{1000}"}`
	var capabilities []string
	for i := range 200 {
		const format = `{"capability_id":"c%d","input_context_types":[{"context_type":"i","schema":%s}],OUT}`
		capabilities = append(capabilities, fmt.Sprintf(format, i, schema))
	}
	m, err := manifest.Parse(peerDocument(strings.Join(capabilities, ",")), "a")
	require.NoError(t, err)
	total := 0
	for _, c := range m.Capabilities {
		total += c.Memory()
	}
	assert.InDelta(t, 64<<20, total, 2<<20)
	assert.NotNil(t, m.Find("c0"))
	assert.ErrorContains(t, m.Unusable("c199"), "64 MiB")
}

func TestOneBadCapabilityHidesNoOther(t *testing.T) {
	body := peerDocument(`7, null,
		{"capability_id":"slow","max_execution_seconds":0,OUT}, {"capability_id":"typed","models":"m",OUT},
		{"capability_id":"remote","input_context_types":[{"context_type":"i","schema":{"$ref":"other.json"}}],OUT},
		{"capability_id":"twice",OUT}, {"capability_id":"twice",OUT},
		{"capability_id":"good","max_queue":null,"run":{"command":["x"]},
			"input_context_types":[{"context_type":"i","required":null}],OUT}`)
	m, err := manifest.Parse(body, "a")
	require.NoError(t, err)
	require.Len(t, m.Capabilities, 1)
	good := m.Find("good")
	assert.Equal(t, 10_000, good.MaxQueue)
	assert.True(t, good.Input("i").Required)
	assert.Zero(t, good.Run)
	assert.NoError(t, m.Unusable("good"))
	causes := map[string]string{"slow": "max_execution_seconds", "typed": "models", "remote": "$ref", "twice": "twice"}
	for id, why := range causes {
		assert.ErrorContains(t, m.Unusable(id), why)
	}
	_, err = manifest.Parse(body, "b")
	assert.ErrorContains(t, err, "app_id")
}

func TestNoManifestOffersNothing(t *testing.T) {
	var m *manifest.Manifest
	assert.Nil(t, m.Find("x"))
	const empty = `{"protocol_version":"1","message_type":"CAPABILITY_MANIFEST","app_id":"a","capabilities":[]}`
	assert.JSONEq(t, empty, string(m.Document("a")))
}

func TestBackEnds(t *testing.T) {
	t.Setenv("VALUE", "v")
	a2a := &manifest.A2ARun{URL: "http://localhost:1"}
	for text, want := range map[string]manifest.Run{
		"{command: [x, 007, ''], env: {A: 1.10, b: env:VALUE}}": {
			Command: []string{"x", "007", ""}, Env: []string{"A=1.10", "b=v"},
		},
		"{mcp: {command: [x], tool: t, arguments: source}}": {
			MCP: &manifest.MCPRun{Command: []string{"x"}, Tool: "t", Arguments: "source"},
		},
		"{mcp: {url: 'https://m.test', tool: t}, token: env:VALUE }": {
			MCP: &manifest.MCPRun{URL: "https://m.test", Tool: "t"}, Token: "v",
		},
		"{a2a: 'http://localhost:1'}":        {A2A: a2a},
		"{a2a: {url: 'http://localhost:1'}}": {A2A: a2a},
	} {
		m, err := load(t, head+"    run: "+text)
		require.NoError(t, err)
		want.Dir = filepath.Dir(m.Files()[0])
		assert.Equal(t, want, m.Capabilities[0].Run)
	}
}

func TestRefusals(t *testing.T) {
	const run = "    run: {command: [x]}\n"
	replaced := func(before, after string) string { return strings.Replace(head, before, after, 1) + run }
	for _, c := range [][2]string{
		{"", "capabilities: is missing"},
		{head, "run: needs exactly one"},
		{head + "    run: {command: [x], a2a: 'http://localhost'}", "run: needs exactly one"},
		{head + "    run: {command: python agent.py}", "must be a list"},
		{head + "    run: {http: 'https://a.test'}", "run.token: is missing"},
		{head + "    run: {http: 'http://a.test', token: file:keys/t}", "allow_plaintext"},
		{head + "    run: {command: [x], token: file:keys/t}", "only to a URL"},
		{head + "    run: {mcp: {command: [x], tool: t, arguments: z}}", "input_context_types"},
		{head + run + "    max_execution_seconds: 86401", "10: capabilities[0].max_execution_seconds"},
		{head + run + head[len("capabilities:\n"):] + run, "already on line 2"},
		{replaced("extra", "source"), "7: capabilities[0].input_context_types[1].context_type: is listed twice"},
		{replaced("const: 1.10", "type: text"), "6: capabilities[0].input_context_types[0].schema"},
		{replaced("required: false", "schema: "), "schema: is empty"},
	} {
		t.Run(c[1], func(t *testing.T) {
			_, err := load(t, c[0])
			filetest.RequireProblems(t, err, c[1])
		})
	}
}

// loadWithSchema loads a manifest whose input has a property with the given schema.
func loadWithSchema(t *testing.T, schema string) error {
	_, err := load(t, strings.Replace(head, "{const: 1.10}", schema, 1)+"    run: {command: [x]}")
	return err
}

func TestMistakesThatWouldSendUndeclaredDataAreRefused(t *testing.T) {
	for schema, want := range map[string]string{
		`{Properties: {city: {}}}`:                          `did you mean "properties"`,
		`{required: [a], propertis: {a: {type: string}}}`:   `did you mean "properties"`,
		`{type: array, item: {type: object}}`:               `did you mean "items"`,
		`{anyof: [{required: [a]}]}`:                        `did you mean "anyOf"`,
		`{ref: '#/$defs/A'}`:                                `did you mean "$ref"`,
		`{type: array, properties: {a: {}}}`:                "move it under `items`",
		`{type: object, items: {required: [a]}}`:            "does not apply to an object",
		`{type: object, requird: [a]}`:                      `did you mean "required"`,
		`{city: {type: string}}`:                            "zone.city: is not a keyword",
		`{type: object, fields: {city: {maxLength: 3}}}`:    "zone.fields: is not a keyword",
		`{components: {schemas: {A: {a: {type: string}}}}}`: "A.a: is not a keyword",
	} {
		filetest.RequireProblems(t, loadWithSchema(t, schema), want)
	}
}

func TestAPrivateKeyInASchemaIsNotPublished(t *testing.T) {
	err := loadWithSchema(t, "{default: "+identity.Generate().Reveal()+"}")
	filetest.RequireProblems(t, err, "zone.default: is a private key")
}

func TestAnnotationsLoad(t *testing.T) {
	for _, schema := range []string{
		`{type: number, unit: ms, env: LIMIT, min: 1, multiple_of: 2, ui: {type: string}}`,
		`{unit: ms, env: [A, B], min: 1, ui: {widget: slider, type: range}, theme: {dark: true}}`,
		`{type: object, ui: {order: [a, b]}, x-fields: {a: {type: string}}}`,
		`{properties: {a: {}}, ui: {title: Zone}, meta: {type: object}, property_order: [a]}`,
		`{type: array, items: {required: [a]}, properties: {a: {}}}`,
		`{type: array, properties: {}}`,
		`{type: [string, null], default: {a: {}}, markdownDescription: z}`,
		`{anyOf: [{type: string}, {type: null}], discriminator: {propertyName: k}}`,
		`{format: ipv4, errorMessage: {format: not an address}, nullable: true, example: {a: {}}}`,
	} {
		assert.NoError(t, loadWithSchema(t, schema), schema)
	}
	_, err := load(t, strings.Replace(head, "{type: object}", "{city: {type: string}}", 1)+"    run: {command: [x]}")
	assert.NoError(t, err, "a result is not pruned")
}

// testdata/generate.py has pydantic write each schema, together with a value that pydantic accepts.
func TestPydanticsSchemasLoadAndKeepValidValues(t *testing.T) {
	lines, err := os.ReadFile("testdata/pydantic.jsonl")
	require.NoError(t, err)
	require.Greater(t, bytes.Count(lines, []byte("\n")), 30)
	for line := range bytes.Lines(lines) {
		var c struct {
			Schema protocol.Raw `json:"schema"`
			Value  protocol.Raw `json:"value"`
		}
		require.Nil(t, protocol.Unmarshal(line, &c))
		m, err := load(t, fmt.Sprintf(`{capabilities: [{capability_id: c, run: {command: [x]},
  input_context_types: [{context_type: t, schema: %[1]s}],
  output_context_type: {context_type: t, schema: %[1]s}}]}`, c.Schema))
		if !assert.NoError(t, err, string(line)) {
			continue
		}
		given, _ := scope.Split(fmt.Appendf(nil, `{"t":{"secret":1,%s}`, c.Value[1:]))
		scoped, refusal := given.Scope(m.Find("c").ScopeInputs())
		assert.Nil(t, refusal, string(line))
		assert.Equal(t, []string{"/t/secret"}, scoped.Withheld, string(line))
		assert.Empty(t, m.Find("c").OutputSchema().Validate(c.Value, ""), string(line))
	}
}

func TestSameMajor(t *testing.T) {
	assert.True(t, manifest.SameMajor("1", "1.10"))
	assert.False(t, manifest.SameMajor("1.0", "10.0"))
}
