package a2a

import (
	"cmp"
	"fmt"
	"slices"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// task is an A2A task, as far as the agent has told us about it.
type task struct {
	// maxSize bounds the memory of the artifacts, and that of a message.
	maxSize    int64
	legacyREST bool
	// replySize is the size of the reply that is being taken in.
	replySize int

	earlier earlierTurn
	// answered is the fingerprint of the question that this turn answers, until the agent has moved on from it.
	answered string

	id        string
	contextID string
	state     sdk.TaskState
	// asked is the fingerprint of the status, if that is a question.
	asked string
	// said is the message of the newest status. lastWords is the newest earlier message that could be an answer.
	said      partList
	lastWords partList

	artifacts    []*partList
	artifactByID map[string]*partList
	artifactSize int64
	streamed     output
}

func (t *task) continueFrom(earlier earlierTurn) {
	t.earlier = earlier
	if earlier.isAnswer {
		t.answered = earlier.Asked
	}
}

// stopped reports whether the task will not go on by itself.
func (t *task) stopped() bool {
	return t.state.Terminal() || t.state == sdk.TaskStateInputRequired || t.state == sdk.TaskStateAuthRequired
}

// size is about how much memory the task takes.
func (t *task) size() int64 { return t.artifactSize + t.said.size + t.lastWords.size }

// apply takes in what the agent has sent in a reply of the given size. Its error is or wraps a backend.Failure.
func (t *task) apply(o *object, replySize int) error {
	t.replySize = replySize
	t.contextID = cmp.Or(t.contextID, o.ContextID)
	switch {
	case o.Artifact != nil:
		t.id = cmp.Or(t.id, o.TaskID)
		err := t.addArtifact(o.Artifact, o.Append)
		if err == nil && !o.Append {
			t.streamed.replaced(o.Artifact.ID, t.artifactByID[o.Artifact.ID], o.LastChunk)
		}
		return err
	case o.Status != nil || o.Artifacts != nil || o.ID != "" && o.AsMessage.parts() == nil:
		t.id = cmp.Or(t.id, o.TaskID, o.ID)
		return t.applyStatus(o)
	case o.AsMessage.parts() == nil && o.AsMessage.Role == "":
		failure := unreadable("it is not a task, a message, a status update or an artifact update")
		return refusal{failure: failure, mayPass: true}
	case t.id == "":
		// An agent may answer with a message, and make no task.
		t.state = sdk.TaskStateCompleted
	}
	return t.takeMessage(o.AsMessage)
}

// applyStatus takes in a status update or a whole task.
func (t *task) applyStatus(o *object) error {
	status := cmp.Or(o.Status, &status{})
	t.setState(status, o.ID != "")
	// A task that lists no artifacts does not take back those that were streamed.
	replaced := false
	err := forEach("artifacts", o.Artifacts, func(artifact *wireArtifact) error {
		if !replaced {
			t.dropArtifacts()
			replaced = true
		}
		return t.addArtifact(artifact, false)
	})
	if err == nil && t.state == sdk.TaskStateCompleted && !t.hasArtifact() {
		err = forEach("history", o.History, func(m *message) error {
			if m.isFrom("user") && t.earlier.isAnswer {
				// What the agent said before the answer was its question.
				t.said = partList{}
				t.lastWords = partList{}
			}
			if !m.isFrom("agent") {
				return nil
			}
			return t.takeMessage(*m)
		})
	}
	if err != nil || t.answered != "" {
		return err
	}
	return t.takeMessage(status.Message)
}

// setState takes the state of a status. After an answer, an agent shows the whole task with its old question until it
// gives it another status. That is no new question.
func (t *task) setState(s *status, inWholeTask bool) {
	t.state = s.state()
	if t.state == sdk.TaskStateInputRequired {
		t.asked = s.fingerprint()
	}
	if t.state == sdk.TaskStateInputRequired && inWholeTask && t.answered != "" && t.asked == t.answered {
		t.state = sdk.TaskStateWorking
	} else {
		t.answered = ""
	}
}

// takeMessage makes a message the newest one. Some agents put the user's own message in a status, which is ignored.
func (t *task) takeMessage(m message) error {
	if t.said.hasAnswer() {
		t.lastWords = t.said
	}
	t.said = partList{}
	if m.isFrom("user") && !t.stopped() {
		return nil
	}
	return t.addParts(&t.said, m.parts(), t.maxSize, nil)
}

func (t *task) dropArtifacts() {
	t.artifacts = nil
	t.artifactByID = nil
	t.artifactSize = 0
}

func (t *task) hasArtifact() bool {
	return slices.ContainsFunc(t.artifacts, func(artifact *partList) bool { return len(artifact.parts) > 0 })
}

// addArtifact adds an artifact, replaces the one with its id, or appends to that one.
func (t *task) addArtifact(given *wireArtifact, appended bool) error {
	artifact := t.artifactByID[given.ID]
	if artifact == nil || given.ID == "" && !appended {
		artifact = &partList{}
		if t.artifactByID == nil {
			t.artifactByID = map[string]*partList{}
		}
		t.artifactByID[given.ID] = artifact
		t.artifacts = append(t.artifacts, artifact)
		t.artifactSize += int64(partOverhead + len(given.ID))
	}
	others := t.artifactSize - artifact.size
	var onAppend func(*part)
	if appended {
		t.streamed.beforeAppend(given.ID, artifact)
		onAppend = func(p *part) { t.streamed.appended(given.ID, p) }
	} else {
		*artifact = partList{}
	}
	err := t.addParts(artifact, given.Parts, t.maxSize-others, onAppend)
	t.artifactSize = others + artifact.size
	return err
}

// addParts adds the parts in a JSON array to a list, whose size must stay within room. OnAppend is nil
// unless the agent appends the parts, and is then called with each.
func (t *task) addParts(list *partList, parts protocol.Raw, room int64, onAppend func(*part)) error {
	checkSize := func() error {
		if list.size > room {
			return backend.Failure{Answer: backend.TooLarge(t.maxSize)}
		}
		return nil
	}
	err := forEach("parts", parts, func(given *wirePart) error {
		part, err := given.normalize(t.legacyREST)
		if part == nil {
			return err
		}
		if onAppend != nil {
			onAppend(part)
		}
		list.add(part, onAppend != nil, t.replySize)
		return checkSize()
	})
	if err != nil {
		return err
	}
	return checkSize()
}

// answer maps a task that has stopped, other than with a question that can be answered.
func (t *task) answer(schema *scope.Schema) *agentapi.Answer {
	if t.state == sdk.TaskStateCompleted {
		return backend.Read(t.output(), schema)
	}
	said := cmp.Or(t.said.prose(), "it gave no reason")
	switch t.state {
	case sdk.TaskStateRejected:
		answer := backend.Failed(protocol.CodeAgentError, "the A2A agent rejected the task: %s", said)
		answer.Status = protocol.StatusRejected
		return answer
	case sdk.TaskStateCanceled:
		return backend.Failed(protocol.CodeCancelled, "the A2A agent cancelled the task: %s", said)
	case sdk.TaskStateInputRequired:
		return backend.Failed(protocol.CodeAgentError,
			"the A2A agent asked under ids that are too long to keep: %s", said)
	case sdk.TaskStateAuthRequired:
		return backend.Failed("AUTH_REQUIRED", "the A2A agent needs credentials that it was not given: %s", said)
	}
	return backend.Failed(protocol.CodeAgentError, "the A2A agent failed: %s", said)
}

// output is the artifacts or, if they have no parts, the agent's last message.
func (t *task) output() backend.Output {
	lists := []*partList{&t.lastWords}
	if t.hasArtifact() {
		lists = t.artifacts
	} else if len(t.said.parts) > 0 {
		lists = []*partList{&t.said}
	}
	hasAnswer := slices.ContainsFunc(lists, (*partList).hasAnswer)
	var output backend.Output
	var all []*part
	for i, list := range lists {
		all = append(all, list.parts...)
		for _, p := range list.parts {
			if p.isStep && hasAnswer {
				continue
			}
			output.Parts = append(output.Parts, backend.Part{
				Text:   p.Text,
				Breaks: p.breaks,
				Data:   p.Data,
				IsFile: p.Filename != "",
				Group:  fmt.Sprintf("%d %q %q %s", i, p.Filename, p.MediaType, p.Metadata),
			})
		}
	}
	if len(all) > 1 || len(all) == 1 && all[0].Text == nil && all[0].Data == nil {
		output.Whole = protocol.Marshal(all)
	}
	return output
}
