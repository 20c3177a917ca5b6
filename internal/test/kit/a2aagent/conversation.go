package a2aagent

import (
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

// Question is what the agent asks when it gets the order "ask". It then completes the task with the parts of the
// answer, unless the answer is the text "again", which makes it ask once more.
const Question = "Which account?"

// takeAnswer returns the events that follow a message to a task that has asked.
func takeAnswer(call *a2asrv.ExecutorContext) []a2a.Event {
	working := a2a.NewStatusUpdateEvent(call, a2a.TaskStateWorking, nil)
	if call.Message.Parts[0].Text() == "again" {
		return []a2a.Event{working, statusUpdate(call, a2a.TaskStateInputRequired, "Which one, again?")}
	}
	return []a2a.Event{
		working,
		a2a.NewArtifactEvent(call, call.Message.Parts...),
		a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil),
	}
}

// countTasks serves the order "count". It returns how many tasks with that order the call's context has had.
func (e *Executor) countTasks(call *a2asrv.ExecutorContext) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.contexts = append(e.contexts, call.ContextID)
	return len(slices.DeleteFunc(slices.Clone(e.contexts), func(id string) bool { return id != call.ContextID }))
}
