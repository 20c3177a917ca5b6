package manifest_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/config"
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
	assert.Equal(
		t,
		`{"capability_id":"Convert.EU","input_context_types":[{"context_type":"source","schema_version":"1.10","required":true,`+
			`"schema":{"properties":{"zone":{"const":1.10},"accountId":{"maximum":9007199254740993}}}},{"context_type":"extra","schema_version":"1.0","required":false}],`+
			`"output_context_type":{"context_type":"out","schema_version":"1.0","schema":{"type":"object"}},`+
			`"max_execution_seconds":120,"consent_tier":0,"idempotent":false,"max_concurrency":64,"max_queue":10000}`,
		string(document),
	)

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

func TestOneBadCapabilityHidesNoOther(t *testing.T) {
	body := []byte(
		strings.ReplaceAll(
			`{"protocol_version":"1","message_type":"CAPABILITY_MANIFEST","app_id":"a","new":1,"capabilities":[7,null,
		{"capability_id":"slow","max_execution_seconds":0,OUT}, {"capability_id":"typed","models":"m",OUT},
		{"capability_id":"remote","input_context_types":[{"context_type":"i","schema":{"$ref":"other.json"}}],OUT},
		{"capability_id":"twice",OUT}, {"capability_id":"twice",OUT},
		{"capability_id":"good","max_queue":null,"run":{"command":["x"]},"input_context_types":[{"context_type":"i","required":null}],OUT}]}`,
			"OUT",
			`"output_context_type":{"context_type":"o"}`,
		),
	)
	m, err := manifest.Parse(body, "a")
	require.NoError(t, err)
	require.Len(t, m.Capabilities, 1)
	good := m.Find("good")
	assert.Equal(t, 10_000, good.MaxQueue)
	assert.True(t, good.Input("i").Required)
	assert.Zero(t, good.Run)
	assert.NoError(t, m.Unusable("good"))
	for id, why := range map[string]string{"slow": "max_execution_seconds", "typed": "models", "remote": "$ref", "twice": "twice"} {
		assert.ErrorContains(t, m.Unusable(id), why)
	}
	_, err = manifest.Parse(body, "b")
	assert.ErrorContains(t, err, "app_id")
}

func TestNoManifestOffersNothing(t *testing.T) {
	var m *manifest.Manifest
	assert.Nil(t, m.Find("x"))
	assert.JSONEq(
		t,
		`{"protocol_version":"1","message_type":"CAPABILITY_MANIFEST","app_id":"a","capabilities":[]}`,
		string(m.Document("a")),
	)
}

func TestBackEnds(t *testing.T) {
	t.Setenv("VALUE", "v")
	a2a := &manifest.A2ARun{URL: "http://localhost:1"}
	for text, want := range map[string]manifest.Run{
		"{command: [x, 007, ''], env: {A: 1.10, b: env:VALUE}}":      {Command: []string{"x", "007", ""}, Env: []string{"A=1.10", "b=v"}},
		"{mcp: {command: [x], tool: t, arguments: source}}":          {MCP: &manifest.MCPRun{Command: []string{"x"}, Tool: "t", Arguments: "source"}},
		"{mcp: {url: 'https://m.test', tool: t}, token: env:VALUE }": {MCP: &manifest.MCPRun{URL: "https://m.test", Tool: "t"}, Token: "v"},
		"{a2a: 'http://localhost:1'}":                                {A2A: a2a},
		"{a2a: {url: 'http://localhost:1'}}":                         {A2A: a2a},
	} {
		m, err := load(t, head+"    run: "+text)
		require.NoError(t, err)
		want.Dir = filepath.Dir(m.Files()[0])
		assert.Equal(t, want, m.Capabilities[0].Run)
	}
}

func TestRefusals(t *testing.T) {
	const run = "    run: {command: [x]}\n"
	for text, want := range map[string]string{
		"":   "capabilities: is missing",
		head: "run: needs exactly one",
		head + "    run: {command: [x], a2a: 'http://localhost'}":             "run: needs exactly one",
		head + "    run: {command: python agent.py}":                          "must be a list",
		head + "    run: {http: 'https://a.test'}":                            "run.token: is missing",
		head + "    run: {http: 'http://a.test', token: file:keys/t}":         "allow_plaintext",
		head + "    run: {command: [x], token: file:keys/t}":                  "only to a URL",
		head + "    run: {mcp: {command: [x], tool: t, arguments: z}}":        "input_context_types",
		head + run + "    max_execution_seconds: 86401":                       "10: capabilities[0].max_execution_seconds",
		head + run + head[len("capabilities:\n"):] + run:                      "already on line 2",
		strings.Replace(head, "extra", "source", 1) + run:                     "7: capabilities[0].input_context_types[1].context_type: is listed twice",
		strings.Replace(head, "const: 1.10", "type: text", 1) + run:           "6: capabilities[0].input_context_types[0].schema",
		strings.Replace(head, "required: false", "schema: ", 1) + run:         "schema: is empty",
		strings.Replace(head, "properties", "Properties", 1) + run:            `did you mean "properties"`,
		strings.Replace(head, "const: 1.10", "city: {type: string}", 1) + run: "zone.city: is not a keyword",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := load(t, text)
			filetest.RequireProblems(t, err, want)
		})
	}
}

func TestGeneratedSchemasLoad(t *testing.T) {
	_, err := load(
		t,
		strings.Replace(
			head,
			"{const: 1.10}",
			`{"anyOf": [{"type": "string"}, {"type": "null"}], "default": {"a": {}}, `+
				`"title": "Zone", "markdownDescription": "z", "x-order": {"n": 1}, "discriminator": {"propertyName": "k"}}`,
			1,
		)+"    run: {command: [x]}",
	)
	assert.NoError(t, err)
}

func TestSameMajor(t *testing.T) {
	assert.True(t, manifest.SameMajor("1", "1.10"))
	assert.False(t, manifest.SameMajor("1.0", "10.0"))
}
