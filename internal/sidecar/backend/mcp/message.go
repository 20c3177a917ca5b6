package mcp

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const (
	methodDiscover    = "server/discover"
	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
	methodListTools   = "tools/list"
	methodCallTool    = "tools/call"
	methodCancelled   = "notifications/cancelled"
	methodProgress    = "notifications/progress"
	methodElicit      = "elicitation/create"
	methodPing        = "ping"
)

// outgoing is a JSON-RPC message to the server: a request, a notification (no ID) or a response (no Method).
// The SDK's message types are not used, because they parse and copy a tool's arguments several times.
type outgoing struct {
	ID     protocol.Raw   `json:"id,omitzero"`
	Method string         `json:"method,omitzero"`
	Params params         `json:"params,omitzero"`
	Result protocol.Raw   `json:"result,omitzero"`
	Error  *jsonrpc.Error `json:"error,omitzero"`
	// revision is the agreed revision of MCP, which Streamable HTTP puts in a header. It is "" for `initialize`.
	revision string
}

// params has the parameters of all the methods that this client uses. Each method sets its own.
type params struct {
	// initialize
	ProtocolVersion string              `json:"protocolVersion,omitzero"`
	Capabilities    protocol.Raw        `json:"capabilities,omitzero"`
	ClientInfo      *mcp.Implementation `json:"clientInfo,omitzero"`
	// tools/list
	Cursor protocol.Raw `json:"cursor,omitzero"`
	// tools/call
	Name           string                  `json:"name,omitzero"`
	Arguments      protocol.Raw            `json:"arguments,omitzero"`
	RequestState   protocol.Raw            `json:"requestState,omitzero"`
	InputResponses map[string]elicitResult `json:"inputResponses,omitempty"`
	// notifications/cancelled
	RequestID protocol.Raw `json:"requestId,omitzero"`

	Meta meta `json:"_meta,omitzero"`
}

type meta struct {
	// A session without `initialize` repeats these three in every request.
	ProtocolVersion string              `json:"io.modelcontextprotocol/protocolVersion,omitzero"`
	ClientInfo      *mcp.Implementation `json:"io.modelcontextprotocol/clientInfo,omitzero"`
	Capabilities    protocol.Raw        `json:"io.modelcontextprotocol/clientCapabilities,omitzero"`

	ProgressToken string         `json:"progressToken,omitzero"`
	Traceparent   string         `json:"traceparent,omitzero"`
	Task          jsontext.Value `json:"imdp/task,omitzero"`
}

// encode writes the message as JSON. A tool's arguments are copied as they are, without being parsed again.
func (o outgoing) encode() []byte {
	var payloads []protocol.Raw
	if o.Params.Arguments != nil {
		payloads = append(payloads, o.Params.Arguments)
		o.Params.Arguments = protocol.Hole
	}
	return protocol.MarshalAround(struct {
		Version string `json:"jsonrpc"`
		outgoing
	}{"2.0", o}, payloads...)
}

// incoming is a JSON-RPC message from the server. Its Raw values share memory with the bytes that were read.
type incoming struct {
	Version string         `json:"jsonrpc"`
	ID      protocol.Raw   `json:"id"`
	Method  string         `json:"method"`
	Params  protocol.Raw   `json:"params"`
	Result  *result        `json:"result"`
	Error   *jsonrpc.Error `json:"error"`
}

// result has the fields of all the results that this client reads, so that a large message is parsed only once.
type result struct {
	// initialize and server/discover
	ProtocolVersion   string   `json:"protocolVersion"`
	SupportedVersions []string `json:"supportedVersions"`
	// tools/list
	Tools      []tool       `json:"tools"`
	NextCursor protocol.Raw `json:"nextCursor"`
	// tools/call
	ResultType        string                  `json:"resultType"`
	Content           protocol.Raw            `json:"content"`
	StructuredContent protocol.Raw            `json:"structuredContent"`
	IsError           bool                    `json:"isError"`
	InputRequests     map[string]protocol.Raw `json:"inputRequests"`
	RequestState      protocol.Raw            `json:"requestState"`

	// size is the length of the message that held the result.
	size int
}

// decode reads one message, or the batch of messages that MCP 2025-03-26 allows.
func decode(data []byte) ([]incoming, *protocol.Error) {
	messages := make([]incoming, 1)
	var into any = &messages[0]
	if jsontext.Value(data).Kind() == '[' {
		into = &messages
	}
	if err := protocol.Unmarshal(data, into); err != nil {
		return nil, err
	}
	for _, m := range messages {
		if m.Result != nil {
			m.Result.size = len(data)
		}
	}
	return messages, nil
}

// numberOf reads a request id or a progress token. This client uses whole numbers from 1, and some servers
// send them back as "7" or 7.0. Anything else gives 0.
func numberOf(id protocol.Raw) int64 {
	number, _ := strconv.ParseInt(strings.TrimSuffix(string(bytes.Trim(id, `"`)), ".0"), 10, 64)
	return number
}

// answers reports whether a response is the one to the request with this number. A server that cannot read a request
// answers with an error that has no id. Some servers also answer notifications in that way, so such an error counts
// only if no notification has been sent yet, or if it is a parse error.
func (m *incoming) answers(number int64) bool {
	if m.ID != nil || m.Error == nil {
		return numberOf(m.ID) == number
	}
	return number == 1 || m.Error.Code == jsonrpc.CodeParseError
}

// outcome returns what a response holds.
func (m *incoming) outcome() (*result, error) {
	switch {
	case m.Error != nil:
		return nil, &refusal{rpc: m.Error}
	case m.Result == nil:
		return nil, unreadable("has neither a result nor an error")
	}
	return m.Result, nil
}

// reply is the response to a request from the server, other than an elicitation that can be passed on.
func (m *incoming) reply() outgoing {
	if m.Method == methodPing {
		return outgoing{ID: m.ID, Result: protocol.Raw("{}")}
	}
	return outgoing{ID: m.ID, Error: &jsonrpc.Error{
		Code:    jsonrpc.CodeMethodNotFound,
		Message: "this client does not serve that method",
	}}
}

// progress reads a notifications/progress, and returns the number of the request that it is about.
// The number is 0 for any other message.
func (m *incoming) progress() (int64, agentapi.Progress) {
	var report struct {
		Token    protocol.Raw `json:"progressToken"`
		Message  string       `json:"message"`
		Progress float64      `json:"progress"`
		Total    float64      `json:"total"`
	}
	if m.Method != methodProgress || protocol.Unmarshal(m.Params, &report) != nil {
		return 0, agentapi.Progress{}
	}
	progress := agentapi.Progress{Message: report.Message}
	if report.Total > 0 {
		progress.Fraction = new(report.Progress / report.Total)
	}
	return numberOf(report.Token), progress
}
