package scope

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// workload is a schema and a way to make a value of about the given size for it.
type workload struct {
	name, schema string
	value        func(size int) string
}

// listOf makes arrays of an item, in which %[1]d stands for the index.
func listOf(item string) func(int) string {
	return func(size int) string { return `[` + repeat(size/(len(item)+1)+1, item) + `]` }
}

func textOf(unit string) func(int) string {
	return func(size int) string { return `"` + strings.Repeat(unit, size/len(unit)) + `"` }
}

func ordinaryWorkloads(t testing.TB) []workload {
	const (
		records = `{"type":"array","items":{"type":"object","required":["id"],"properties":{
			"id":{"type":"integer","minimum":0},"name":{"type":"string","maxLength":99},
			"effect":{"enum":["allow","deny"]},"actions":{"type":"array","items":{"type":"string"}}}}}`
		record = `{"id":%[1]d,"name":"read the reports bucket","effect":"allow",` +
			`"actions":["s3:GetObject","s3:ListBucket"]`
		person = `{"name":"person %[1]d","home":{"city":"Wellington","zip":6011},"pet":{"kind":"dog","breed":"kelpie"}}`
		tree   = `{"anyOf":[{"properties":{"left":{"$ref":"#"}},"additionalProperties":false},
			{"properties":{"left":{"$ref":"#"},"data":{"items":{"type":"string"}}}}]}`
	)
	union := func(branch string) string { return `{"items":{"anyOf":[` + repeat(20, branch) + `]}}` }
	return []workload{
		{"text", `{"type":"string","minLength":1}`, textOf("a")},
		{"base64", `{"pattern":"^$|^(?:[0-9a-zA-Z+/]{4})*(?:[0-9a-zA-Z+/]{2}==|[0-9a-zA-Z+/]{3}=)?$"}`, textOf("QUJD")},
		{"opaque", `{"type":"array","items":{"type":"object"}}`, listOf(record + `}`)},
		{"records", records, listOf(record + `}`)},
		{"pruned", records, listOf(record + `,"owner":"someone"}`)},
		{"digits", `{"items":{"anyOf":[{"type":"integer","minimum":0},{"type":"null"}]}}`, listOf(`1`)},
		{"zeros", `{"items":{"type":"integer","minimum":0,"exclusiveMaximum":256}}`, listOf(`0`)},
		{"levels", `{"items":{"enum":[0,0.5,1]}}`, listOf(`1.0`)},
		{"flags", `{"items":{"enum":[true,null]}}`, listOf(`true`)},
		{"ranges", `{"items":{"anyOf":[{"maximum":-1},{"multipleOf":5}]}}`, listOf(`%[1]d5`)},
		{"unique numbers", `{"uniqueItems":true}`, listOf(`%[1]d.5`)},
		{"unique points", `{"uniqueItems":true}`, listOf(`{"x":%[1]d,"y":1}`)},
		{"points", `{"items":{"required":["x"],"properties":{"x":{"type":"integer"}}}}`, listOf(`{"x":1,"y":2}`)},
		{"prices", `{"items":{"type":"number","minimum":0,"multipleOf":0.01}}`, listOf(`%[1]d.25`)},
		{"unique", `{"uniqueItems":true,"items":{"type":"string"}}`, listOf(`"name-%[1]d"`)},
		{"ids", `{"items":{"pattern":"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"}}`,
			listOf(`"123e4567-e89b-12d3-a456-426614174000"`)},
		{"tagged union", union(`{"properties":{"n":{"type":"integer"},"kind":{"const":"k%[1]d"}}}`),
			listOf(`{"n":1,"kind":"k19","extra":1}`)},
		{"untagged union", union(`{"required":["f%[1]d"],"properties":{"n":{"type":"integer"}}}`),
			listOf(`{"n":1,"f19":"some text","extra":1}`)},
		{"overlapping union", `{"items":{"anyOf":[{"properties":{"id":{"type":"integer"}},"additionalProperties":false},
			{"properties":{"id":{"type":"string"}}},{"properties":{"id":{},"name":{}},"additionalProperties":false}]}}`,
			listOf(record + `}`)},
		{"deep union", tree, func(size int) string {
			return strings.Repeat(`{"left":`, 100) + `{"data":` + listOf(`"some text"`)(size) + strings.Repeat(`}`, 101)
		}},
		{"pydantic", readFile(t, "testdata/pydantic.json"), func(size int) string {
			return `{"name":"a","reports":` + listOf(person)(size) + `}`
		}},
	}
}

