package a2a

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// JSON-RPC error codes.
const (
	codeServerError  = -32000
	codeTaskNotFound = -32001
	codeInternal     = -32603
)

var errTaskLost = errors.New("the A2A agent no longer knows the task")

// reply is a response or a streamed event. JSON-RPC has the value under "result", and HTTP+JSON has it at the top.
type reply struct {
	Result *event    `json:"result"`
	Error  *rpcError `json:"error"`
	Top    event     `json:",embed"`
	// ID is that of the request if there is a JSON-RPC version, and may then be a number. Otherwise it is a task's.
	ID      protocol.Raw `json:"id"`
	Version string       `json:"jsonrpc"`
}

type rpcError struct {
	Code    int64  `json:"code"`
	Message string `json:"message"`
}

// event is a task, a message or an update. Version 1.0 wraps it in a member that names its kind. Version 0.3 over
// JSON-RPC does not, and no version wraps the task with which GetTask answers.
type event struct {
	Task           *object `json:"task"`
	Message        *object `json:"message"`
	StatusUpdate   *object `json:"statusUpdate"`
	ArtifactUpdate *object `json:"artifactUpdate"`
	Bare           object  `json:",embed"`
}

// object has the fields of a task, a message and both updates. Those that are set tell which of them it is. Lists
// stay undecoded, so that each item can be counted against the limits before the next is read.
type object struct {
	ID        string  `json:"id"`
	TaskID    string  `json:"taskId"`
	ContextID string  `json:"contextId"`
	Status    *status `json:"status"`
	// These are a task's.
	Artifacts protocol.Raw `json:"artifacts"`
	History   protocol.Raw `json:"history"`
	// These are an artifact update's.
	Artifact  *wireArtifact `json:"artifact"`
	Append    bool          `json:"append"`
	LastChunk bool          `json:"lastChunk"`

	AsMessage message `json:",embed"`
}

type status struct {
	State     string       `json:"state"`
	Message   message      `json:"message"`
	Timestamp protocol.Raw `json:"timestamp"`
}

// state spells the state as 1.0 does. Version 0.3 has "input-required" or TASK_STATE_CANCELLED, for example.
func (s *status) state() sdk.TaskState {
	name := strings.TrimPrefix(strings.ToUpper(s.State), "TASK_STATE_")
	name = strings.Replace(name, "-", "_", 1)
	return sdk.TaskState("TASK_STATE_" + strings.Replace(name, "CANCELLED", "CANCELED", 1))
}

type message struct {
	ID    protocol.Raw `json:"messageId"`
	Role  string       `json:"role"`
	Parts protocol.Raw `json:"parts"`
	// Content is the name of Parts in HTTP+JSON of 0.3.
	Content protocol.Raw `json:"content"`
}

func (m message) parts() protocol.Raw {
	if m.Parts != nil {
		return m.Parts
	}
	return m.Content
}

func (m message) isFrom(role string) bool { return strings.HasSuffix(strings.ToLower(m.Role), role) }

type wireArtifact struct {
	ID    string       `json:"artifactId"`
	Parts protocol.Raw `json:"parts"`
}

// parseReply returns the object in a reply. The error of an agent that refused is a refusal or errTaskLost.
func parseReply(body []byte) (*object, error) {
	var reply reply
	if problem := protocol.Unmarshal(body, &reply); problem != nil {
		failure := unreadable(problem.Message)
		failure.Answer.Cause = backend.Excerpt(body)
		return nil, refusal{failure: failure, mayPass: true}
	}
	if reply.Error != nil {
		return nil, reply.Error.asError()
	}
	if reply.Version == "" {
		reply.Top.Bare.ID = backend.Prose(reply.ID)
	}
	event := cmp.Or(reply.Result, &reply.Top)
	return cmp.Or(event.Task, event.Message, event.StatusUpdate, event.ArtifactUpdate, &event.Bare), nil
}

// refusal is an answer of the agent that is not what was asked for. It wraps the backend.Failure that reports it.
type refusal struct {
	failure backend.Failure
	// mayPass is true for a fault of the server, which asking again may fix.
	mayPass bool
}

func (r refusal) Error() string { return r.failure.Error() }
func (r refusal) Unwrap() error { return r.failure }

func (e *rpcError) asError() error {
	if e.Code == codeTaskNotFound {
		return errTaskLost
	}
	return refusal{
		failure: backend.RPCFault("the A2A agent", e.Code, e.Message),
		mayPass: e.Code == codeInternal || e.Code == codeServerError || e.Code >= http.StatusInternalServerError,
	}
}

// statusError explains a response whose status is not 2xx, and closes its body. The message of an A2A error is passed
// on. Any other body may quote the request, so only the operator gets it.
func statusError(response *http.Response) error {
	status := response.StatusCode
	body := backend.ErrorBody(response)
	failure := backend.BadStatus("the A2A agent", "run.a2a and the url in its card", status)
	failure.Answer.Cause = body
	var reply struct {
		Error rpcError `json:"error"`
	}
	if protocol.Unmarshal([]byte(body), &reply) == nil && reply.Error.Code != 0 {
		failure.Answer.Error.Message += ": " + reply.Error.Message
	}
	if reply.Error.Code == codeTaskNotFound {
		return errTaskLost
	}
	mayPass := status >= http.StatusInternalServerError || status == http.StatusRequestTimeout
	return refusal{failure: failure, mayPass: mayPass}
}

func unreadable(problem string) backend.Failure {
	answer := backend.Failed(protocol.CodeResultInvalid, "the A2A agent's answer cannot be read: %s", problem)
	return backend.Failure{Answer: answer}
}

// forEach decodes the items of a JSON array one at a time. What names the array in an error.
func forEach[T any](what string, list protocol.Raw, visit func(*T) error) error {
	if list == nil {
		return nil
	}
	// The decoder reads a bytes.Buffer in place, so the raw values in an item stay valid.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(list), protocol.JSONOptions)
	if token, _ := decoder.ReadToken(); token.Kind() != '[' {
		return unreadable(what + " must be an array")
	}
	for decoder.PeekKind() != ']' {
		var item T
		if json.UnmarshalDecode(decoder, &item) != nil {
			return unreadable("an item of " + what + " has a field of the wrong type")
		}
		if err := visit(&item); err != nil {
			return err
		}
	}
	return nil
}
