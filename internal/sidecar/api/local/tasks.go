package local

import (
	"context"
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/originator"
)

func (a *API) tasks(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	filter, refusal := listQuery(r, "sender")
	if refusal != nil {
		return refusal
	}
	return replyLarge(w, r, caller.Hold, pageRoom, func() (any, error) { return a.Delegate.List(r.Context(), filter) })
}

// oneTask serves an operator's action on the task that the path and ?sender= identify.
func oneTask(action func(ctx context.Context, id protocol.ID, sender string) (*agentapi.TaskDetail, error)) handler {
	return func(w http.ResponseWriter, r *http.Request, _ originator.Caller) error {
		query, refusal := httpx.Query(r, "sender")
		if refusal != nil {
			return refusal
		}
		detail, err := action(r.Context(), pathID(r), query.Get("sender"))
		return httpx.SendOK(w, detail, err)
	}
}

func (a *API) task(w http.ResponseWriter, _ *http.Request, caller originator.Caller) error {
	return httpx.SendOK(w, delegate.Summary(caller.Task), nil)
}

func (a *API) progress(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	return a.Bodies.Use(w, r, func(body []byte) error {
		var progress agentapi.Progress
		if len(body) > 0 {
			if err := protocol.Unmarshal(body, &progress); err != nil {
				return err
			}
		}
		return httpx.SendOK(w, struct{}{}, a.Delegate.Progress(r.Context(), caller.Task, progress))
	})
}

// output checks the token itself, because that of a task which is already writing needs no read of the store.
func (a *API) output(w http.ResponseWriter, r *http.Request) error {
	task := a.Delegate.Writer(httpx.Bearer(r))
	if task == nil {
		caller, err := a.identify(r.Context(), httpx.Bearer(r), runningTaskOnly)
		if err != nil {
			return err
		}
		task = caller.Task
	}
	httpx.Authenticated(r.Context())
	return a.Bodies.Use(w, r, func(body []byte) error {
		var piece struct {
			Text *string `json:"text"`
		}
		if err := protocol.Unmarshal(body, &piece); err != nil {
			return err
		}
		if piece.Text == nil {
			return protocol.Invalid("/text", "is required")
		}
		return httpx.SendOK(w, struct{}{}, a.Delegate.Output(task, *piece.Text))
	})
}

func (a *API) result(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	err := a.Bodies.Use(w, r, func(body []byte) error {
		receipt, err := a.Delegate.Result(r.Context(), caller.Task, body)
		return httpx.SendOK(w, receipt, err)
	})
	if protocol.HasCode(err, protocol.CodeLimitExceeded) {
		if err := a.Delegate.ResultTooLarge(r.Context(), caller.Task); err != nil {
			return err
		}
	}
	return err
}
