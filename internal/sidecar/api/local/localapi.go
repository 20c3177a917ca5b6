// Package local is the HTTP API, under /v1, that a sidecar offers to its own agent and its operator. It checks
// tokens, decodes requests and encodes answers. The originator and delegate services do the work.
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
	// NotifyProblems describes the notifications that are overdue or were given up.
	NotifyProblems func() []string
	// IsAppToken reports whether a token is local.token.
	IsAppToken func(token string) bool
	// Refused is called for each request with a bad token.
	Refused func()
	Bodies  *httpx.Bodies
	Log     zerolog.Logger
}

type handler func(http.ResponseWriter, *http.Request, originator.Caller) error

// access returns an error if a caller may not use a route.
type access func(originator.Caller) error

// Mount adds the routes, each with the check of who may use it.
func (a *API) Mount(router chi.Router) {
	route := func(method, path string, may access, h handler) { router.Method(method, path, a.guard(may, h)) }

	route(http.MethodPost, "/v1/delegations", appOrRunningTask, a.create)
	route(http.MethodGet, "/v1/delegations", appOrRunningTask, a.list)
	route(http.MethodGet, "/v1/delegations/{id}", appOrRunningTask, a.get)
	route(http.MethodPost, "/v1/delegations/{id}/cancel", appOrRunningTask, a.cancel)
	route(http.MethodGet, "/v1/delegations/{id}/events", appOrRunningTask, a.events)
	route(http.MethodGet, "/v1/capabilities", appOrRunningTask, a.capabilities)
	route(http.MethodGet, "/v1/peers", appOnly, a.peers)
	route(http.MethodGet, "/v1/tasks", appOnly, a.tasks)
	route(http.MethodGet, "/v1/tasks/{id}", appOnly, oneTask(a.Delegate.Get))
	route(http.MethodPost, "/v1/tasks/{id}/cancel", appOnly, oneTask(a.Delegate.CancelByOperator))
	route(http.MethodGet, "/v1/task", runningTaskOnly, a.task)
	route(http.MethodPost, "/v1/task/progress", runningTaskOnly, a.progress)
	route(http.MethodPost, "/v1/task/result", taskOnly, a.result)
	router.Method(http.MethodPost, "/v1/task/output", httpx.Handle(&a.Log, a.output))
}

// guard checks the token, and gives the caller a hold for the memory of a large answer.
func (a *API) guard(may access, h handler) http.Handler {
	return httpx.Handle(&a.Log, func(w http.ResponseWriter, r *http.Request) error {
		caller, err := a.identify(r.Context(), httpx.Bearer(r), may)
		if err != nil {
			return err
		}
		caller.Hold = a.Originator.NewHold()
		defer caller.Hold.Release()
		return h(w, r, caller)
	})
}

// Caller identifies the holder of a token that may delegate: the app, or the agent of a running task.
// The other APIs of the sidecar use it too.
func (a *API) Caller(ctx context.Context, token string) (originator.Caller, error) {
	return a.identify(ctx, token, appOrRunningTask)
}

// RunningTask returns the task that a token belongs to. It refuses the app's token, and an ended attempt's.
func (a *API) RunningTask(ctx context.Context, token string) (*store.Task, error) {
	caller, err := a.identify(ctx, token, runningTaskOnly)
	return caller.Task, err
}

func (a *API) identify(ctx context.Context, token string, may access) (caller originator.Caller, err error) {
	if !a.IsAppToken(token) {
		caller.Task, err = a.Delegate.Authenticate(ctx, token)
	}
	if protocol.HasCode(err, protocol.CodeAuthenticationFailed) {
		a.Refused()
	}
	if err != nil {
		return caller, err
	}
	httpx.Authenticated(ctx)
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
	return protocol.Errorf(protocol.CodeForbidden,
		"a task's token reaches only that task, its children and /v1/capabilities")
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
