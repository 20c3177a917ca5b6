package contextfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

func read(t *testing.T, name, text string) (string, error) {
	if name != "-" {
		name = filetest.Write(t, t.TempDir(), name, text)
	}
	context, err := Context.Read(name, strings.NewReader(text))
	if err != nil {
		return "", err
	}
	return string(protocol.Marshal(context)), nil
}

func TestEveryFormReadsTheSame(t *testing.T) {
	const want = `{"a":{"n":9007199254740993,"p":1.10,"u":"http://x/*y*/"},` +
		`"b":{"n":9007199254740993,"p":1.10,"u":"http://x/*y*/"}}`
	const value = `{"n": 9007199254740993, "p": 1.10, "u": "http://x/*y*/"}`
	for extension, forms := range map[string][]string{
		".json": {
			"{\n\"a\": " + value + ",\n\"b\": " + value + "\n}\n",
			"// note\n{\n\"a\": " + value + ", // it's \"one\n/* two\n */ \"b\": " + value + ",\n}\n// end",
		},
		".yaml": {
			want,
			"a: &a  # note\n  n: 9007199254740993\n  p: 1.10\n  u: http://x/*y*/\n\nb: *a\n",
			"a: &a " + value + "\nb:\n  <<: *a\n",
		},
	} {
		for _, form := range forms {
			for _, text := range []string{
				form, "\ufeff" + form, strings.ReplaceAll(form, "\n", "\r\n"), "---\n" + form,
				"\ufeff# it's a note\r\n\r\n---\r\n" + form,
			} {
				for _, name := range []string{"c" + extension, "-"} {
					got, err := read(t, name, text)
					require.NoError(t, err, "%s: %q", name, text)
					assert.Equal(t, want, got, "%s: %q", name, text)
				}
			}
		}
	}
}

func TestValuesAreKept(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"c.json", `{"a": ["\ud83d", "\u00e9\/", 1e400, -0.0]}`, `{"a":["\ud83d","\u00e9\/",1e400,-0.0]}`},
		{"c.yaml", `{"a": "\ud83d"}`, `{"a":"\ud83d"}`},
		{"c.yaml", `{a: {Key: no, day: 2027-01-31}}`, `{"a":{"Key":"no","day":"2027-01-31"}}`},
		{"-", "\xff\xfe{\x00}\x00", `{}`},
	} {
		got, err := read(t, c.name, c.text)
		require.NoError(t, err, c.text)
		assert.Equal(t, c.want, got)
	}
}

func TestAmbiguousInputIsAnErrorWithItsLine(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"c.json", "# note\n{\"a\": 1,\n\"a\": 2}", "c.json:3: /a is a duplicate key"},
		{"-", "{\n\"a\": None}", "standard input:2: is not valid JSON at column 6; write true, false and null"},
		{"-", "{'a': 'hunter2'}", "double quotes"},
		{"c.json", "{\"a\": 1 # note\n}", ":1: is not valid JSON at column 9; start a comment with //"},
		{"c.json", "{\"a\": \"hunter2\n\"}", ":1: is not valid JSON"},
		{"c.json", "{\"a\": {\n", "stops before its end"},
		{"c.json", "{}\n\n{}", ":3: more follows"},
		{"c.json", "{} /* open", ":1: more follows"},
		{"c.json", "{\n\"a\": \"caf\xe9\"}", ":2: is not UTF-8"},
		{"c.json", "[1]", "must hold an object"},
		{"c.json", `{"a":` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + "}", "nests deeper"},
		{"c.yaml", "a:\n  zip: 00501\n", ":2: a.zip: is not a number"},
		{"c.yaml", "a: 1\na: 2\n", ":2: a: is a duplicate"},
		{"c.yaml", "a: 1\n---\nb: 2\n", ":2: a second YAML document"},
		{"c.yaml", "a: " + strings.Repeat("x", maxYAMLSize), "write a large context as JSON"},
		{"-", "hunter2", "must hold an object"},
		{"-", "\n# nothing\n", "is empty"},
	} {
		_, err := read(t, c.name, c.text)
		if assert.ErrorContains(t, err, c.want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
	_, err := Context.Read(`{"a": "hunter2"}`, nil)
	assert.ErrorContains(t, err, "takes a file")
}

func BenchmarkTenMiBOfJSON(b *testing.B) {
	const item = `{"id": 9007199254740993, "text": "some words // here"},` + "\n"
	data := []byte(`{"a": [` + strings.Repeat(item, 10<<20/len(item)) + `]}`)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		_, err := Context.parse("c.json", data)
		require.NoError(b, err)
	}
}

func TestAHeaderChangesNoValue(t *testing.T) {
	const want = `{"message":{"glob":"src/**/*.go","csv":"[a,]"}}`
	for _, header := range []string{
		`# the 5" disks`, "# sources under src/*", "// a note\n# the 5\" disks", "/* a\n# note */\n# src/*\n---",
	} {
		for _, name := range []string{"c.json", "-"} {
			got, err := read(t, name, header+"\n"+want)
			require.NoError(t, err, header)
			assert.Equal(t, want, got, header)
		}
	}
}

func TestAnAnswerMayBeAnyValueButNull(t *testing.T) {
	for text, want := range map[string]string{
		"9007199254740993\r\n": "9007199254740993",
		`"half \ud800"`:        `"half \ud800"`,
		"savings\n":            `"savings"`,
		"[1.10, // a price\n]": "[1.10]",
		"account: 12":          `{"account":12}`,
		"null":                 "",
		"~":                    "",
		"[None]":               "",
		"":                     "",
	} {
		answer, err := Answer.Read("-", strings.NewReader(text))
		if want == "" {
			assert.Error(t, err, text)
		} else if assert.NoError(t, err, text) {
			assert.Equal(t, want, string(protocol.Marshal(answer)))
		}
	}
}
