package a2a

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// messageRequest is a SendMessageRequest of any version. Each version leaves out the fields of the others.
type messageRequest struct {
	Tenant  string `json:"tenant,omitzero"`
	Message struct {
		Kind      string        `json:"kind,omitzero"`
		ID        string        `json:"messageId"`
		TaskID    string        `json:"taskId,omitzero"`
		ContextID string        `json:"contextId,omitzero"`
		Role      string        `json:"role"`
		Parts     []requestPart `json:"parts,omitzero"`
		// Content is the name of Parts in HTTP+JSON of 0.3.
		Content []requestPart `json:"content,omitzero"`
	} `json:"message"`
	Configuration struct {
		HistoryLength     int  `json:"historyLength"`
		ReturnImmediately bool `json:"returnImmediately,omitzero"`
		// Blocking and OutputModes are for 0.3. Some of its servers require the list, even an empty one.
		Blocking    *bool    `json:"blocking,omitzero"`
		OutputModes []string `json:"acceptedOutputModes,omitzero"`
	} `json:"configuration"`
	// The task goes in the request's metadata, because agents keep the message's in a task's history.
	Metadata map[string]jsontext.Value `json:"metadata"`
}

type requestPart struct {
	Kind      string       `json:"kind,omitzero"`
	Text      protocol.Raw `json:"text,omitzero"`
	Data      protocol.Raw `json:"data,omitzero"`
	MediaType string       `json:"mediaType,omitzero"`
}

// newMessage makes the body of the request that starts a task, or that answers its question.
func (c *client) newMessage(task *agentapi.Task, earlier earlierTurn) ([]byte, error) {
	content, isData, err := c.content(task)
	if err != nil {
		return nil, err
	}
	request := messageRequest{Metadata: map[string]jsontext.Value{backend.TaskKey: backend.TaskMetadata(task)}}
	request.Message.ID = fmt.Sprintf("%s/%s/%d", task.Originator, task.DelegationID, task.Attempt)
	request.Message.TaskID = earlier.taskID
	request.Message.ContextID = earlier.ContextID
	request.Message.Role = string(sdk.MessageRoleUser)
	parts := []requestPart{c.partWithHole(isData)}
	// Without a stream we ask for an answer at once. It names the task, which could otherwise not be cancelled.
	streams := c.card.Capabilities.Streaming
	switch {
	case !c.legacy:
		request.Tenant = c.tenant
		request.Message.Parts = parts
		request.Configuration.ReturnImmediately = !streams
	case c.rest:
		request.Message.Content = parts
		request.Configuration.Blocking = &streams
	default:
		request.Message.Kind = "message"
		request.Message.Role = "user"
		request.Message.Parts = parts
		request.Configuration.Blocking = &streams
		request.Configuration.OutputModes = []string{}
	}
	return c.encode(c.messageOperation(), &request, content), nil
}

// partWithHole makes the message's one part, with protocol.Hole in the place of its content.
func (c *client) partWithHole(isData bool) requestPart {
	switch {
	case !c.legacy && isData:
		return requestPart{Data: protocol.Hole, MediaType: httpx.JSON}
	case c.legacy && c.rest && isData:
		return requestPart{Data: protocol.Marshal(requestPart{Data: protocol.Hole})}
	case !c.legacy || c.rest:
		return requestPart{Text: protocol.Hole}
	case isData:
		return requestPart{Kind: "data", Data: protocol.Hole}
	}
	return requestPart{Kind: "text", Text: protocol.Hole}
}

// content chooses what the message holds. The value goes as data if the agent takes data and would get it unchanged.
// Otherwise it goes as text: a string as it is, and any other value as its JSON.
func (c *client) content(task *agentapi.Task) (content protocol.Raw, isData bool, err error) {
	contextType := c.backend.run.A2A.Message
	if task.Answer() != nil {
		// The agent's task has the rest of the context already.
		contextType = protocol.AnswerType
	}
	value, err := backend.ContextValue(task.Context, contextType)
	if err != nil {
		return nil, false, err
	}
	if value.IsString() {
		return value, false, nil
	}
	// Before 1.0, a data part could hold only an object.
	if c.modes.takesData() && (value.IsObject() || !c.legacy) {
		at, what := firstInexact(value)
		if what == "" {
			return value, true, nil
		}
		if !c.modes.takesText() {
			path := strings.TrimSuffix("/"+contextType, "/") + string(at)
			problem := "is " + what + ", and this A2A agent takes no text"
			return nil, false, backend.Failure{Answer: backend.ContextRefused(path, problem)}
		}
	}
	text, err := jsontext.AppendQuote(make([]byte, 0, len(value)+len(value)/4), value)
	return text, false, err
}

// firstInexact finds the first value that a data part would change, and says what it is. A2A defines a data part as a
// google.protobuf.Value, whose numbers are doubles and whose strings are UTF-8.
func firstInexact(value protocol.Raw) (path jsontext.Pointer, what string) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for {
		var number jsontext.Value
		var err error
		if decoder.PeekKind() == '0' {
			number, err = decoder.ReadValue()
		} else {
			_, err = decoder.ReadToken()
		}
		if syntax, is := errors.AsType[*jsontext.SyntacticError](err); is {
			return syntax.JSONPointer, "text with half a surrogate pair, which an A2A data part cannot hold"
		}
		if err != nil {
			return "", ""
		}
		if !survivesAsDouble(number) {
			return decoder.StackPointer(),
				"a number that an A2A data part, which holds doubles, would round or respell (send it as a string)"
		}
	}
}

// survivesAsDouble reports whether a number is written the same after it has been a float64.
func survivesAsDouble(number []byte) bool {
	const exactDigits = 15
	if len(number) <= exactDigits && !bytes.ContainsAny(number, ".eE") {
		return true
	}
	double, err := strconv.ParseFloat(string(number), 64)
	var buffer [32]byte
	return err == nil && bytes.Equal(jsontext.AppendFloat(buffer[:0], double, 64), number)
}
