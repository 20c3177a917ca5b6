package backend

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// This file holds what is shared by the back ends whose agents speak a protocol of their own: MCP and A2A.

const (
	// TaskKey is where in a request's metadata the task goes.
	TaskKey = "imdp/task"
	// CancelTime is how long an agent is given to hear of a cancel.
	CancelTime = 5 * time.Second
)

// TaskMetadata is the task less its context, which travels as the request's content.
func TaskMetadata(task *agentapi.Task) jsontext.Value {
	return protocol.Marshal(struct {
		*agentapi.Task
		Context struct{} `json:"context,omitzero"`
	}{Task: task})
}

// TextData makes a result of a JSON string. It stays text, unless the output schema refuses that and it spells JSON.
func TextData(text protocol.Raw, output *scope.Schema) protocol.Raw {
	if len(output.Validate(text, "")) == 0 {
		return text
	}
	var data protocol.Raw
	// Half a surrogate pair fails to unquote, and so stays as it was written.
	if plain, err := jsontext.AppendUnquote(nil, text); err == nil && protocol.Unmarshal(plain, &data) == nil {
		return data
	}
	return text
}

// Prose is a JSON string as text for people.
func Prose(text protocol.Raw) string {
	plain, _ := jsontext.AppendUnquote(nil, text)
	return string(bytes.TrimSpace(plain))
}

// Verdict is an error that ends a task with an answer. Any other leaves it unstarted or interrupted.
type Verdict struct{ *agentapi.Answer }

func (v Verdict) Error() string { return v.Answer.Error.Message }

func AgentFault(format string, args ...any) Verdict {
	return Verdict{Failed(protocol.CodeAgentError, format, args...)}
}

// BadStatus explains an HTTP status. The body is left out, since frameworks echo the request in it.
func BadStatus(who, setting string, status int) error {
	hint := StatusHint(status)
	if status/100 == 3 || status == http.StatusNotFound || status == http.StatusMethodNotAllowed {
		hint = fmt.Sprintf(" (check %s, and its trailing slash; redirects are not followed)", setting)
	}
	return AgentFault("%s answered %d %s%s", who, status, http.StatusText(status), hint)
}

func Authorize(header http.Header, token config.Secret) {
	if token != "" {
		header.Set("Authorization", "Bearer "+string(token))
	}
}

func IsEventStream(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType == "text/event-stream"
}

// Settle turns a verdict into its answer.
func Settle(answer *agentapi.Answer, err error) (*agentapi.Answer, error) {
	if v, ok := errors.AsType[Verdict](err); ok {
		return v.Answer, nil
	}
	return answer, err
}

// NotBegun marks an error from before any work was sent. A verdict stays one.
func NotBegun(err error) error {
	_, isVerdict := errors.AsType[Verdict](err)
	if _, marked := errors.AsType[*NotStarted](err); marked || isVerdict {
		return err
	}
	return &NotStarted{Cause: err}
}

// ContextRefused is the answer to a context that the agent's protocol cannot carry. The agent never saw it, so it used no tokens.
func ContextRefused(path, problem string) *agentapi.Answer {
	path = protocol.Label(path)
	return &agentapi.Answer{Status: protocol.StatusRejected, Tokens: &protocol.Tokens{}, Error: &protocol.Error{
		Code:    protocol.CodeContextInvalid,
		Message: "context" + path + " " + problem,
		Details: []protocol.Detail{{Path: path, Message: problem}},
	}}
}

// RPCFault is the verdict for a JSON-RPC error.
func RPCFault(who string, code int64, message string) Verdict {
	return AgentFault("%s answered error %d: %s", who, code, message)
}
