package manifest_test

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

const refunds = `capabilities:
  - capability_id: refund
    input_context_types:
      - {context_type: refund, schema: {type: object, title: "é<"}}
      - {context_type: note, required: false}
    output_context_type: {context_type: out}
    run: {http: "http://127.0.0.1:1"}
    facts: {amount: /refund/amount, first: /refund/items/0/a~1b, note: /note}
`

func refundOf(t testing.TB, text string) *manifest.Capability {
	m, err := manifest.Load(filetest.Write(t, t.TempDir(), "m.yaml", text), false)
	require.NoError(t, err)
	return m.Find("refund")
}

func TestFactsAreReadAsAnAgentWouldReadThem(t *testing.T) {
	c := refundOf(t, refunds)
	for context, want := range map[string]protocol.Facts{
		`{}`: ``,
		`{"refund": {"items": null, "x": {"amount": 1}}}`:             ``,
		`{"refund": {"amount": null, "items": []}}`:                   `{"amount":null}`,
		` { "refund" : { "\u0061mount" : 19.90 }, "note": {"k": 1} }`: `{"amount":19.9,"note":{"k":1}}`,
		`{"refund": {"items": [{"a/b": "\"}"}, {"a/b": 2}]}}`:         `{"first":"\"}"}`,
		`{"refund": {"items": {"0": {"a/b": 1}}}}`:                    `{"first":1}`,
	} {
		facts, fault := c.ReadFacts(protocol.Raw(context))
		assert.Nil(t, fault, context)
		assert.Equal(t, want, facts, context)
	}
	for context, want := range map[string]string{
		`{"refund": {"amount": 1, "Amount": 9000}}`:          "/refund/amount holds a fact, so no key beside it",
		`{"refund": {"AMOUNT": 9000}}`:                       "/refund/amount holds a fact, so no key beside it",
		`{"refund": {"amount": 1, "\u0061mount": 9000}}`:     "/refund/amount is a duplicate key",
		`{"refund": "{\"amount\": 9000}"}`:                   "/refund has the wrong type",
		`{"refund": [{"amount": 9000}]}`:                     "/refund has the wrong type",
		`{"refund": {"amount": 9000.00000000000000001}}`:     "facts/amount has a number",
		`{"note": "` + strings.Repeat("9000", 1100) + `"}`:   "at most 4096 bytes",
		`{"note": "` + strings.Repeat("9000", 10_000) + `"}`: "/note is too large",
	} {
		_, fault := c.ReadFacts(protocol.Raw(context))
		require.NotNil(t, fault, context)
		assert.Equal(t, protocol.CodeContextInvalid, fault.Code)
		assert.Contains(t, fault.Message, want)
		assert.NotContains(t, fault.Message, "9000")
	}
}

func TestReadingNoFactsCostsNothing(t *testing.T) {
	c := refundOf(t, refunds[:strings.Index(refunds, "    facts:")])
	context := protocol.Raw(`{"refund": {"amount": 1}}`)
	assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = c.ReadFacts(context) }))
}

func TestInputsSHA256(t *testing.T) {
	own := refundOf(t, refunds)
	const covered = `{"facts":{"amount":"/refund/amount","first":"/refund/items/0/a~1b","note":"/note"},"inputs":[` +
		`{"context_type":"note","required":false,"schema":null},` +
		`{"context_type":"refund","required":true,"schema":{"title":"é<","type":"object"}}]}`
	assert.Equal(t, protocol.Raw(covered).SHA256(), own.InputsSHA256)

	_, document := own.Contract()
	respelt := strings.NewReplacer("é<", `\u00e9\u003c`, own.InputsSHA256, strings.Repeat("0", 64))
	parsed, err := manifest.ParseContract([]byte(respelt.Replace(string(document))))
	require.NoError(t, err)
	assert.Equal(t, own.InputsSHA256, parsed.InputsSHA256, "a sender computes it, and does not take the peer's word")
	assert.Equal(t, own.Facts, parsed.Facts)
}

func TestBadFactsInAManifest(t *testing.T) {
	for facts, want := range map[string]string{
		`{order-id: /refund/id}`: "facts.order-id: is not a name for a fact",
		`{1: /refund/id}`:        "facts.1: is not a name for a fact",
		`{a: refund/id}`:         "facts.a: must be a JSON Pointer",
		`{a: /refund/~2}`:        "facts.a: must be a JSON Pointer",
		`{a: }`:                  "facts.a: must be a JSON Pointer",
		`{a: /amount}`:           "facts.a: must start with one of the capability's input_context_types",
		`[a]`:                    "facts: must be a mapping",
		`{` + strings.Join(strings.Split("abcdefghijklmnopq", ""), ": /note, ") + `: /note}`: "more than the limit of 16",
	} {
		_, err := load(t, refunds[:strings.Index(refunds, "{amount")]+facts)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzReadFacts(f *testing.F) {
	c := refundOf(f, refunds)
	f.Add(`{"refund": {"amount": 1.0, "items": [{"a/b": "x"}]}, "note": [1]}`)
	f.Fuzz(func(t *testing.T, context string) {
		compact := jsontext.Value(context)
		if compact.Kind() != '{' || !compact.IsValid() || compact.Compact() != nil {
			return
		}
		facts, fault := c.ReadFacts(protocol.Raw(context))
		again, faultAgain := c.ReadFacts(protocol.Raw(compact))
		if fault == nil && faultAgain == nil {
			assert.Equal(t, facts, again)
		}
	})
}
