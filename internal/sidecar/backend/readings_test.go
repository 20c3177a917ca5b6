package backend

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

const (
	wantsTotal  = `{"type":"object","required":["total"]}`
	wantsString = `{"type":"string"}`
	total       = `{"total":2}`
	backticks   = "{\"total\":\"```\"}"
	// whole stands for the list of parts in a protocol's own form.
	whole = `[{"part":1},{"part":2}]`
)

func compile(t testing.TB, schema string) *scope.Schema {
	compiled, err := new(scope.Compiler).Output([]byte(cmp.Or(schema, "{}")))
	require.NoError(t, err)
	return compiled
}

func text(plain string) Part { return Part{Text: protocol.Marshal(plain)} }
func data(value string) Part { return Part{Data: protocol.Raw(value)} }

func parts(all ...Part) Output {
	if len(all) == 1 {
		return Output{Parts: all}
	}
	return Output{Whole: protocol.Raw(whole), Parts: all}
}

func listOf(itemType string) string { return `{"type":"array","items":{"type":"` + itemType + `"}}` }

func fenced(language, content string) string { return "```" + language + "\n" + content + "\n```\n" }

func TestTheFirstReadingThatFitsIsTaken(t *testing.T) {
	withImage := Output{Whole: protocol.Raw(whole), Result: protocol.Raw(total), Parts: []Part{{}}}
	wrapped := Output{Result: protocol.Raw(`{"result": [1.10] }`)}
	for name, c := range map[string]struct {
		output       Output
		schema, want string
	}{
		"text stays text":           {parts(text("[1]")), ``, `"[1]"`},
		"JSON in a text":            {parts(text(" [1.10]\n")), `{"type":"array"}`, `[1.10]`},
		"a number in a text":        {parts(text("42")), `{"type":"integer"}`, `42`},
		"JSON in a string":          {Output{Result: text(total).Text}, wantsTotal, total},
		"a fence":                   {parts(text(fenced("json", total))), wantsTotal, total},
		"a fence on one line":       {parts(text("```JSON " + total + "```")), wantsTotal, total},
		"a fence among prose":       {parts(text("So:\n" + fenced("", "42") + "Bye.")), `{"type":"integer"}`, `42`},
		"a fence after other code":  {parts(text(fenced("py", "x = {}") + fenced("json", total))), wantsTotal, total},
		"backticks inside a fence":  {parts(text(fenced("", backticks))), wantsTotal, backticks},
		"JSON on a line of its own": {parts(text("[note] The sum:\n" + total + "\n")), wantsTotal, total},
		"all parts":                 {parts(text("caption"), data(total)), ``, whole},
		"data beside a caption":     {parts(text("caption"), data(total)), wantsTotal, total},
		"a result beside an image":  {withImage, wantsTotal, total},
		"a schema without a type":   {parts(text("caption"), data(total)), `{"required":["total"]}`, total},
		"the data that fits":        {parts(data(`{"other":1}`), data(total)), wantsTotal, total},
		"the same data twice":       {parts(data(`{ "total": 2 }`), data(total)), wantsTotal, total},
		"a wrapper that fits":       {wrapped, `{"type":"object"}`, `{"result": [1.10] }`},
		"a wrapped list":            {wrapped, `{"type":"array"}`, `[1.10]`},
		"wrapped JSON text":         {Output{Result: protocol.Raw(`{"result":"{\"total\":2}"}`)}, wantsTotal, total},
		"texts as lines":            {parts(text("a"), text("b")), wantsString, `"a\nb"`},
		"texts as a list":           {parts(text("a"), text("1")), listOf("string"), `["a","1"]`},
		"values as a list":          {parts(text("1"), data("2")), listOf("integer"), `[1,2]`},
		"no output":                 {Output{}, ``, `null`},
	} {
		answer := Read(c.output, compile(t, c.schema))
		assert.Nil(t, answer.Error, name)
		assert.Equal(t, c.want, string(answer.Data), name)
	}
}

