package a2a

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// The states of an A2A task in which it does not go on by itself.
const (
	a2aCompleted     = "TASK_STATE_COMPLETED"
	a2aFailed        = "TASK_STATE_FAILED"
	a2aCanceled      = "TASK_STATE_CANCELED"
	a2aRejected      = "TASK_STATE_REJECTED"
	a2aInputRequired = "TASK_STATE_INPUT_REQUIRED"
	a2aAuthRequired  = "TASK_STATE_AUTH_REQUIRED"
)

// a2aEvent is a StreamResponse or a SendMessageResponse. One field is set.
type a2aEvent struct {
	Task         *a2aTask    `json:"task"`
	Message      *a2aMessage `json:"message"`
	StatusUpdate *struct {
		TaskID string    `json:"taskId"`
		Status a2aStatus `json:"status"`
	} `json:"statusUpdate"`
	ArtifactUpdate *struct {
		TaskID   string      `json:"taskId"`
		Artifact a2aArtifact `json:"artifact"`
		Append   bool        `json:"append"`
	} `json:"artifactUpdate"`
}

type a2aTask struct {
	ID        string        `json:"id"`
	Status    a2aStatus     `json:"status"`
	Artifacts []a2aArtifact `json:"artifacts"`
}

type a2aStatus struct {
	State   string     `json:"state"`
	Message a2aMessage `json:"message"`
}

type a2aMessage struct {
	Parts []a2aPart `json:"parts"`
}

func (m a2aMessage) prose() string {
	var lines []string
	for _, part := range m.Parts {
		lines = append(lines, backend.Prose(part.Text))
	}
	return strings.TrimSpace(strings.Join(lines, " "))
}

type a2aArtifact struct {
	ID    string    `json:"artifactId"`
	Parts []a2aPart `json:"parts"`
	size  int64
}

// a2aPart has one of Text, Data, Raw and URL, as the agent wrote it.
type a2aPart struct {
	Text      protocol.Raw `json:"text,omitzero"`
	Data      protocol.Raw `json:"data,omitzero"`
	Raw       protocol.Raw `json:"raw,omitzero"`
	URL       string       `json:"url,omitzero"`
	Filename  string       `json:"filename,omitzero"`
	MediaType string       `json:"mediaType,omitzero"`
}

func (p a2aPart) isText() bool { return jsontext.Value(p.Text).Kind() == '"' }

// a2aWork is an A2A task as far as the agent has told of it.
type a2aWork struct {
	limit    int64
	progress func(agentapi.Progress)
	// named is closed once id is set.
	named chan struct{}

	id        string
	status    a2aStatus
	reported  string
	artifacts []*a2aArtifact
	byID      map[string]*a2aArtifact
	size      int64
}

func (w *a2aWork) terminal() bool {
	return slices.Contains([]string{a2aCompleted, a2aFailed, a2aCanceled, a2aRejected}, w.status.State)
}

func (w *a2aWork) stopped() bool {
	return w.terminal() || w.status.State == a2aInputRequired || w.status.State == a2aAuthRequired
}

func (w *a2aWork) apply(event *a2aEvent) error {
	switch {
	case event.Task != nil:
		w.name(event.Task.ID)
		w.artifacts, w.byID, w.size = nil, nil, 0
		for _, artifact := range event.Task.Artifacts {
			w.add(artifact, false)
		}
		w.update(event.Task.Status)
	case event.StatusUpdate != nil:
		w.name(event.StatusUpdate.TaskID)
		w.update(event.StatusUpdate.Status)
	case event.ArtifactUpdate != nil:
		w.name(event.ArtifactUpdate.TaskID)
		w.add(event.ArtifactUpdate.Artifact, event.ArtifactUpdate.Append)
	case event.Message != nil && w.id == "":
		// An agent may answer with a message, and make no task.
		w.status = a2aStatus{a2aCompleted, *event.Message}
	case event.Message != nil:
		w.update(a2aStatus{w.status.State, *event.Message})
	default:
		return backend.Verdict{
			backend.Failed(
				protocol.CodeResultInvalid,
				"the A2A agent's answer has none of task, message, statusUpdate and artifactUpdate",
			),
		}
	}
	if w.size > w.limit {
		return backend.Verdict{backend.TooLarge(w.limit)}
	}
	return nil
}

