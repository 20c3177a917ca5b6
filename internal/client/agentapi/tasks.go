package agentapi

import (
	"time"

	"imdp/internal/protocol"
)

// Task is the work that a sidecar hands to its agent (RFC 5.1, step 7).
type Task struct {
	DelegationID    protocol.ID    `json:"delegation_id"`
	Originator      string         `json:"originator"`
	Chain           protocol.Chain `json:"chain"`
	CapabilityID    string         `json:"capability_id"`
	DelegationDepth int            `json:"delegation_depth"`
	Deadline        time.Time      `json:"deadline"`
	Attempt         int            `json:"attempt"`
	CanDelegate     bool           `json:"can_delegate"`
	// Governance is the originator's authority, under which the work is done (RFC 8.3).
	Governance protocol.Governance `json:"governance"`
	Sidecar    Sidecar             `json:"sidecar"`
	// Traceparent is for the agent's own spans; over HTTP it is also sent as a header.
	Traceparent string `json:"traceparent,omitzero"`
	// ConversationID is the id of the conversation's first turn, which may be this one.
	ConversationID protocol.ID `json:"conversation_id"`
	Continues      protocol.ID `json:"continues,omitzero"`
	// State is what the agent left with its answer to the turn that this one continues.
	State   protocol.Raw `json:"state,omitzero"`
	Context protocol.Raw `json:"context"`
}

// Encode returns the task as JSON.
func (t Task) Encode() []byte {
	context := t.Context
	t.Context = protocol.Hole
	return protocol.MarshalAround(&t, context)
}

// Sidecar tells an agent how to report and to sub-delegate. Token belongs to one attempt at one task.
type Sidecar struct {
	URL    string `json:"url"`
	MCPURL string `json:"mcp_url"`
	// These are the base URLs for the vendors' SDKs, which take Token as their API key. Each is empty unless the sidecar
	// has a model gateway with that API.
	OpenAIURL    string `json:"openai_url,omitzero"`
	AnthropicURL string `json:"anthropic_url,omitzero"`
	Token        string `json:"token"`
}

// Answer is how an agent ends a task.
type Answer struct {
	// Status, if empty, is SUCCESS.
	Status protocol.Status  `json:"status,omitzero"`
	Data   protocol.Raw     `json:"data,omitzero"`
	Error  *protocol.Error  `json:"error,omitzero"`
	Tokens *protocol.Tokens `json:"tokens,omitzero"`
	// Question belongs to the status INPUT_REQUIRED.
	Question *protocol.Question `json:"question,omitzero"`
	// State is given back to the agent in the next turn. It never leaves this sidecar otherwise.
	State protocol.Raw `json:"state,omitzero"`
	// Cause is set by a back end to explain a failure, such as the end of standard error or the body of a 500.
	// It is stored with the task for the delegate's operator, and is never logged or sent to a peer.
	Cause string `json:"-"`
}

// Progress is the body of POST /v1/task/progress. An empty one is only a heartbeat.
type Progress struct {
	Message  string   `json:"message,omitzero"`
	Fraction *float64 `json:"fraction,omitzero"`
}

// ResultReceipt answers POST /v1/task/result.
type ResultReceipt struct {
	// Status and Error are how the task ended, which differs from the answer if that was invalid or late.
	Status protocol.Status `json:"status"`
	Error  *protocol.Error `json:"error,omitzero"`
	// Late means that the task had ended already, so only the answer's tokens were taken.
	Late bool `json:"late"`
}

// TaskState is the state of an inbound task.
type TaskState string

// The states of a task.
const (
	// TaskQueued is accepted, and not yet with the agent.
	TaskQueued TaskState = "queued"
	// TaskStarted means that the call to the agent is under way.
	TaskStarted TaskState = "started"
	// TaskDetached means that the agent answered 202, and will post the result.
	TaskDetached TaskState = "detached"
	TaskEnded    TaskState = "ended"
	// TaskRefused was never accepted.
	TaskRefused TaskState = "refused"
)

// TaskSummary is one inbound task, without its payloads.
type TaskSummary struct {
	DelegationID    protocol.ID `json:"delegation_id"`
	Originator      string      `json:"originator"`
	Sender          string      `json:"sender"`
	CapabilityID    string      `json:"capability_id"`
	DelegationDepth int         `json:"delegation_depth"`
	State           TaskState   `json:"state"`
	// Status is PENDING while queued, RUNNING while with the agent, and then a final status.
	Status  protocol.Status `json:"status"`
	Error   *protocol.Error `json:"error,omitzero"`
	Attempt int             `json:"attempt"`
	// ResultOwed means that the sender has not acknowledged the result yet.
	ResultOwed bool      `json:"result_owed"`
	CreatedAt  time.Time `json:"created_at"`
	Deadline   time.Time `json:"deadline"`
}

// TaskDetail answers GET /v1/tasks/{id} and POST /v1/tasks/{id}/cancel.
type TaskDetail struct {
	TaskSummary
	// Cause says why the last call to the agent failed or did not start. It may quote the agent's own output.
	Cause string `json:"cause,omitzero"`
	// Metered is nil unless the task has made model calls through the sidecar.
	Metered *MeteredUsage `json:"metered,omitzero"`
}

// TaskPage answers GET /v1/tasks, newest first.
type TaskPage struct {
	Tasks      []TaskSummary `json:"tasks"`
	NextCursor string        `json:"next_cursor,omitzero"`
}
