// Package backend defines how a sidecar hands a task to its agent, and holds what all back ends share: the rule for
// when work counts as not started, and the ways in which an answer is read. Each back end is a folder below this one.
// A back end talks to its agent only. It does not touch the store, peers or governance.
package backend

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/rs/zerolog"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	// TaskKey is the key of the task in the metadata of an MCP or A2A request.
	TaskKey = "imdp/task"
	// CancelTime is how long a back end may take to tell its agent that a task is cancelled.
	CancelTime = 5 * time.Second
)

// Backend runs the tasks of one capability. It is safe for concurrent use.
type Backend interface {
	// Run makes one attempt, and stops the agent's work if ctx ends. Whatever the agent answered, success or failure,
	// is an Answer. The error is ErrDetached or a *NotStarted, or else it means that the work may have begun and was
	// interrupted. An error may quote the agent, so its text is only for the operator: never log or send it.
	Run(ctx context.Context, attempt *Attempt) (*agentapi.Answer, error)
	// Close frees connections and processes. It is called when no Run is in progress.
	Close()
}

// Resumer is a Backend whose agent keeps working when the sidecar stops. Its Run calls Attempt.SaveHandle, and
// another sidecar process can later use that handle.
type Resumer interface {
	// Resume is like Run, but it follows the work that the handle names and starts none. It never returns a
	// *NotStarted. The attempt's task needs no context.
	Resume(ctx context.Context, attempt *Attempt, handle string) (*agentapi.Answer, error)
	// Cancel asks the agent to stop the work that the handle names.
	Cancel(ctx context.Context, handle string) error
}

// Waiter is a Backend whose agent holds work open while its question waits for an answer.
type Waiter interface {
	// StopWaiting tells the agent that no answer will come, because the question has expired or was cancelled.
	// State is the Answer.State that came with the question. It may be called more than once.
	StopWaiting(ctx context.Context, state protocol.Raw) error
}

// Describer is a Backend that can ask its agent what it offers, without starting any work.
type Describer interface {
	// Describe lists every tool or skill of the agent. Its error is for the operator, and quotes the agent.
	Describe(ctx context.Context) ([]Offer, error)
}

// Offer is one tool of an MCP server, or one skill of an A2A agent.
type Offer struct {
	// Name is the tool's name or the skill's id, as the agent wrote it.
	Name        string
	Description string
	// InputSchema and OutputSchema are nil if the agent gives none.
	InputSchema  protocol.Raw
	OutputSchema protocol.Raw
	// TakesText and TakesData say whether the input may be plain text, and whether it may be a JSON object.
	TakesText bool
	TakesData bool
}

// Attempt is one call to the agent for one task.
type Attempt struct {
	Task *agentapi.Task
	// Progress passes on a report from the agent. It does not block.
	Progress func(agentapi.Progress)
	// Output passes on the next piece of the text that the agent is writing. It does not wait for any reader, and it
	// must not be called after Run has returned. Text over the limit is dropped, and the readers are told.
	Output func(text string)
	// Memory takes room for every byte that is read from the agent. The caller releases it after it has stored the
	// answer. It may be nil.
	Memory *httpx.Hold
	// SaveHandle stores the handle by which a Resumer can find this attempt's work again. It is called at most once,
	// and may block until the handle is stored. Run waits for it before it returns. It may be nil.
	SaveHandle func(handle string)
	// CancelLater says that the work had to be cancelled, and that the agent could not be reached. The caller then
	// keeps the handle, and repeats the cancel through Resumer.Cancel. It may be nil.
	CancelLater func()
}

// Options are the settings that all back ends share.
type Options struct {
	// MaxAnswer is limits.max_body.
	MaxAnswer int64
	TLS       *tls.Config
	// CA is the path of tls.ca, or "".
	CA      string
	Version string
	Log     zerolog.Logger
}

// TaskMetadata encodes the task without its context, which travels as the content of the request.
func TaskMetadata(task *agentapi.Task) jsontext.Value {
	return protocol.Marshal(struct {
		*agentapi.Task
		Context struct{} `json:"context,omitzero"`
	}{Task: task})
}

// ContextValue returns the value of one context type, or the whole context if contextType is empty. A missing value
// is the empty object. The error is a Failure.
func ContextValue(context protocol.Raw, contextType string) (protocol.Raw, error) {
	value := context
	if contextType != "" && context != nil {
		var byType map[string]protocol.Raw
		if problem := protocol.Unmarshal(context, &byType); problem != nil {
			return nil, Failure{ContextRefused("", problem.Message)}
		}
		value = byType[contextType]
	}
	if value == nil {
		return protocol.Raw("{}"), nil
	}
	return value, nil
}
