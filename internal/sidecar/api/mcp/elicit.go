package mcp

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/capability/form"
	"imdp/internal/protocol"
)

// This file writes a question as an elicitation of MCP 2026-07-28, and reads the values of the response.

const (
	// formRevision is the first revision of MCP in which a tool's result can ask for input.
	formRevision = "2026-07-28"
	// formKey is the key of the only input request of a result, and of its response.
	formKey = "answer"
	// exactKey is the member of a response's content under which protectContent puts the real content.
	exactKey = "imdp/json"
)

// formats are those that MCP allows for a text field.
var formats = []string{"email", "uri", "date", "date-time"}

// formResult is MCP's InputRequiredResult.
type formResult struct {
	mcp.ResultBase
	ResultType    string              `json:"resultType"`
	InputRequests mcp.InputRequestMap `json:"inputRequests"`
	RequestState  protocol.ID         `json:"requestState"`
}

// withForm makes the outcome ask its open question as a form, if the client can show one with the question's fields.
// Problem says what was wrong with the last answer, or is empty.
func (o outcome) withForm(request *mcp.CallToolRequest, problem string) outcome {
	if !o.Question.Open() || !showsForms(request) {
		return o
	}
	fields := form.Of(o.Question.Schema)
	if !fields.Flat() {
		return o
	}
	// The client can only say that imdp asks, so the message names the agent.
	message := fmt.Sprintf("The agent %s asks: %s", o.Delegate, o.Question.Message)
	if problem != "" {
		message = fmt.Sprintf("That answer was refused: %s\n\n%s", problem, message)
	}
	o.form = &formResult{
		ResultType: "input_required",
		InputRequests: mcp.InputRequestMap{
			formKey: &mcp.ElicitParams{Message: message, RequestedSchema: schemaOf(fields)},
		},
		RequestState: o.DelegationID,
	}
	return o
}

func showsForms(request *mcp.CallToolRequest) bool {
	capabilities := request.ClientCapabilities()
	if request.ProtocolVersion() < formRevision || capabilities == nil || capabilities.Elicitation == nil {
		return false
	}
	// A client that names no mode has only forms.
	return capabilities.Elicitation.Form != nil || capabilities.Elicitation.URL == nil
}

// fieldSchema has the keywords that MCP allows for a field. Clients refuse a form with others, such as `pattern`, so
// those are left out, and the sidecar checks them when the answer comes.
type fieldSchema struct {
	form.Bounds
	Type        form.Kind      `json:"type,omitzero"`
	Title       string         `json:"title,omitzero"`
	Description string         `json:"description,omitzero"`
	Format      string         `json:"format,omitzero"`
	Default     protocol.Raw   `json:"default,omitzero"`
	Enum        []protocol.Raw `json:"enum,omitempty"`
	OneOf       []form.Choice  `json:"oneOf,omitempty"`
	AnyOf       []form.Choice  `json:"anyOf,omitempty"`
	Items       *fieldSchema   `json:"items,omitzero"`
}

// schemaOf returns the requestedSchema of a flat form, with the fields in their order.
func schemaOf(f *form.Form) jsontext.Value {
	var properties [][]byte
	required := []string{}
	for _, field := range f.Fields {
		property := fmt.Appendf(nil, "%s:%s", protocol.Marshal(field.Name), protocol.Marshal(fieldSchemaOf(field)))
		properties = append(properties, property)
		if field.Required {
			required = append(required, field.Name)
		}
	}
	return fmt.Appendf(nil, `{"type":"object","properties":{%s},"required":%s}`,
		bytes.Join(properties, []byte(",")), protocol.Marshal(required))
}

func fieldSchemaOf(field form.Field) fieldSchema {
	schema := fieldSchema{
		Bounds:      field.Bounds,
		Type:        field.Kind,
		Title:       field.Title,
		Description: field.Description,
		Default:     field.Default,
	}
	if slices.Contains(formats, field.Format) {
		schema.Format = field.Format
	}
	var values []protocol.Raw
	titled := false
	for _, choice := range field.Choices {
		values = append(values, choice.Value)
		titled = titled || choice.Title != form.AsText(choice.Value)
	}
	// Clients take no empty text as a titled choice.
	titled = titled && !slices.ContainsFunc(values, func(value protocol.Raw) bool { return string(value) == `""` })
	switch {
	case field.Kind == form.Text && titled:
		schema.OneOf = field.Choices
	case field.Kind == form.Text:
		schema.Enum = values
	case field.Kind == form.List && titled:
		schema.Items = &fieldSchema{AnyOf: field.Choices}
	case field.Kind == form.List:
		schema.Items = &fieldSchema{Type: form.Text, Enum: values}
	case values != nil:
		// MCP has choices only among texts.
		schema.Description = sentences(schema.Description, fmt.Sprintf("One of %s.", protocol.Marshal(values)))
	}
	return schema
}

// protectContent returns a message in which the content of the response to a form is wrapped as one string. The SDK
// would decode its numbers as float64, and round them. Any other message is returned as it is.
func protectContent(message []byte) []byte {
	var call struct {
		Params struct {
			Responses map[string]struct {
				Content protocol.Raw `json:"content"`
			} `json:"inputResponses"`
		} `json:"params"`
	}
	if !bytes.Contains(message, []byte("inputResponses")) || protocol.Unmarshal(message, &call) != nil {
		return message
	}
	content := call.Params.Responses[formKey].Content
	if content == nil {
		return message
	}
	return protocol.Replace(message, content, protocol.ObjectOf(exactKey, protocol.Marshal(string(content))))
}

// exactContent returns the values of a response. It fails for one that protectContent could not read, such as one with
// a duplicate key, so that a person's values are never dropped or rounded.
func exactContent(response *mcp.ElicitResult) (values map[string]protocol.Raw, err *protocol.Error) {
	content, _ := response.Content[exactKey].(string)
	if len(response.Content) > 0 && protocol.Unmarshal([]byte(content), &values) != nil {
		return nil, protocol.Invalid("/inputResponses/"+formKey+"/content", "must be an object with no duplicate key")
	}
	return values, nil
}
