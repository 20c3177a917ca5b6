package mcpagent

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// The question that the tool "do" asks for {"do": "ask"}.
const (
	Question       = "Which account?"
	QuestionSchema = `{"type":"object","properties":{"account":{"type":"string"}},"required":["account"]}`
)

// ask asks Question. Once it has the answer, it returns {"arguments": …, "account": …}, with the arguments exactly as
// they came. The SDK sends input_required to a client of MCP 2026-07-28, and elicitation/create to an older one.
func ask(call *mcp.CallToolRequest) *mcp.CallToolResult {
	const state = "asked for the account"
	response, answered := call.Params.InputResponses["which"].(*mcp.ElicitResult)
	if !answered || call.Params.RequestState != state {
		question := &mcp.ElicitParams{Message: Question, RequestedSchema: json.RawMessage(QuestionSchema)}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"which": question}, RequestState: state}
	}
	return &mcp.CallToolResult{StructuredContent: struct {
		Arguments json.RawMessage `json:"arguments"`
		Account   any             `json:"account"`
	}{call.Params.Arguments, response.Content["account"]}}
}
