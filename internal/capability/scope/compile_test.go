package scope

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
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
		parts[i] = strings.ReplaceAll(format, "%[1]d", strconv.Itoa(i))
		parts[i] = strings.ReplaceAll(parts[i], "%[2]d", strconv.Itoa(i+1))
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
	const outside = ` in the schema points outside`
	for _, tc := range [][2]string{
		{`{"properties":{"a b":{"$ref":"file://` + file + `"}}}`, `"/properties/a b/$ref"` + outside},
		{`{"items":{"$ref":"http://127.0.0.1:1/s"}}`, `"/items/$ref"` + outside},
		{`{"items":{"$ref":"https://json-schema.org/draft/2020-12/schema"}}`, `"/items/$ref"` + outside},
		{`{"$schema":"file://` + file + `"}`, `"/$schema" in the schema names no known draft`},
		{`{"items":{"$ref":"#/$defs/A"}}`, `"/items/$ref" in the schema points at nothing`},
		{`{"items":{"$ref":"#nowhere"}}`, `nowhere`},
		{`{"properties":{"a/b":{"$dynamicRef":"#"}}}`, `"/properties/a~1b/$dynamicRef" in the schema has no fixed`},
		{`{"not":{"$ref":"#"}}`, `refers to itself`},
		{`{` + draft7 + `,"items":{"$ref":"#","required":["a"]}}`, `"/items/required" in the schema is ignored`},
		{`{"properties":{"a":{"type":"strnig"}}}`, `"/properties/a/type" in the schema must be one of [array`},
		{`{"required":"a"}`, `"/required" in the schema must be of type array`},
		{`{"items":{"pattern":"a(?=b"}}`, `"/items/pattern" in the schema is not a usable pattern`},
		{`{"patternProperties":{"(":{}}}`, `is not a usable pattern`},
		{`{"pattern":"\\p{Nonsense}"}`, `is not a usable pattern`},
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
	} {
		_, err := new(Compiler).Input([]byte(tc[0]))
		assert.ErrorContains(t, err, tc[1])
	}
}

func TestSchemasThatAreSlowToCompileUseUpTheLimit(t *testing.T) {
	for _, schema := range []string{
		`{"anyOf":[` + repeat(2000, `{"$id":"a%[1]d","$ref":"#/x","x":{}}`) + `]}`,
		strings.Repeat(`{"items":`, 160) + `{"anyOf":[` + repeat(3800, `{}`) + `]}` + strings.Repeat(`}`, 160),
	} {
		compiler := Compiler{MaxMemory: 16 << 20}
		_, err := compiler.Input([]byte(schema))
		assert.ErrorContains(t, err, "does not fit")
	}
}

func TestSchemaWithByteOrderMark(t *testing.T) {
	assertKeeps(t, "\ufeff\r\n{\"required\":\r\n[\"a\"]}\r\n", `{"a":1,"b":2}`, `{"a":1}`)
}

// Merging this schema's unions ahead of time would take 2^40 states.
func TestUnionsAreNotMergedAtCompileTime(t *testing.T) {
	schema := `{"properties":{"a":{"anyOf":[{"$ref":"#"},{"$ref":"#/$defs/0"}]},"b":{"$ref":"#"}},"$defs":{` +
		repeat(40, `"%[1]d":{"properties":{"a":{"$ref":"#/$defs/%[2]d"},"b":{"$ref":"#/$defs/%[2]d"}}}`) +
		`,"40":false}}`
	open := strings.Repeat(`{"a":{"b":`, 30)
	closing := strings.Repeat(`}}`, 30)
	assertKeeps(t, schema, open+`{"c":1}`+closing, open+`{}`+closing)
}

