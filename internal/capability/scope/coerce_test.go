package scope_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

const coercedSchema = `{"type":"object","$defs":{"place":{"type":"object","properties":{"zip":{"type":"integer"}}}},
	"properties":{
		"text":{"type":"string"},
		"count":{"type":"integer"},
		"flag":{"type":"boolean"},
		"maybe":{"type":["integer","null"]},
		"either":{"type":["string","array"]},
		"place":{"anyOf":[{"$ref":"#/$defs/place"},{"type":"null"}]},
		"places":{"type":"array","items":{"$ref":"#/$defs/place"}},
		"scores":{"type":"object","additionalProperties":{"type":"number"}},
		"any":{}}}`

func coercedInputs(t testing.TB) []scope.Input {
	schema, err := new(scope.Compiler).Input([]byte(coercedSchema))
	require.NoError(t, err)
	return []scope.Input{{Type: "in", Schema: schema}, {Type: "free"}}
}

func TestCoerceCorrectsWhatHasOneMeaning(t *testing.T) {
	inputs := coercedInputs(t)
	// An empty want means that the value stays as it is.
	for _, c := range []struct{ given, want string }{
		{`{ "text" : "{}" }`, `{"text":"{}"}`},
		{`{"text":null}`, `{}`},
		{`{"flag":"false"}`, `{"flag":false}`},
		{`{"count":" -1"}`, `{"count":-1}`},
		{`{"places":"\n[]"}`, `{"places":[]}`},
		{`{"text":null,"count":1,"flag":null,"maybe":null,"any":null}`, `{"count":1,"maybe":null,"any":null}`},
		{`{"count":"9007199254740993","flag":"true","text":"5"}`, `{"count":9007199254740993,"flag":true,"text":"5"}`},
		{`"{\"count\":1,\"secret\":1.10}"`, `{"count":1,"secret":1.10}`},
		{`{"place":"{\"zip\":\"7\"}"}`, `{"place":{"zip":7}}`},
		{`{"places":" [{\"zip\":null},\"{}\"]"}`, `{"places":[{},{}]}`},
		{`{"flag":null,"either":"[1]","any":"[1]","text":"\ud800"}`, `{"either":"[1]","any":"[1]","text":"\ud800"}`},
		{`{"scores":{"a":"1.10"}}`, `{"scores":{"a":1.10}}`},
		{`{"scores":{"a":null}}`, ``},
		{`{"places":[null]}`, ``},
		{`{"count":"007"}`, ``},
		{`{"count":"[1]"}`, ``},
		{`{"maybe":"null"}`, ``},
		{`{"text":5}`, ``},
		{`{"place":"{\"zip\":1,\"zip\":2}"}`, ``},
		{`{"place":"{} and more"}`, ``},
	} {
		got := scope.Coerce(protocol.Raw(`{"in":`+c.given+`}`), inputs)
		assert.Equal(t, `{"in":`+cmp.Or(c.want, c.given)+`}`, string(got))
	}
	const withoutSchema = `{"in":{"count":"1"},"free":"{}"}`
	assert.Equal(t, `{"in":{"count":1},"free":"{}"}`, string(scope.Coerce(protocol.Raw(withoutSchema), inputs)))
}

// FuzzCoerce checks that the result is valid JSON, and that there is nothing left to correct in it.
func FuzzCoerce(f *testing.F) {
	f.Add([]byte(`{"in":{"text":null,"places":"[{\"zip\":\"1\"}]","scores":{"a":"1"}},"free":1}`))
	inputs := coercedInputs(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		var object protocol.Raw
		if protocol.Unmarshal(data, &object) != nil || !object.IsObject() {
			return
		}
		once := scope.Coerce(object, inputs)
		require.Nil(t, protocol.Unmarshal(once, new(protocol.Raw)))
		require.Equal(t, once, scope.Coerce(once, inputs))
	})
}
