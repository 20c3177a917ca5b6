package mcp

import (
	"encoding/json"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// contentThroughSDK returns the values of a response to a form, after the SDK's types have decoded its message.
func contentThroughSDK(content string) (map[string]protocol.Raw, error) {
	message := `{"params":{"inputResponses":{"answer":{"action":"accept","content":` + content + `}}}}`
	var call struct{ Params mcp.CallToolParamsRaw }
	if err := json.Unmarshal(protectContent([]byte(message)), &call); err != nil {
		return nil, err
	}
	response, _ := call.Params.InputResponses[formKey].(*mcp.ElicitResult)
	if response == nil {
		return nil, nil
	}
	values, malformed := exactContent(response)
	if malformed != nil {
		return nil, malformed
	}
	return values, nil
}

func TestValuesOfAFormAreExactOrRefused(t *testing.T) {
	values, err := contentThroughSDK(`{"big":9007199254740993, "price":1.10, "half":"\ud800"}`)
	require.NoError(t, err)
	assert.Equal(t, map[string]protocol.Raw{
		"big": protocol.Raw("9007199254740993"), "price": protocol.Raw("1.10"), "half": protocol.Raw(`"\ud800"`),
	}, values)
	for _, content := range []string{`{"a":1,"a":2}`, `[1]`, `"text"`} {
		_, err := contentThroughSDK(content)
		assert.Error(t, err, content)
	}
}

func FuzzProtectContent(f *testing.F) {
	f.Add([]byte(`{"params":{"inputResponses":{"answer":{"content":{"a":1}}}}}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		assert.Equal(t, json.Valid(message), json.Valid(protectContent(message)))
	})
}
