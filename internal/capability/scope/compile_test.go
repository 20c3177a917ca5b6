package scope

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#"`

// repeat joins count copies of format, in which %[1]d is the index and %[2]d the next.
func repeat(count int, format string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = strings.NewReplacer("%[1]d", fmt.Sprint(i), "%[2]d", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(parts, ",")
}

// chain is a schema whose definitions 0 to count-1 each have the given body, followed by last.
func chain(count int, body, last string) string {
	return fmt.Sprintf(`{"$ref":"#/$defs/0","$defs":{%s,"%d":%s}}`, repeat(count, `"%[1]d":`+body), count, last)
}

func TestRefusedSchemas(t *testing.T) {
	file := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(file, []byte(`{}`), 0o600))
	for _, tc := range [][2]string{
		{`{"properties":{"a b":{"$ref":"file://` + file + `"}}}`, `"/properties/a b/$ref" in the schema points outside`},
		{`{"items":{"$ref":"http://127.0.0.1:1/s"}}`, `"/items/$ref" in the schema points outside`},
		{`{"items":{"$ref":"https://json-schema.org/draft/2020-12/schema"}}`, `"/items/$ref" in the schema points outside`},
		{`{"$schema":"file://` + file + `"}`, `"/$schema" in the schema names no known draft`},
		{`{"items":{"$ref":"#/$defs/A"}}`, `"/items/$ref" in the schema points at nothing`},
		{`{"items":{"$ref":"#nowhere"}}`, `nowhere`},
		{`{"properties":{"a/b c":{"$dynamicRef":"#"}}}`, `"/properties/a~1b c/$dynamicRef" in the schema has no fixed target`},
		{`{"not":{"$ref":"#"}}`, `refers to itself`},
		{`{` + draft7 + `,"items":{"$ref":"#","required":["a"]}}`, `"/items/required" in the schema is ignored beside $ref`},
		{`{"unevaluatedProperties":{"type":"string"}}`, `use additionalProperties`},
		{`{"properties":{"a":{"type":"strnig"}}}`, `"/properties/a/type" in the schema must be one of [array`},
		{`{"required":"a"}`, `"/required" in the schema must be of type array`},
		{`{"items":{"pattern":"a(?=b)"}}`, `"/items/pattern" in the schema is not a usable pattern`},
		{`{"patternProperties":{"(":{}}}`, `is not a usable pattern`},
		{`{"pattern":"^(?!a)b|c"}`, `is not a usable pattern`},
		{`{"maximum":1e999999999}`, `"/maximum" in the schema is a number too long`},
		{`{"type":"object","type":"array"}`, `duplicate key`},
		{`null`, `must be an object`},
		{``, `not valid JSON`},
		{`{"title":"` + strings.Repeat("a", maxSchemaBytes) + `"}`, `larger than 256 KiB`},
		{`{"anyOf":[` + repeat(5000, `true`) + `]}`, `more than 4096`},
		{strings.Repeat(`{"not":`, 1000) + `{}` + strings.Repeat(`}`, 1000), `more than 1024 bytes`},
		{`{"allOf":[` + repeat(20_000, `1`) + `]}`, `more than 16384 values`},
		{`{"pattern":"(?i)[` + strings.Repeat(`B-\\x{1e942}`, 300) + `]"}`, `too large`},
		{`{"pattern":"[` + strings.Repeat(`\\pL`, 1300) + `]"}`, `too large`},
		{chain(40, `{"$ref":"#/$defs/%[2]d"}`, `{}`), `chain of more than 32`},
		{`{"allOf":[` + repeat(200, `{"pattern":"%[1]da{1000}"}`) + `]}`, `too large`},
		{`{"$defs":{"a":{"anyOf":[` + repeat(500, `{"required":["%[1]d"]}`) + `]}},"properties":{` + repeat(500, `"%[1]d":{"$ref":"#/$defs/a"}`) + `}}`, `combines too many`},
	} {
		_, err := CompileInput([]byte(tc[0]))
		assert.ErrorContains(t, err, tc[1])
	}
}

func TestSchemaWithByteOrderMark(t *testing.T) {
	assertKeeps(t, "\ufeff\r\n{\"required\":\r\n[\"a\"]}\r\n", `{"a":1,"b":2}`, `{"a":1}`)
}

// Merging this schema's unions ahead of time would take 2^40 states.
func TestUnionsAreNotMergedAtCompileTime(t *testing.T) {
	schema := `{"properties":{"a":{"anyOf":[{"$ref":"#"},{"$ref":"#/$defs/0"}]},"b":{"$ref":"#"}},"$defs":{` +
		repeat(40, `"%[1]d":{"properties":{"a":{"$ref":"#/$defs/%[2]d"},"b":{"$ref":"#/$defs/%[2]d"}}}`) + `,"40":{}}}`
	open, closing := strings.Repeat(`{"a":{"b":`, 30), strings.Repeat(`}}`, 30)
	assertKeeps(t, schema, open+`{"c":1}`+closing, open+`{}`+closing)
}

func TestPatterns(t *testing.T) {
	for _, tc := range [][3]string{
		{`^(?=.*\d)(?=.*[)|])(?!x).{3,}$`, "a1)", "x1)"},
		{`^[\u0041-\u0043]\u{44}\\u$`, `BD\u`, `DD\u`},
		{`^(?!a|b)(a|c)`, "c", "a"},
	} {
		p, err := newPatternEngine()(tc[0])
		require.NoError(t, err)
		assert.True(t, p.MatchString(tc[1]), tc[0])
		assert.False(t, p.MatchString(tc[2]), tc[0])
	}
}
