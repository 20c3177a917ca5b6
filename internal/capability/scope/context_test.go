package scope

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

func readFile(t testing.TB, name string) string {
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(data)
}

// declare returns the inputs of a capability whose only context type is "t".
func declare(t require.TestingT, schema string) []Input {
	compiled, err := new(Compiler).Input([]byte(schema))
	require.NoError(t, err)
	return []Input{{Type: "t", Required: true, Schema: compiled}}
}

func split(t require.TestingT, object string) Context {
	c, err := Split(protocol.Raw(object))
	require.Nil(t, err)
	return c
}

func wrap(value string) string { return `{"t":` + value + `}` }

func assertKeeps(t *testing.T, schema, value, kept string) {
	t.Helper()
	scoped, err := split(t, wrap(value)).Scope(declare(t, schema))
	require.Nil(t, err, schema)
	assert.Equal(t, wrap(kept), string(scoped.Payload), schema)
}

func TestTypes(t *testing.T) {
	inputs := []Input{{Type: "b", Required: true}, {Type: "a"}, {Type: "c"}}
	c := split(t, ` { "x/~": 1, "a": {"k": 1}, "c": null, "\u0062": [2], "y": null } `)
	assert.True(t, c.Has("b"))
	assert.False(t, c.Has("c"))

	scoped, err := c.Scope(inputs)
	require.Nil(t, err)
	assert.Equal(t, `{"a": {"k": 1}, "\u0062": [2] }`, string(scoped.Payload))
	assert.Equal(t, []string{"b", "a"}, scoped.Types)
	assert.Equal(t, []string{"/x~1~0"}, scoped.Withheld)

	_, err = c.Check(inputs)
	require.NotNil(t, err)
	assert.Equal(t, protocol.CodeContextNotAllowed, err.Code)
	assert.Equal(t, "/x~1~0", err.Details[0].Path)

	scoped, err = split(t, `{"b":null,"x":1}`).Scope(inputs)
	require.NotNil(t, err)
	assert.Equal(t, protocol.CodeContextInvalid, err.Code)
	assert.Equal(t, protocol.List[protocol.Detail]{{Path: "/b", Message: "is required"}}, err.Details)
	assert.Equal(t, Scoped{Withheld: []string{"/x"}}, scoped)
}

func TestAbsentAndMalformedContexts(t *testing.T) {
	c, err := Split(nil)
	require.Nil(t, err)
	scoped, err := c.Scope([]Input{{Type: "a"}})
	require.Nil(t, err)
	assert.Equal(t, "{}", string(scoped.Payload))
	for _, bad := range []string{``, `[]`, `1`} {
		_, err := Split(protocol.Raw(bad))
		assert.NotNil(t, err, bad)
	}
}

func TestKeptValuesKeepTheirBytes(t *testing.T) {
	kept := `"\u0061": [9007199254740993, 1.10, 1e999999999, "\u0000", "\ud83d", {"\ud83d":-0}]`
	assertKeeps(t, `{"required":["a"]}`, `{"z":1,`+kept+`,"y":2}`, `{`+kept+`}`)

	raw := protocol.Raw(wrap(`{` + kept + `}`))
	c, _ := Split(raw)
	scoped, err := c.Scope(declare(t, `{"required":["a"]}`))
	require.Nil(t, err)
	assert.Same(t, &raw[0], &scoped.Payload[0])
}

func TestGeneratedSchemas(t *testing.T) {
	const shape = `{"name":"a"%[1]s,"home":{"city":"b"%[1]s},"offices":{"hq":{"city":"c"%[1]s}},` +
		`"reports":[{"name":"d","home":null%[1]s,"reports":[{"name":"e"%[1]s}]}],` +
		`"pair":[1,{"city":"f"%[1]s}],"extra":{"any":{"thing":1}},%[2]s}`
	for file, tc := range map[string]struct {
		good, bad string
		paths     []string
	}{
		"pydantic": {
			`"pet":{"kind":"cat","lives":0},"salary":"1.50","tags":["a","b"]`,
			`"pet":{"kind":"fish"},"salary":"+.","tags":["a","\u0061"]`,
			[]string{"/t/pet", "/t/salary", "/t/tags"},
		},
		"zod": {
			`"email":"a.b@c.de","age":3`,
			`"email":"a..b@c.de","age":9007199254740993`,
			[]string{"/t/email", "/t/age"},
		},
	} {
		t.Run(file, func(t *testing.T) {
			schema := readFile(t, "testdata/"+file+".json")
			assertKeeps(t, schema, fmt.Sprintf(shape, `,"ssn":"x"`, tc.good), fmt.Sprintf(shape, "", tc.good))
			_, err := split(t, wrap(fmt.Sprintf(shape, "", tc.bad))).Check(declare(t, schema))
			require.NotNil(t, err)
			var paths []string
			for _, detail := range err.Details {
				paths = append(paths, detail.Path)
			}
			assert.Equal(t, tc.paths, paths)
		})
	}
}

func TestWithheldIsBounded(t *testing.T) {
	long := strings.Repeat("é~", 400)
	value := `[{"` + long + `":1}` + strings.Repeat(`,{"x":1}`, 1249) + `]`
	inputs := declare(t, `{"items":{"additionalProperties":false}}`)
	scoped, err := split(t, wrap(value)).Scope(inputs)
	require.Nil(t, err)
	require.Len(t, scoped.Withheld, 1001)
	assert.Equal(t, "/t/0/"+strings.Repeat("é~0", 126)+"é", scoped.Withheld[0])
	assert.Equal(t, []string{"/t/999/x", "+250 more"}, scoped.Withheld[999:])

	_, err = split(t, wrap(value)).Check(inputs)
	require.NotNil(t, err)
	assert.Len(t, err.Details, maxDetails)
}

func TestSharedBetweenGoroutines(t *testing.T) {
	inputs := declare(t, readFile(t, "testdata/zod.json"))
	c := split(t, wrap(`{"name":"a","email":"a@b.cd","x":1,"home":{"city":"b"}}`))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 100 {
				scoped, err := c.Scope(inputs)
				assert.Nil(t, err)
				assert.Equal(t, []string{"/t/x"}, scoped.Withheld)
			}
		})
	}
	group.Wait()
}

func TestManual(t *testing.T) {
	page := readFile(t, project.Path("docs/reference/scoping.md"))
	blocks := regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(page, -1)
	require.Len(t, blocks, 4)
	inputs := declare(t, blocks[0][1])
	inputs[0].Type = "order"
	scoped, err := split(t, blocks[1][1]).Scope(inputs)
	require.Nil(t, err)
	assert.Equal(t, strings.TrimSpace(blocks[2][1]), string(scoped.Payload))
	assert.JSONEq(t, blocks[3][1], string(protocol.Marshal(scoped.Withheld)))

	rules := regexp.MustCompile("\\| `([^`]+)` \\| `([^`]+)` \\| `([^`]+)` \\|\n").FindAllStringSubmatch(page, -1)
	require.Len(t, rules, 17)
	for _, rule := range rules {
		assertKeeps(t, rule[1], rule[2], rule[3])
	}

	refusals := regexp.MustCompile("\\| `([^`]+)` \\| (all|inputs) \\|\n").FindAllStringSubmatch(page, -1)
	require.Len(t, refusals, 5)
	for _, row := range refusals {
		_, err := new(Compiler).Input([]byte(row[1]))
		assert.Error(t, err, row[1])
		_, err = new(Compiler).Output([]byte(row[1]))
		assert.Equal(t, row[2] == "all", err != nil, row[1])
	}
}