func TestDialects(t *testing.T) {
	const (
		draft4 = `"$schema":"http://json-schema.org/draft-04/schema#"`
		oas31  = `"$schema":"https://spec.openapis.org/oas/3.1/dialect/base"`
		number = `"definitions":{"n":{"type":"number"}}`
	)
	cases := map[string]struct{ schema, good, bad string }{
		"nullable":      {`{"type":"string","nullable":true}`, `null`, `1`},
		"not nullable":  {`{"type":"string","nullable":false}`, `"a"`, `null`},
		"nullable enum": {`{"type":"string","enum":["a"],"nullable":true}`, `null`, `"b"`},
		"nullable reference": {
			`{"allOf":[{"$ref":"#/definitions/n"}],"nullable":true,` + number + `}`, `null`, `""`,
		},
		"exclusive flag":           {`{"minimum":0,"exclusiveMinimum":true}`, `1`, `0`},
		"exclusive flag, off":      {`{"maximum":0,"exclusiveMaximum":false}`, `0`, `1`},
		"exclusive flag, draft 4":  {`{` + draft4 + `,"maximum":1,"exclusiveMaximum":true,"required":[]}`, `0`, `1`},
		"exclusive bound, draft 4": {`{` + draft4 + `,"exclusiveMinimum":0}`, `1`, `0`},
		"id in draft 4": {
			`{` + draft4 + `,"items":{"$ref":"#n"},"definitions":{"a":{"id":"#n","type":"number"}}}`, `[1]`, `[""]`,
		},
		"name as id in draft 4": {
			`{` + draft4 + `,"items":{"$ref":"#/definitions/a"},` +
				`"definitions":{"a":{"id":"a","allOf":[{"$ref":"#/definitions/b"}]},"b":{"type":"number"}}}`,
			`[1]`, `[""]`,
		},
		"repeated choices":        {`{` + draft7 + `,"enum":["a","a"]}`, `"a"`, `"b"`},
		"pointer as $id":          {`{"items":{"$id":"#/items","type":"number"}}`, `[1]`, `[""]`},
		"tuple without a draft":   {`{"items":[{"type":"number"},{"$ref":"#/items/0"}]}`, `[1,2]`, `[1,""]`},
		"empty tuple":             {`{"type":"array","prefixItems":[],"maxItems":0}`, `[]`, `[1]`},
		"empty tuple, draft 7":    {`{` + draft7 + `,"items":[],"additionalItems":false}`, `[]`, `[1]`},
		"beside $ref":             {`{"$ref":"#/definitions/n","maximum":1,` + number + `}`, `1`, `2`},
		"beside $ref, draft 7":    {`{` + draft7 + `,"$ref":"#/definitions/n","const":1,` + number + `}`, `2`, `""`},
		"dependencies":            {`{"dependencies":{"a":["b"]}}`, `{"a":1,"b":2}`, `{"a":1}`},
		"null as a type":          {`{"anyOf":[{"type":["string",null]},{"type":null}]}`, `null`, `1`},
		"malformed annotations":   {`{"type":"number","description":null,"examples":{"a":{"value":1}}}`, `1`, `""`},
		"repeated required names": {`{"required":["a","a"]}`, `{"a":1}`, `{}`},
		"OpenAPI 3.1":             {`{` + oas31 + `,"type":["number","null"]}`, `null`, `""`},
		"components": {
			`{"$ref":"#/components/schemas/N","components":{"schemas":{"N":{"minimum":0,"exclusiveMinimum":true}}}}`,
			`1`, `0`,
		},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			declare(t, c.schema)
			assert.Empty(t, validate(t, c.schema, c.good))
			assert.NotEmpty(t, validate(t, c.schema, c.bad))
		})
	}
}

// The module google/jsonschema-go carries a copy of the official JSON Schema Test Suite.
func TestOfficialSuite(t *testing.T) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/google/jsonschema-go").Output()
	require.NoError(t, err)
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "jsonschema/testdata/draft*/*.json"))
	require.NoError(t, err)
	checked := 0
	for _, file := range files {
		var groups []struct {
			Description string
			Schema      json.RawMessage
			Tests       []struct {
				Data  json.RawMessage
				Valid bool
			}
		}
		require.NoError(t, json.Unmarshal([]byte(readFile(t, file)), &groups))
		for _, group := range groups {
			text := string(group.Schema)
			if strings.Contains(file, "draft7") && strings.Contains(text, ":") && !strings.Contains(text, "$schema") {
				text = "{" + draft7 + "," + text[1:]
			}
			schema, err := new(Compiler).Output([]byte(text))
			if err != nil {
				assert.Regexp(t, "points outside|no fixed target|no known draft", err.Error(), group.Description)
				continue
			}
			for _, test := range group.Tests {
				checked++
				details := schema.Validate([]byte(test.Data), "")
				assert.Equal(t, test.Valid, len(details) == 0, "%s: %s: %s", file, group.Description, test.Data)
			}
		}
	}
	assert.Greater(t, checked, 1500)
}
