package scope

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestTextFindsItsPlaceInASchema(t *testing.T) {
	const (
		oneString  = `{"type":"object","required":["q"],"properties":{"q":{"type":"string"},"n":{"type":"integer"}}}`
		oneInteger = `{"type":"object","properties":{"n":{"type":"integer"}}}`
		two        = `{"type":"object","properties":{"a":{"type":"string"},"b":{"type":"string"}}}`
		referred   = `{"$ref":"#/$defs/a","$defs":{"a":{"properties":{"q":{"type":"string"}}}}}`
	)
	for _, c := range []struct {
		schema, text, want string
		takesText          bool
	}{
		{`{}`, `12`, `"12"`, true},
		{`{"type":"string"}`, `{"a":1}`, `"{\"a\":1}"`, true},
		{`{"type":"integer"}`, ` 9007199254740993 `, `9007199254740993`, false},
		{`{"type":"integer"}`, `many`, ``, false},
		{oneString, `12`, `{"q":"12"}`, true},
		{oneString, `{"q":"x","n":1}`, `{"q":"x","n":1}`, true},
		{oneString, `{"other":1}`, `{"q":"{\"other\":1}"}`, true},
		{oneInteger, `9007199254740993`, `{"n":9007199254740993}`, false},
		{oneInteger, `many`, ``, false},
		{two, `hello`, ``, false},
		{two, `{"a":"x"}`, `{"a":"x"}`, false},
		{referred, `hello`, `{"q":"hello"}`, true},
	} {
		schema, err := new(Compiler).Input([]byte(c.schema))
		require.NoError(t, err)
		assert.Equal(t, c.want, string(schema.FromText(protocol.Marshal(c.text))), "%s in %s", c.text, c.schema)
		assert.Equal(t, c.takesText, schema.TakesText(), c.schema)
	}
}
