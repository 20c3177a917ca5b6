package mcp

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

func TestToolResultsFollowTheOutputSchema(t *testing.T) {
	const report = `{"structuredContent":{"n":1},"content":[{"text":"a report"}]}`
	const picture = `{"structuredContent":{"n":1},"content":[{"type":"image","data":"YWJj"}]}`
	for _, c := range []struct{ schema, result, want string }{
		{`{}`, `{"content":[{"text":"[1]"}]}`, `"[1]"`},
		{`{"type":"string"}`, `{"content":[{"text":"[1]"}]}`, `"[1]"`},
		{`{"type":"array"}`, `{"content":[{"text":"[1.10]"}]}`, `[1.10]`},
		{`{"type":"integer"}`, `{"content":[{"text":"42"}]}`, `42`},
		{`{"type":"array"}`, `{"content":[{"text":"[1"}]}`, `"[1"`},
		{`{}`, report, report},
		{`{}`, picture, picture},
		{`{"required":["n"]}`, report, `{"n":1}`},
		{`{}`, `{"structuredContent":{"n":1,"a":2},"content":[{"text":"{\"a\": 2, \"n\": 1}"}]}`, `{"n":1,"a":2}`},
		{`{}`, `{"structuredContent":{"result":["a",1]},"content":[{"text":"a"},{"text":"1"}]}`, `{"result":["a",1]}`},
	} {
		schema, err := scope.CompileOutput([]byte(c.schema))
		require.NoError(t, err)
		assert.Equal(t, c.want, string(answerOf(t, c.result, schema).Data), "%s under %s", c.result, c.schema)
	}
}

func answerOf(t testing.TB, text string, schema *scope.Schema) *agentapi.Answer {
	var res result
	require.Nil(t, protocol.Unmarshal([]byte(text), &res))
	return res.answer(schema)
}
