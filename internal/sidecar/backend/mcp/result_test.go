package mcp

import (
	"bufio"
	"bytes"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

func answerOf(t *testing.T, text, schema string) *agentapi.Answer {
	compiled, err := new(scope.Compiler).Output([]byte(schema))
	require.NoError(t, err)
	var res result
	require.Nil(t, protocol.Unmarshal([]byte(text), &res))
	return res.answer(compiled)
}

func TestToolResultsFollowTheOutputSchema(t *testing.T) {
	const (
		report  = `{"structuredContent":{"n":1},"content":[{"text":"a report"}]}`
		picture = `{"structuredContent":{"n":1},"content":[{"type":"image","data":"YWJj"}]}`
		file    = `{"structuredContent":{"n":1},"content":[{"resource":{"uri":"a:b","text":"a report"}}]}`
		mixed   = `[{"type":"text","text":"a cat"},{"type":"image","data":"YWJj"}]`
		// Python's SDK answers in these ways for a list and for a string.
		list = `{"structuredContent":{"result":["a",1]},"content":[{"text":"a"},{"text":"1"}]}`
		word = `{"structuredContent":{"result":"a"},"content":[{"text":"a"}]}`
	)
	for _, c := range []struct{ schema, result, want string }{
		{`{}`, `{"content":[{"text":"[1]"}]}`, `"[1]"`},
		{`{"type":"string"}`, `{"content":[{"text":"[1]"}]}`, `"[1]"`},
		{`{"type":"array"}`, `{"content":[{"text":"[1.10]"}]}`, `[1.10]`},
		{`{"type":"integer"}`, `{"content":[{"text":"42"}]}`, `42`},
		{`{"type":"array"}`, `{"content":[{"text":"[1"}]}`, `"[1"`},
		{`{}`, report, report},
		{`{}`, picture, picture},
		{`{}`, `{"content":` + mixed + `}`, mixed},
		{`{}`, `{"content":[]}`, `[]`},
		{`{"type":"null"}`, `{"content":[]}`, `null`},
		{`{"required":["n"]}`, report, `{"n":1}`},
		{`{"required":["n"]}`, picture, `{"n":1}`},
		{`{"required":["n"]}`, file, `{"n":1}`},
		{`{"type":"object","properties":{"n":{}}}`, report, `{"n":1}`},
		{`{"anyOf":[{"properties":{"n":{}}},{"type":"null"}]}`, report, `{"n":1}`},
		{`{"required":["structuredContent"]}`, picture, picture},
		{`{}`, `{"structuredContent":{"n":1,"a":2},"content":[{"text":"{\"a\": 2, \"n\": 1}"}]}`, `{"n":1,"a":2}`},
		{`{}`, list, `{"result":["a",1]}`},
		{`{"type":"array"}`, list, `["a",1]`},
		{`{"type":"string"}`, word, `"a"`},
		{`{"type":"array"}`, `{"structuredContent":{"result":[]},"content":[]}`, `[]`},
		{`{"type":"object"}`, `{"content":[{"text":"Here:"},{"text":"{\"n\":1}"}]}`, `{"n":1}`},
		{`{"type":"object"}`, `{"content":[{"type":"resource","resource":{"uri":"a:b","text":"{}"}}]}`, `{}`},
	} {
		assert.Equal(t, c.want, string(answerOf(t, c.result, c.schema).Data), "%s under %s", c.result, c.schema)
	}
	lost := answerOf(t, `{"content":`+mixed+`}`, `{"type":"string"}`)
	assert.Equal(t, protocol.CodeResultInvalid, lost.Error.Code, "the image was dropped")
}

func TestToolErrorsKeepTheirWords(t *testing.T) {
	for result, want := range map[string]string{
		`{"isError":true}`: "the MCP tool failed",
		`{"isError":true,"content":[{"text":"no"},{"text":"ink"}]}`: "the MCP tool failed: no ink",
		`{"isError":true,"structuredContent":{"why":"ink"}}`:        `the MCP tool failed: {"why":"ink"}`,
	} {
		assert.Equal(t, want, answerOf(t, result, `{}`).Error.Message)
	}
}

// FuzzLine checks that whatever a server writes gives a failure or valid JSON, and that no line is kept unbounded.
func FuzzLine(f *testing.F) {
	f.Add([]byte(`{"jsonrpc":"2.0","id":2,"result":{"structuredContent":{"result":[1]},"content":[{"text":"1"}]}}`))
	f.Add([]byte(`[{"method":"notifications/progress","params":{"progressToken":"1","progress":1,"total":2}}]`))
	f.Add([]byte(`log {"result":{"n":NaN},"id":"2","jsonrpc":"2.0"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 256
		line, tooLong, _ := readLine(bufio.NewReaderSize(bytes.NewReader(data), 16), limit)
		require.LessOrEqual(t, len(line), limit)
		require.True(t, tooLong || bytes.HasPrefix(data, line))
		findResponse(line)
		messages, _ := decode(data)
		for _, m := range messages {
			m.progress()
			res, err := m.outcome()
			if err != nil {
				continue
			}
			answer := res.answer(nil)
			require.True(t, answer.Error != nil || jsontext.Value(answer.Data).IsValid(protocol.JSONOptions))
		}
	})
}
