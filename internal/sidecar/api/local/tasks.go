package local

import (
	"net/http"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/originator"
)

func (a *API) tasks(w http.ResponseWriter, r *http.Request, _ originator.Caller) error {
	filter, refusal := listQuery(r, "sender")
	if refusal != nil {
		return refusal
	}
	page, err := a.Delegate.List(r.Context(), filter)
	return reply(w, page, err)
}

func (a *API) task(w http.ResponseWriter, _ *http.Request, caller originator.Caller) error {
	return reply(w, delegate.Summary(caller.Task), nil)
}

func (a *API) progress(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	return a.Bodies.Use(w, r, func(body []byte) error {
		var progress agentapi.Progress
		if len(body) > 0 {
			if err := protocol.Unmarshal(body, &progress); err != nil {
				return err
			}
		}
		return reply(w, struct{}{}, a.Delegate.Progress(r.Context(), caller.Task, progress))
	})
}

// result leaves the task open after a body that cannot be read, so that the agent can post a better one.
func (a *API) result(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	err := a.Bodies.Use(w, r, func(body []byte) error {
		var answer agentapi.Answer
		if err := protocol.Unmarshal(body, &answer); err != nil {
			return err
		}
		receipt, err := a.Delegate.Result(r.Context(), caller.Task, &answer)
		return reply(w, receipt, err)
	})
	if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeLimitExceeded {
		// The originator learns why at once, and not by a timeout.
		if _, err := a.Delegate.Result(r.Context(), caller.Task, backend.TooLarge(a.MaxBody)); err != nil {
			return err
		}
	}
	return err
}
