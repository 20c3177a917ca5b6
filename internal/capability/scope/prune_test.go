package scope

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func assertInvalid(t *testing.T, schema, value string) {
	t.Helper()
	scoped, err := split(t, wrap(value)).Scope(declare(t, schema))
	require.NotNil(t, err, "%s sends %s", schema, scoped.Payload)
	assert.Equal(t, protocol.CodeContextInvalid, err.Code)
	checkPruning(t, declare(t, schema), wrap(value))
}

func TestOnlySatisfiedBranchesKeepProperties(t *testing.T) {
	const (
		byID   = `{"type":"object","required":["id"],"properties":{"id":{"type":"integer"}}}`
		byUser = `{"type":"object","required":["user"],"properties":{"user":{"type":"string"}}}`
		value  = `{"id":1,"user":{"password":"p"}}`
	)
	closed := strings.NewReplacer(`"type":"object"`, `"type":"object","additionalProperties":false`).Replace
	for _, schema := range []string{
		`{"anyOf":[` + byID + `,` + byUser + `]}`,
		`{"oneOf":[` + byUser + `,` + byID + `]}`,
		closed(`{"anyOf":[` + byID + `,` + byUser + `]}`),
		`{"anyOf":[{"type":"null"},{"oneOf":[{"$ref":"#/$defs/u"},` + byID + `]}],"$defs":{"u":` + byUser + `}}`,
		`{"allOf":[{"anyOf":[` + byID + `,` + byUser + `]}],"nullable":true}`,
		`{"if":{"required":["id"]},"then":` + byID + `,"else":` + byUser + `}`,
		`{"if":` + byUser + `,"else":` + byID + `}`,
		`{"required":["id"],"dependentSchemas":{"other":` + byUser + `}}`,
	} {
		assertKeeps(t, schema, value, `{"id":1}`)
	}
	assertKeeps(t, `{"items":{"anyOf":[`+byID+`,`+byUser+`]}}`, `[`+value+`,{"id":"x","user":"u"}]`,
		`[{"id":1},{"user":"u"}]`)
	assertKeeps(t, `{"items":`+byID+`,"contains":`+byUser+`}`, `[`+value+`,{"id":2,"user":"u"}]`,
		`[{"id":1},{"id":2,"user":"u"}]`)
}

func TestWhatOneSatisfiedBranchKeepsArrives(t *testing.T) {
	const (
		cities = `{"type":"object","additionalProperties":{"type":"object","properties":{"city":{"type":"string"}}}}`
		value  = `{"k":{"other":1}}`
	)
	for _, other := range []string{
		`{"type":"object","additionalProperties":true}`,
		`{"type":"object","additionalProperties":{}}`,
		`{"type":"object","properties":{"k":{"type":"object"}}}`,
		`{"type":"object"}`,
		`{"const":` + value + `}`,
	} {
		assertKeeps(t, `{"anyOf":[`+cities+`,`+other+`]}`, value, value)
		assertKeeps(t, `{"anyOf":[`+other+`,`+cities+`]}`, value, value)
	}
	assertKeeps(t, `{"anyOf":[{"type":"array","items":{"properties":{"a":{}}}},{"type":"array"}]}`, `[{"b":1}]`,
		`[{"b":1}]`)
	// The schema that encloses the union declares x, and a satisfied branch declares y.
	assertKeeps(t, `{"properties":{"k":{"required":["x"]}},"anyOf":[{"properties":{"k":{"required":["y"]}}},`+
		`{"required":["k"]}]}`, `{"k":{"x":1,"y":2,"z":3}}`, `{"k":{"x":1,"y":2}}`)
}

func TestModelWithoutFieldsKeepsNothingAsABranch(t *testing.T) {
	const schema = `{"anyOf":[{"required":["a"]},{"type":"object","properties":{}}]}`
	assertKeeps(t, schema, `{"a":1,"b":2}`, `{"a":1}`)
	assertKeeps(t, schema, `{"b":2}`, `{}`)
}

func TestValueThatSatisfiesNoBranchIsRefused(t *testing.T) {
	// Dropping both members would leave {}, which is valid.
	assertInvalid(t, `{"anyOf":[{"properties":{"a":{"type":"integer"}}},{"properties":{"b":{"type":"integer"}}}]}`,
		`{"a":"x","b":"y"}`)
}

