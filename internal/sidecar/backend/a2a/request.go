package a2a

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// a2aRequest is a SendMessageRequest.
type a2aRequest struct {
	Tenant  string `json:"tenant,omitzero"`
	Message struct {
		ID    string    `json:"messageId"`
		Role  string    `json:"role"`
		Parts []a2aPart `json:"parts"`
	} `json:"message"`
	Configuration struct {
		HistoryLength     int  `json:"historyLength"`
		ReturnImmediately bool `json:"returnImmediately,omitzero"`
	} `json:"configuration"`
	// Metadata is the request's and not the message's, which agents keep in a task's history.
	Metadata map[string]jsontext.Value `json:"metadata"`
}

// request is the body that starts a task.
func (a *a2aAgent) request(task *agentapi.Task) ([]byte, error) {
	part, err := a.contextPart(task.Context)
	if err != nil {
		return nil, err
	}
	request := a2aRequest{
		Tenant:   a.tenant,
		Metadata: map[string]jsontext.Value{backend.TaskKey: backend.TaskMetadata(task)},
	}
	request.Message.ID = fmt.Sprintf("%s/%s/%d", task.Originator, task.DelegationID, task.Attempt)
	request.Message.Role, request.Message.Parts = "ROLE_USER", []a2aPart{part}
	if a.streams {
		return a.encode("SendStreamingMessage", &request), nil
	}
	// An answer at once names the task, without which it could not be cancelled.
	request.Configuration.ReturnImmediately = true
	return a.encode("SendMessage", &request), nil
}

// contextPart is a data part if the agent takes one that holds the context exactly, and otherwise the context's JSON as text.
func (a *a2aAgent) contextPart(given protocol.Raw) (a2aPart, error) {
	if given == nil {
		given = protocol.Raw("{}")
	}
	if a.takesData {
		path, what := firstInexact(given)
		if what == "" {
			return a2aPart{Data: given, MediaType: httpx.JSON}, nil
		}
		if !a.takesText {
			return a2aPart{}, backend.Verdict{
				backend.ContextRefused(string(path), "is "+what+", and this A2A agent takes no text"),
			}
		}
	}
	text, err := jsontext.AppendQuote(nil, given)
	return a2aPart{Text: text}, err
}

// firstInexact finds a value that a data part would change. A2A defines one as a google.protobuf.Value, whose numbers are doubles and whose strings are UTF-8.
func firstInexact(value protocol.Raw) (path jsontext.Pointer, what string) {
	const mostExactDigits = 15
	dec := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for {
		var number jsontext.Value
		var err error
		if dec.PeekKind() == '0' {
			number, err = dec.ReadValue()
		} else {
			_, err = dec.ReadToken()
		}
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return syntax.JSONPointer, "text with half a surrogate pair, which an A2A data part cannot hold"
		}
		if errors.Is(err, io.EOF) {
			return "", ""
		}
		if len(number) <= mostExactDigits && !bytes.ContainsAny(number, ".eE") {
			continue
		}
		var written [32]byte
		if double, err := strconv.ParseFloat(
			string(number),
			64,
		); err != nil ||
			!bytes.Equal(jsontext.AppendFloat(written[:0], double, 64), number) {
			return dec.StackPointer(), "a number that an A2A data part, which holds doubles, would round or respell (send it as a string)"
		}
	}
}
