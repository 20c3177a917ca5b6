package meshtest

import (
	"context"
	"io"
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Agent makes an agent of a function. A nil answer is a 202. The context ends when the sidecar aborts the call.
func Agent(work func(context.Context, *agentapi.Task) *agentapi.Answer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var task agentapi.Task
		if body, err := io.ReadAll(r.Body); err != nil || protocol.Unmarshal(body, &task) != nil {
			w.WriteHeader(http.StatusBadRequest)
		} else if answer := work(r.Context(), &task); answer == nil {
			w.WriteHeader(http.StatusAccepted)
		} else {
			httpx.Reply(http.StatusOK, answer).Send(w)
		}
	})
}

// Echo answers with the task's whole context as its data, and 7 tokens.
func Echo(_ context.Context, task *agentapi.Task) *agentapi.Answer {
	return &agentapi.Answer{Data: task.Context, Tokens: &protocol.Tokens{Input: 3, Output: 4, Total: 7}}
}
