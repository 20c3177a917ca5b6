package protocol_test

import (
	"fmt"
	"maps"
	"math/big"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestFactsHaveOneSpelling(t *testing.T) {
	for written, want := range map[string]protocol.Facts{
		`{}`: ``,
		`{ "b": {"y": 1, "x": [true, null]}, "\u0061": "\u00e9\/" }`:  `{"a":"é/","b":{"x":[true,null],"y":1}}`,
		`{"a": [19.90, 1.990e1, 1E2, 100.00, -0, -0.0, 0e999999999]}`: `{"a":[19.9,19.9,100,100,0,0,0]}`,
		`{"a": [9007199254740993, 9007199254740993.0, 1e19, 1e21, 1e-7]}`: `{"a":[9007199254740993,` +
			`9007199254740993,10000000000000000000,1e+21,1e-07]}`,
	} {
		facts, fault := protocol.ParseFacts(protocol.Raw(written))
		require.Nil(t, fault, written)
		assert.Equal(t, want, facts)
	}
	assert.Equal(
		t,
		map[string]string{"a": `"x"`, "b": `{"c":1}`},
		maps.Collect(protocol.Facts(`{"a":"x","b":{"c":1}}`).All()),
	)
}

func TestFactsThatAreRefused(t *testing.T) {
	var many []string
	for i := range protocol.MaxFacts + 1 {
		many = append(many, fmt.Sprintf(`"f%d": 1`, i))
	}
	for written, want := range map[string]string{
		`[1]`:                                        "facts must be an object",
		`{"a": 500.00000000000000001}`:               "facts/a has a number",
		`{"a": {"SECRET": [1e400]}}`:                 "facts/a has a number",
		`{"a": 1e-400}`:                              "facts/a has a number",
		`{"a": 9223372036854775809}`:                 "facts/a has a number",
		`{"a": 1, "\u0061": 2}`:                      "facts/a has a duplicate key",
		`{"a": {"SECRET": 1, "SECRET": 2}}`:          "facts/a has a duplicate key",
		`{"a": {"SECRET": 1, "ſecret": 2}}`:          "facts/a has two keys that differ only in case",
		`{"a": "\ud800"}`:                            "facts/a is not valid JSON, or has half of a surrogate pair",
		`{"a-b": 1}`:                                 "facts has a name that is not valid",
		`{` + strings.Join(many, ",") + `}`:          "facts must be at most 16",
		`{"a": "` + strings.Repeat("x", 4089) + `"}`: "facts must take at most 4096 bytes",
		`{"a": ` + strings.Repeat("[", 17) + strings.Repeat("]", 17) + `}`: "facts/a is nested deeper than 16",
	} {
		var r protocol.Request
		_, direct := protocol.ParseFacts(protocol.Raw(written))
		require.NotNil(t, direct, written)
		assert.Contains(t, direct.Message, want)
		assert.NotContains(t, string(protocol.Marshal(direct)), "SECRET")
		assert.NotNil(t, protocol.Unmarshal([]byte(`{"facts": `+written+`}`), &r), written)
	}
}

func FuzzFacts(f *testing.F) {
	f.Add(`{"b": [1.50, "\u00e9"], "a": {"k": null}}`)
	f.Add(`9007199254740993.0`)
	f.Add(`-12.5e-3`)
	f.Fuzz(func(t *testing.T, text string) {
		if facts, fault := protocol.ParseFacts(protocol.Raw(text)); fault == nil && facts != "" {
			again, fault := protocol.ParseFacts(protocol.Raw(facts))
			require.Nil(t, fault)
			require.Equal(t, facts, again)
		}
		// A number that is accepted keeps its value.
		facts, fault := protocol.ParseFacts(protocol.Raw(`{"n":` + text + `}`))
		if value := jsontext.Value(text); fault != nil || !value.IsValid() || value.Kind() != '0' {
			return
		}
		kept, _ := new(big.Rat).SetString(maps.Collect(facts.All())["n"])
		if written, ok := new(big.Rat).SetString(strings.TrimSpace(text)); ok {
			require.Zero(t, written.Cmp(kept), facts)
		}
	})
}
