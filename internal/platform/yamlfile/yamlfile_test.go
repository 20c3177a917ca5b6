package yamlfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/test/kit/filetest"
)

func parse(t *testing.T, text string) *yamlfile.File {
	t.Helper()
	file, err := yamlfile.Parse("f.yaml", []byte(text))
	require.NoError(t, err)
	return file
}

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	const clean = "a:\n  b: one\n  c: [x, y]\n"
	for name, text := range map[string]string{
		"clean":      clean,
		"BOM, CRLF":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"markers":    "# title\n---\n" + clean + "...\n---\n",
		"comments":   "a: # why\n\n  b: one # so\n  # c: no\n  c: [x, y]",
		"anchor":     "x-list: &l [x, y]\na: {b: one, c: *l}\n",
		"merge":      "x-1: &m {b: two, c: [x, y]}\na:\n  b: one\n  <<: *m\n",
		"merge list": "x-1: &m {b: one}\nx-2: &n {b: two, c: [x, y]}\na: {<<: [*m, *n]}\n",
	} {
		file := parse(t, text)
		assert.Equal(t, `{"b":"one","c":["x","y"]}`, string(file.Root().Keys("a").Get("a").JSON()), name)
		assert.NoError(t, file.Err(), name)
	}
}

func TestSpellingIsKept(t *testing.T) {
	file := parse(t, "text: [1.10, 007, Billing.EU, true, 1e3, 2026-01-02]\n"+
		"json: {zeta: 1.10, accountId: 123456789012345678901234567890, 007: 1e999, d: 2026-01-02, q: '1', n: ~, "+
		"t: True, u: 1_000}")
	assert.Equal(t, []string{"1.10", "007", "Billing.EU", "true", "1e3", "2026-01-02"},
		file.Root().Get("text").Strings(yamlfile.Value.Text))
	assert.Equal(t, `{"zeta":1.10,"accountId":123456789012345678901234567890,"007":1e999,"d":"2026-01-02",`+
		`"q":"1","n":null,"t":true,"u":1000}`, string(file.Root().Get("json").JSON()))
	assert.NoError(t, file.Err())
}

func TestEveryProblemIsListedOnce(t *testing.T) {
	file := parse(t, `lisen: x
count: 010
count: 2
wait: 30
size: 1,5MiB
list: one
group: text
json: [007]
tag: !secret x
"\e[2J": 1
---
more: 1
`)
	root := file.Root().Keys("listen", "count", "wait", "size", "list", "group", "json", "tag")
	root.Get("count").Int(0, 0, 100)
	root.Get("wait").Duration(0, 0)
	root.Get("size").Size(0, 0, 1<<30)
	root.Get("list").List()
	root.Get("group").Keys("name").Get("name").Name()
	root.Get("json").JSON()
	filetest.RequireProblems(t, file.Err(),
		`1: lisen: is not a known key (did you mean "listen"?)`,
		"2: count: must be a whole number",
		"3: count: is a duplicate of the key on line 2",
		"4: wait: must be a duration with its unit",
		"5: size: must be a size",
		"6: list: must be a list",
		"7: group: must be a mapping",
		"8: json[0]: is not a number",
		"9: : YAML tags",
		"10:  [2J: is not a known key",
		"11: : a second YAML document",
	)
}

func TestUnits(t *testing.T) {
	root := parse(t, "{a: 7d, b: 1d12h, c: 90 s, d: 16MiB, e: 2048}").Root()
	assert.Equal(t, 7*24*time.Hour, root.Get("a").Duration(0, 0))
	assert.Equal(t, 36*time.Hour, root.Get("b").Duration(0, 0))
	assert.Equal(t, 90*time.Second, root.Get("c").Duration(0, 0))
	assert.EqualValues(t, 16<<20, root.Get("d").Size(0, 0, 1<<30))
	assert.EqualValues(t, 2048, root.Get("e").Size(0, 0, 1<<30))
}