func TestSchemaThatNamesPropertiesDescribesAnObject(t *testing.T) {
	const card = `"{\"name\":\"n\",\"card\":\"4111\"}"`
	for _, c := range [][2]string{
		{`{"properties":{"name":{}}}`, card},
		{`{"required":["name"]}`, `[{"card":"4111"}]`},
		{`{"additionalProperties":{"properties":{"name":{}}}}`, `{"k":` + card + `}`},
		{`{"items":{"properties":{"name":{}}}}`, `{"card":"4111"}`},
		{`{"allOf":[{"$ref":"#/$defs/a"}],"$defs":{"a":{"properties":{"name":{}}}}}`, card},
		{`{"anyOf":[{"properties":{"name":{}}},{"type":"string","maxLength":3}]}`, card},
		{`{"allOf":[{"anyOf":[{"properties":{"name":{}}},{"type":"string","maxLength":3}]}]}`, card},
	} {
		assertInvalid(t, c[0], c[1])
	}
	for _, schema := range []string{
		`{"type":["object","string"],"properties":{"name":{}}}`,
		`{"type":["object","string"],"anyOf":[{"required":["name"]}]}`,
		`{"allOf":[{"type":["object","string"]},{"properties":{"name":{}}}]}`,
	} {
		assertKeeps(t, schema, card, card)
	}
	assertKeeps(t, `{"items":{"properties":{"name":{}}}}`, `[null]`, `[null]`)
	assert.Empty(t, validate(t, `{"properties":{"name":{}}}`, card), "a result is not pruned")
}

func TestDiscriminatorChoosesTheBranch(t *testing.T) {
	const schema = `{"oneOf":[{"$ref":"#/components/schemas/Cat"},{"$ref":"#/components/schemas/Dog"}],
		"discriminator":{"propertyName":"kind","mapping":{"puppy":"#/components/schemas/Dog"}},
		"components":{"schemas":{
			"Pet":{"type":"object","required":["kind"],"properties":{"kind":{"type":"string"}}},
			"Cat":{"allOf":[{"$ref":"#/components/schemas/Pet"},{"properties":{"lives":{}}}]},
			"Dog":{"allOf":[{"$ref":"#/components/schemas/Pet"},{"properties":{"breed":{}}}]}}}}`
	assertKeeps(t, schema, `{"lives":9,"breed":"b","kind":"Cat"}`, `{"lives":9,"kind":"Cat"}`)
	assertKeeps(t, schema, `{"kind":"puppy","lives":9,"breed":"b"}`, `{"kind":"puppy","breed":"b"}`)
	assertInvalid(t, schema, `{"kind":"fish"}`)
}

func TestConditionalDeclarations(t *testing.T) {
	for _, schema := range []string{
		`{"if":{"required":["a"]},"then":{"required":["b"]},"else":{"required":["c"]}}`,
		`{"if":{"properties":{"a":{"const":0}}},"then":{"properties":{"c":{}}},"else":{"required":["b"]}}`,
		`{"dependentSchemas":{"a":{"required":["b"]}}}`,
		`{"dependentRequired":{"a":["b"]}}`,
		`{"allOf":[{"properties":{"a":{},"b":{}}}],"unevaluatedProperties":false}`,
		`{"allOf":[{"properties":{"a":{},"b":{}}}],"unevaluatedProperties":{"not":{}}}`,
		`{"required":["a","b"],"not":{"required":["c"]}}`,
		`{"required":["a","b"],"anyOf":[{},{"type":"string","additionalProperties":true}]}`,
		`{"required":["a","b"],"anyOf":[{"type":"object"},{"properties":{"c":false}}]}`,
		`{"required":["a"],"anyOf":[{"required":["b"],"minProperties":2},{"required":["z"]}]}`,
	} {
		assertKeeps(t, schema, `{"a":1,"c":3,"b":2}`, `{"a":1,"b":2}`)
	}
}

func TestFailedConditionKeepsOnlyWhatMadeItFail(t *testing.T) {
	for _, condition := range []string{
		`{"properties":{"pay":{"const":"card"},"card":{"type":"string"}}}`,
		`{"properties":{"pay":{"const":"card"}},"required":["card"]}`,
	} {
		assertKeeps(t, `{"if":`+condition+`,"then":{"required":["cvc"]}}`, `{"pay":"cash","card":"4111","cvc":1}`,
			`{"pay":"cash"}`)
	}
}

func TestUnevaluatedSchemaPrunesOnlyTheRest(t *testing.T) {
	assertKeeps(t, `{"allOf":[{"properties":{"a":{"required":["x"]}}}],"unevaluatedProperties":{"required":["y"]}}`,
		`{"a":{"x":1,"y":2},"b":{"x":1,"y":2}}`, `{"a":{"x":1},"b":{"y":2}}`)
	assertKeeps(t, `{"prefixItems":[{"required":["x"]}],"unevaluatedItems":{"required":["y"]}}`,
		`[{"x":1,"y":2},{"x":1,"y":2}]`, `[{"x":1},{"y":2}]`)
}

func TestSenderPrunesUntilTheReceiverAgrees(t *testing.T) {
	// Once c is dropped the condition holds, and b is no longer declared.
	const schema = `{"required":["a"],"if":{"maxProperties":2},"else":{"properties":{"b":{}}}}`
	assertKeeps(t, schema, `{"a":1,"b":2,"c":3}`, `{"a":1}`)
}