func costlyWorkloads() []workload {
	each := func(keyword, schema string) string {
		return `{"items":{"` + keyword + `":[` + repeat(200, schema) + `]}}`
	}
	nested := func(size int) string { return listOf(strings.Repeat(`[`, 100) + strings.Repeat(`]`, 100))(size) }
	return []workload{
		{"passes", `{"allOf":[` + repeat(500, `{"items":{"type":"number"}}`) + `]}`, listOf(`1`)},
		{"bounds", each("allOf", `{"minimum":-%[1]d}`), listOf(`1.5`)},
		{"fractions", each("allOf", `{"multipleOf":1e-30}`), listOf(`1.5`)},
		{"choices", each("allOf", `{"enum":[499.5,%[1]d]}`), listOf(`499.50`)},
		{"constants", each("allOf", `{"not":{"const":{"a":[%[1]d]}}}`), listOf(`{"a":["x"]}`)},
		{"escapes", each("allOf", `{"minLength":1}`), listOf(`"\n\u00e9\"\""`)},
		{"formats", `{` + draft7 + `,` + each("allOf", `{"format":"uri"}`)[1:], listOf(`"http://a/b"`)},
		{"unique", `{"allOf":[` + repeat(500, `{"uniqueItems":true}`) + `]}`, listOf(`%[1]d`)},
		{"unevaluated", each("allOf", `{"allOf":[{"required":["a"]}],"unevaluatedProperties":true}`),
			listOf(`{"a":1}`)},
		{"shapes", each("anyOf", `{"properties":{"a":{"properties":{"%[1]d":{}}}}}`), listOf(`{"a":{"b":1}}`)},
		{"trials", each("anyOf", `{"properties":{"%[1]d":{}},"additionalProperties":false}`), listOf(`{"a":1}`)},
		{"required", each("anyOf", `{"required":["a","%[1]d"]}`), listOf(`{"a":1,"199":2}`)},
		{"nesting", `{"allOf":[` + repeat(20, `{"$ref":"#/$defs/a"}`) +
			`],"$defs":{"a":{"items":{"$ref":"#/$defs/a"}}}}`, nested},
		{"names", `{"items":{"patternProperties":{` + repeat(200, `"a|%[1]d":{}`) + `}}}`, listOf(`{"a":1}`)},
		{"long match", `{"pattern":"^.*a{1000}b"}`, textOf("a")},
		{"short matches", `{"items":{"not":{"pattern":"(?i)(\\pL?){50}b"}}}`, listOf(`"ééééééééééééééééééééé"`)},
		{"backtracking", `{"pattern":"^(?=(a+)+b)"}`, textOf("a")},
		{"short backtracking", `{"items":{"pattern":"^(?!(a|a?)+\\1[bc])"}}`, listOf(`"aaaaaaaaaaaa"`)},
	}
}

// The limit grows in step with the size, so a value that stays within its own share passes at any size.
func TestOrdinarySchemasFitTheBudgetAtAnySize(t *testing.T) {
	for _, w := range ordinaryWorkloads(t) {
		t.Run(w.name, func(t *testing.T) {
			data := []byte(wrap(w.value(128 << 10)))
			work := budgetFor(data)
			work.spent = baseWork
			_, err := Context{data: data}.scopeWithin(work, declare(t, w.schema))
			require.Nil(t, err)
			t.Log((work.spent-baseWork)/int64(len(data)), "units for each byte")
		})
	}
}

func TestCostlySchemasAreRefused(t *testing.T) {
	assert.Less(t, budgetFor(make([]byte, 5<<20)).limit, int64(1e9), "a unit is about a nanosecond")
	for _, w := range costlyWorkloads() {
		t.Run(w.name, func(t *testing.T) {
			data := []byte(wrap(w.value(8 << 10)))
			work := budgetFor(data)
			work.spent = baseWork
			scoped, err := Context{data: data}.scopeWithin(work, declare(t, w.schema))
			require.NotNil(t, err)
			assert.Equal(t, protocol.List[protocol.Detail]{{Path: "/t", Message: tooCostly}}, err.Details)
			assert.Nil(t, scoped.Payload)
		})
	}
}

func TestRepeatedWorkIsRemembered(t *testing.T) {
	// Both would take exponential time otherwise.
	doubling := chain(14, `{"allOf":[`+strings.Repeat(`{"$ref":"#/$defs/%[2]d"},`, 20)+`true]}`, `{"minimum":0}`)
	assert.Empty(t, validate(t, doubling, `1`))
	tree := `{"oneOf":[` + repeat(4, `{"properties":{"child":{"$ref":"#"},"kind":{"const":%[1]d}}}`) + `]}`
	value := strings.Repeat(`{"child":`, 100) + `{"kind":1}` + strings.Repeat(`,"kind":3}`, 100)
	assert.Empty(t, validate(t, tree, value))
	assertKeeps(t, tree, strings.Replace(value, `"kind":1`, `"kind":1,"x":2`, 1), value)
}

func TestResultsHaveABudgetToo(t *testing.T) {
	for _, c := range [][2]string{
		{`{"not":{"pattern":"^.*a{1000}b"}}`, textOf("a")(16 << 10)},
		{`{"items":{"$ref":"#"}}`, strings.Repeat(`[`, 5000) + strings.Repeat(`]`, 5000)},
	} {
		assert.Equal(t, []protocol.Detail{{Path: "/data", Message: tooCostly}}, validate(t, c[0], c[1]))
	}
}
