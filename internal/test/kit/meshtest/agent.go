package meshtest

import (
	"context"
	"io"
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Agent turns a function into an HTTP agent. If the function returns nil, the agent answers 202.
// The function's context ends when the sidecar aborts the call.
func Agent(work func(context.Context, *agentapi.Task) *agentapi.Answer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		task, _ := readTask(w, r)
		if task == nil {
			return
		}
		answer := work(r.Context(), task)
		if answer == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		httpx.Reply(http.StatusOK, answer).Send(w)
	})
}

// readTask reads a sidecar's call. If the body is not a task, it answers 400 and returns nil.
func readTask(w http.ResponseWriter, r *http.Request) (*agentapi.Task, []byte) {
	var task agentapi.Task
	body, err := io.ReadAll(r.Body)
	if err != nil || protocol.Unmarshal(body, &task) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return nil, nil
	}
	return &task, body
}

// Echo answers with the task's whole context as its data, and reports 7 tokens.
func Echo(_ context.Context, task *agentapi.Task) *agentapi.Answer {
	return &agentapi.Answer{Data: task.Context, Tokens: &protocol.Tokens{Input: 3, Output: 4, Total: 7}}
}