func TestUnreadableFilesNameTheCause(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 30 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for cause, text := range map[string]string{
		"aliases expand":                   bomb,
		"2: : is not valid YAML (found ch": "a:\n\tb: 1\n",
		`write a lone * in quotes`:         "a: [*]\n",
		"1: : is not valid YAML; remove":   "```yaml\na: 1\n```\n",
		"2: : is not valid YAML; replace":  "a: 1\nb:\u00a02\nc: 3\n",
		"save the file as UTF-8":           "a: caf\xe9\n",
		"larger than the limit of 8.0 MiB": strings.Repeat("#", 8<<20+1),
	} {
		_, err := yamlfile.Read(filetest.Write(t, t.TempDir(), "f.yaml", text))
		filetest.RequireProblems(t, err, cause)
	}
	filetest.RequireProblems(t, parse(t, "a: &a {b: *a}").Err(), "inside its own anchor")
	filetest.RequireProblems(t, parse(t, "a: 1\n\u00a0\u00a0b: 2").Err(), "no-break space")
}

func appendTo(file *yamlfile.File) ([]byte, error) {
	edit := file.Edit()
	edit.Append(file.Root(), "l", "- id: n\n")
	return edit.Result()
}

func TestAppendOnlyInsertsText(t *testing.T) {
	for before, after := range map[string]string{
		"l:\n  - id: a # é\n    # k: v\n\n# next\nz: 1\n": "l:\n  - id: a # é\n    # k: v\n  - id: n\n\n# next\nz: 1\n",

		"l:\n- id: a\nz: 1\n":                "l:\n- id: a\n- id: n\nz: 1\n",
		"l:\n- id: a":                        "l:\n- id: a\n- id: n",
		"\ufeffl:\r\n    - id: a\r\n":        "\ufeffl:\r\n    - id: a\r\n    - id: n\r\n",
		"l:\n  - id: |\n      # text\n...\n": "l:\n  - id: |\n      # text\n  - id: n\n...\n",
		"l: [] # none\nz: 1\n":               "l: # none\n  - id: n\nz: 1\n",
		"l: # none\nz: 1\n":                  "l: # none\n  - id: n\nz: 1\n",
		"l: ~\n":                             "l:\n  - id: n\n",
		"l:":                                 "l:\n  - id: n",
		"---\nz: 1\n":                        "---\nz: 1\nl:\n  - id: n\n",
		"# empty\n":                          "# empty\nl:\n  - id: n\n",
		"{é: 1, l: [{id: a}]}":               `{é: 1, l: [{"id":"n"}, {id: a}]}`,
		"{z: 1}":                             `{"l": [{"id":"n"}], z: 1}`,
		"{l: []}":                            `{l: [{"id":"n"}]}`,
	} {
		got, err := appendTo(parse(t, before))
		require.NoError(t, err, before)
		assert.Equal(t, after, string(got))
	}
}

func TestAppendRefusesToChangeASharedList(t *testing.T) {
	for _, text := range []string{"l: &l\n  - id: a\nz: *l\n", "x-l: &l [{id: a}]\nl: *l\n", "l: text\n"} {
		_, err := appendTo(parse(t, text))
		assert.Error(t, err, text)
	}
}

func FuzzFile(f *testing.F) {
	for _, seed := range []string{
		"", "l:\n  - id: a\n", "{l: [1, {a: ~}], <<: &m {b: 2}}", "l: &a [*a]",
		"\ufeffl: []\r\n", "l:\r- a\rz: 1", "? [a]\n: b", "\rtext",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := yamlfile.Parse("f.yaml", []byte(text))
		if err != nil {
			return
		}
		if out := file.Root().JSON(); out != nil && file.Err() == nil {
			require.True(t, jsontext.Value(out).IsValid(), "%s", out)
		}
		if out, err := appendTo(file); err == nil {
			require.Len(t, parse(t, string(out)).Root().Get("l").List(), len(file.Root().Get("l").List())+1)
		}
	})
}