func (w *a2aWork) name(id string) {
	if w.id == "" && id != "" {
		w.id = id
		close(w.named)
	}
}

func (w *a2aWork) update(status a2aStatus) {
	if w.status = status; w.stopped() {
		return
	}
	if message := status.Message.prose(); message != "" && message != w.reported {
		w.reported = message
		w.progress(agentapi.Progress{Message: message})
	}
}

// add takes an artifact, or more of one. Parts are copied, so that what is counted is all that is kept.
func (w *a2aWork) add(given a2aArtifact, extend bool) {
	const overhead = 16
	artifact := w.byID[given.ID]
	if artifact == nil || given.ID == "" && !extend {
		if artifact = (&a2aArtifact{}); w.byID == nil {
			w.byID = map[string]*a2aArtifact{}
		}
		w.artifacts, w.byID[given.ID] = append(w.artifacts, artifact), artifact
		w.size += int64(overhead + len(given.ID))
	}
	if w.size -= artifact.size; !extend {
		*artifact = a2aArtifact{}
	}
	for _, part := range given.Parts {
		artifact.size += int64(
			overhead + len(
				part.Text,
			) + len(
				part.Data,
			) + len(
				part.Raw,
			) + len(
				part.URL,
			) + len(
				part.Filename,
			) + len(
				part.MediaType,
			),
		)
		artifact.Parts = appendPart(artifact.Parts, part)
	}
	w.size += artifact.size
}

// continues reports whether p is the next chunk of the text before, and not another file.
func (p a2aPart) continues(before a2aPart) bool {
	return p.isText() && before.isText() &&
		cmp.Or(
			p.Filename,
			before.Filename,
		) == before.Filename && cmp.Or(p.MediaType, before.MediaType) == before.MediaType
}

// appendPart joins a chunk to the text before it, since agents stream one text as many parts.
func appendPart(parts []a2aPart, part a2aPart) []a2aPart {
	if last := len(parts) - 1; last >= 0 && part.continues(parts[last]) {
		parts[last].Text = append(parts[last].Text[:len(parts[last].Text)-1], part.Text[1:]...)
		return parts
	}
	part.Text, part.Data, part.Raw = bytes.Clone(part.Text), bytes.Clone(part.Data), bytes.Clone(part.Raw)
	return append(parts, part)
}

// answer maps a task that has stopped.
func (w *a2aWork) answer(output *scope.Schema) *agentapi.Answer {
	said := cmp.Or(w.status.Message.prose(), "it gave no reason")
	switch w.status.State {
	case a2aCompleted:
		return w.result(output)
	case a2aRejected:
		answer := backend.Failed(protocol.CodeAgentError, "the A2A agent rejected the task: %s", said)
		answer.Status = protocol.StatusRejected
		return answer
	case a2aCanceled:
		return backend.Failed(protocol.CodeCancelled, "the A2A agent cancelled the task: %s", said)
	case a2aInputRequired:
		return backend.Failed("INPUT_REQUIRED", "the A2A agent needs more than the context that it was given: %s", said)
	case a2aAuthRequired:
		return backend.Failed("AUTH_REQUIRED", "the A2A agent needs credentials that it was not given: %s", said)
	}
	return backend.Failed(protocol.CodeAgentError, "the A2A agent failed: %s", said)
}

// result is a lone data part, or a lone text, or else the list of parts.
func (w *a2aWork) result(output *scope.Schema) *agentapi.Answer {
	var parts []a2aPart
	for _, artifact := range w.artifacts {
		parts = append(parts, artifact.Parts...)
	}
	if len(parts) == 0 {
		for _, part := range w.status.Message.Parts {
			parts = appendPart(parts, part)
		}
	}
	switch {
	case len(parts) == 0:
		return backend.Failed(
			protocol.CodeResultInvalid,
			"the A2A agent completed the task with no data: neither an artifact nor its last message has a part",
		)
	case len(parts) == 1 && parts[0].Data != nil:
		return &agentapi.Answer{Data: parts[0].Data}
	case len(parts) == 1 && parts[0].isText():
		return &agentapi.Answer{Data: backend.TextData(parts[0].Text, output)}
	}
	return &agentapi.Answer{Data: protocol.Marshal(parts)}
}