func TestReadRefusesToGuess(t *testing.T) {
	otherFile := text("b")
	otherFile.Group = "b.txt"
	otherFile.IsFile = true
	for name, c := range map[string]struct {
		output        Output
		schema, words string
	}{
		"two data parts": {parts(data(total), data(`{"total":3}`)), wantsTotal, "several data parts"},
		"two large ids": {
			parts(data(`{"total":9007199254740993}`), data(`{"total":9007199254740992}`)), wantsTotal, "ambiguous",
		},
		"two fences": {
			parts(text(fenced("", total) + fenced("", `{"total":3}`))), wantsTotal, "ambiguous",
		},
		"a file would be lost":    {parts(data(total), Part{}), wantsTotal, "a file or an image"},
		"a text file beside data": {parts(data(total), otherFile), wantsTotal, "a file or an image"},
		"two files as one text":   {parts(text("a"), otherFile), wantsString, "2 separate parts"},
		"no output":               {Output{}, wantsTotal, "no data"},
	} {
		answer := Read(c.output, compile(t, c.schema))
		require.NotNil(t, answer.Error, name)
		assert.Equal(t, protocol.CodeResultInvalid, answer.Error.Code, name)
		assert.Contains(t, answer.Error.Message, c.words, name)
	}
}

func TestWhatFitsNoReadingIsLeftForTheCheckOfTheResult(t *testing.T) {
	for name, c := range map[string]struct {
		output Output
		schema string
	}{
		"JSON in a sentence":        {parts(text("I expected " + total + " from the API")), wantsTotal},
		"a piece of broken JSON":    {parts(text("{\"first\":\n" + total + "\n")), wantsTotal},
		"a caption for the data":    {parts(text("caption"), data(total)), wantsString},
		"a wrapper with more in it": {Output{Result: protocol.Raw(`{"result":"a","error":"b"}`)}, wantsString},
	} {
		schema := compile(t, c.schema)
		answer := Read(c.output, schema)
		require.Nil(t, answer.Error, name)
		assert.NotEmpty(t, schema.Validate(answer.Data, ""), name)
	}
}

func TestAnEnvelopeAmongOtherLines(t *testing.T) {
	const answer = `{"data":` + total + `}`
	for _, written := range []string{
		answer,
		"loading the model\n" + answer + "\n",
		"[INFO] ready\r\n{'python': 'dict'}\r\n" + answer + "\r\nbye\r\n",
		"10%\r100%\r" + answer,
		"[{'role': 'user'}]\n[[1 2]\n [3 4]]\n" + answer,
		`{"level":"info","data":"loaded"}` + "\n" + `{"status":"starting"}` + "\n" + answer,
		"log\n{\n  \"data\": " + total + "\n}\n",
		`{"data":"{\"total\":2}"}`,
	} {
		read := ReadEnvelope([]byte(written), compile(t, wantsTotal))
		assert.Nil(t, read.Error, written)
		assert.JSONEq(t, total, string(read.Data), written)
	}
	for written, words := range map[string]string{
		"":                                    "not a JSON object",
		answer + "\n" + `{"data":3}`:          "ambiguous",
		answer + "\n" + `{"data":NaN}`:        "not a JSON object",
		total:                                 "must wrap its result",
		`{"data":null,"error":{"code":"NO"}}`: "must wrap its result",
	} {
		read := ReadEnvelope([]byte(written), nil)
		require.NotNil(t, read.Error, written)
		assert.Equal(t, protocol.CodeResultInvalid, read.Error.Code, written)
		assert.Contains(t, read.Error.Message, words, written)
	}
}

func TestAnUnreadableAnswerIsKeptForTheOperator(t *testing.T) {
	read := ReadEnvelope([]byte("<h1>Sign in</h1>\n"), nil)
	assert.Equal(t, "<h1>Sign in</h1>", read.Cause)
	assert.NotContains(t, read.Error.Message, "Sign in")
}

func TestNullIsData(t *testing.T) {
	read := ReadEnvelope([]byte(`{"data":null}`), compile(t, `{"type":["object","null"]}`))
	assert.Nil(t, read.Error)
	read = ReadEnvelope([]byte(`{"status":"FAILED","data":null,"error":{"code":"MINE"}}`), compile(t, wantsTotal))
	assert.EqualValues(t, "MINE", read.Error.Code)
	assert.Nil(t, read.Data)
}

// FuzzText checks that what is found in a text is valid JSON, and is really in the text.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"a\n" + fenced("json", total), "[1,\n[x]\n" + total, `{"data":{"result":"1"}}`} {
		f.Add(seed)
	}
	schema := compile(f, `{"type":["object","integer"]}`)
	f.Fuzz(func(t *testing.T, written string) {
		written = strings.ToValidUTF8(written, "")
		for _, value := range text(written).jsonValues() {
			require.True(t, json.Valid(value), "%q", value)
			require.Contains(t, written, string(value))
		}
		if answer := ReadEnvelope([]byte(written), schema); answer.Data != nil {
			require.True(t, json.Valid(answer.Data), "%q", answer.Data)
		}
	})
}
