package scope

import (
	"math/big"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func validate(t require.TestingT, schema, value string) []protocol.Detail {
	compiled, err := new(Compiler).Output([]byte(schema))
	require.NoError(t, err)
	return compiled.Validate(protocol.Raw(value), "/data")
}

func TestDetails(t *testing.T) {
	for _, tc := range [][4]string{
		{`{"type":["integer","null"]}`, `"secret"`, "", "must be of type integer or null"},
		{`{"type":"integer"}`, `1.5`, "", "must be of type integer"},
		{`{"type":"object"}`, ``, "", "must be of type object"},
		{`{"items":{"enum":["a"]}}`, `["a","secret"]`, "/1", notAChoice},
		{`{"const":[1]}`, `[1,2,3]`, "", notAChoice},
		{`{"pattern":"^a"}`, `"secret"`, "", "must match the pattern ^a"},
		{`{"maxLength":2}`, `"secret"`, "", "has too many characters; the most is 2"},
		{`{"maximum":9007199254740992}`, `9007199254740993`, "", "must be at most 9007199254740992"},
		{`{"minimum":0.1}`, `0.09999999999999999999`, "", "must be at least 0.1"},
		{`{` + draft7 + `,"format":"date"}`, `"secret"`, "", "must have the format date"},
		{`{"anyOf":[{"type":"object","required":["a/b"]},{"type":"null"}]}`, `{}`, "/a~1b", "is required"},
		{`{"additionalProperties":false}`, `{"k":"secret"}`, "/k", "is not allowed"},
		{`{"uniqueItems":true}`, `[{"a":1,"b":2}, {"b":20e-1,"\u0061":1}]`, "", "must not hold the same item twice"},
		{`{"minItems":1}`, `[]`, "", "has too few items; the least is 1"},
		{`{"items":{}}`, `[1,`, "", "is not valid JSON"},
		{`{"$ref":"#/additionalItems","additionalItems":{"multipleOf":0}}`, `1`, "", "must be a multiple of 0"},
		{`{"minimum":0}`, `1e999999999`, "", tooLongNumber},
		{`{"not":{"type":"integer"}}`, `1e999999999`, "", tooLongNumber},
		{`{"uniqueItems":true}`, `[1,1e-999999999]`, "", tooLongNumber},
		{`{"multipleOf":3}`, strings.Repeat("9", 1<<20), "", tooLongNumber},
	} {
		assert.Equal(t, []protocol.Detail{{Path: "/data" + tc[2], Message: tc[3]}}, validate(t, tc[0], tc[1]), tc[0])
	}
	assert.Len(t, validate(t, `{"items":false}`, `[`+repeat(100, `1`)+`]`), maxDetails)
	assert.Empty(t, validate(t, `{"type":"number"}`, `1e999999999`))
	assert.Empty(t, (*Schema)(nil).Validate(protocol.Raw(`1`), ""))
}

func FuzzDecimal(f *testing.F) {
	f.Add("1.50", "15e-1")
	f.Add("-0.0", "0.01")
	f.Add("12345678901234567890120", "3E+1")
	f.Fuzz(func(t *testing.T, a, b string) {
		read := func(text string) (decimal, *big.Rat) {
			d, ok := parseDecimal([]byte(text), nil)
			if !ok || !jsontext.Value(text).IsValid() || strings.Trim(text, "0123456789+-.eE") != "" {
				t.Skip("not a JSON number of a usable size")
			}
			exact, _ := new(big.Rat).SetString(text)
			return d, exact
		}
		first, exactFirst := read(a)
		second, exactSecond := read(b)
		require.Equal(t, exactFirst.Cmp(exactSecond), first.compare(second))
		if second.sign > 0 {
			quotient := new(big.Rat).Quo(exactFirst, exactSecond)
			require.Equal(t, quotient.IsInt(), first.isMultipleOf(second, budgetFor(nil)))
		}
	})
}
