// Package local is the API that a sidecar gives its own agent and its operator, under /v1.
package local

import (
	"context"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/delegate"
	"imdp/internal/sidecar/originator"
	"imdp/internal/sidecar/store"
)

// API is the local API of one sidecar.
type API struct {
	Originator *originator.Service
	Delegate   *delegate.Service
	// IsAppToken reports whether a token is local.token.
	IsAppToken func(token string) bool
	// Refused is told of each call with a bad token.
	Refused func()
	Bodies  *httpx.Bodies
	MaxBody int64
	Log     zerolog.Logger
}

type handler func(http.ResponseWriter, *http.Request, originator.Caller) error

// access says why a caller may not use a route, or nil if it may.
type access func(originator.Caller) error

// Mount adds the routes, each behind the check of who may use it.
func (a *API) Mount(router chi.Router) {
	group := func(may access) func(method, path string, h handler) {
		return func(method, path string, h handler) { router.Method(method, path, a.guard(may, h)) }
	}
	anyone, app, task, answerer := group(appOrRunningTask), group(appOnly), group(runningTaskOnly), group(taskOnly)

	anyone(http.MethodPost, "/v1/delegations", a.create)
	anyone(http.MethodGet, "/v1/delegations", a.list)
	anyone(http.MethodGet, "/v1/delegations/{id}", a.get)
	anyone(http.MethodPost, "/v1/delegations/{id}/cancel", a.cancel)
	anyone(http.MethodGet, "/v1/delegations/{id}/events", a.events)
	anyone(http.MethodGet, "/v1/capabilities", a.capabilities)
	app(http.MethodGet, "/v1/peers", a.peers)
	app(http.MethodGet, "/v1/tasks", a.tasks)
	task(http.MethodGet, "/v1/task", a.task)
	task(http.MethodPost, "/v1/task/progress", a.progress)
	answerer(http.MethodPost, "/v1/task/result", a.result)
}

func (a *API) guard(may access, h handler) http.Handler {
	return httpx.Handle(&a.Log, func(w http.ResponseWriter, r *http.Request) error {
		caller, err := a.identify(r.Context(), httpx.Bearer(r), may)
		if err != nil {
			return err
		}
		return h(w, r, caller)
	})
}

// Caller says who holds a token that may delegate: the app, or the agent of a running task. Other faces of the sidecar use it too.
func (a *API) Caller(ctx context.Context, token string) (originator.Caller, error) {
	return a.identify(ctx, token, appOrRunningTask)
}

func (a *API) identify(ctx context.Context, token string, may access) (caller originator.Caller, err error) {
	if !a.IsAppToken(token) {
		if caller.Task, err = a.Delegate.Authenticate(ctx, token); err != nil {
			if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeAuthenticationFailed {
				a.Refused()
			}
			return caller, err
		}
	}
	return caller, may(caller)
}

func appOrRunningTask(c originator.Caller) error {
	if c.Task != nil && !c.Task.WithAgent() {
		return store.ErrAttemptOver()
	}
	return nil
}

func appOnly(c originator.Caller) error {
	if err := appOrRunningTask(c); err != nil || c.Task == nil {
		return err
	}
	return protocol.Errorf(
		protocol.CodeForbidden,
		"a task's token reaches only that task, its children and /v1/capabilities",
	)
}

func taskOnly(c originator.Caller) error {
	if c.Task == nil {
		return protocol.Errorf(protocol.CodeForbidden, "this route takes the sidecar.token of a task, not local.token")
	}
	return nil
}

func runningTaskOnly(c originator.Caller) error {
	if err := taskOnly(c); err != nil {
		return err
	}
	return appOrRunningTask(c)
}

// reply sends v with 200, unless there is an error.
func reply(w http.ResponseWriter, v any, err error) error {
	if err == nil {
		httpx.Reply(http.StatusOK, v).Send(w)
	}
	return err
}
