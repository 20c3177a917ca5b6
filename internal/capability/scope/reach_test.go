package scope

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCanHold(t *testing.T) {
	const a, b = `{"properties": {"a": {"type": "number"}}}`, `{"properties": {"b": {}}}`
	for _, c := range []struct{ schema, held, lost string }{
		{a, "a", "b A a/b 0"},
		{b, "b b/any/thing", "a"},
		{`{"type": "object"}`, "a a/b", ""},
		{`{"type": "string"}`, "", "a 0"},
		{`{"required": ["a"]}`, "a a/b", "b"},
		{`{"properties": {"a": false}, "additionalProperties": true}`, "b", "a"},
		{`{"patternProperties": {"^x": ` + a + `}}`, "x1/a", "y x1/b"},
		{`{"type": "array", "items": ` + a + `}`, "0/a 7", "a 0/b 01/a -/a"},
		{`{"type": "array", "prefixItems": [` + a + `]}`, "0/a 1/b", "0/b"},
		{`{"anyOf": [` + a + `, ` + b + `, {"type": "null"}]}`, "a b", "c"},
		{`{"anyOf": [` + a + `, {"type": "object"}]}`, "a c", ""},
		{`{"allOf": [` + a + `, {"type": "object"}]}`, "a", "b"},
		{`{"if": ` + a + `, "then": ` + b + `}`, "a b", "c"},
		{`{"properties": {"next": {"$ref": "#"}, "a": {}}}`, "next/next/a", "next/next/b"},
	} {
		schema, err := new(Compiler).Input([]byte(c.schema))
		require.NoError(t, err, c.schema)
		for want, paths := range map[bool]string{true: c.held, false: c.lost} {
			for path := range strings.FieldsSeq(paths) {
				assert.Equal(t, want, schema.CanHold(strings.Split(path, "/")), "%s in %s", path, c.schema)
			}
		}
	}
}

func TestCanHoldGivesUpOnACostlyPattern(t *testing.T) {
	schema, err := new(Compiler).Input([]byte(`{"patternProperties": {"^(?=(a+)+b)": {}}}`))
	require.NoError(t, err)
	assert.True(t, schema.CanHold([]string{strings.Repeat("a", 60)}))
}
