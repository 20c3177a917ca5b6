// Package a2a sends each task to an A2A agent (run.a2a). It speaks versions 0.3 and 1.0, over JSON-RPC and HTTP+JSON.
// It connects only to the host that the manifest names, whatever the agent's card says.
//
// The SDK provides the protocol's names and states. Its client and message types are not used, because they decode
// every number as a float64, which changes large ids, and because they read answers outside any memory budget.
package a2a

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
)

// reconnectPause is the wait between two tries to reach an agent that has a task of ours.
const reconnectPause = 250 * time.Millisecond

// Backend runs the tasks of one capability. It is also a backend.Resumer, Waiter and Describer.
type Backend struct {
	run       manifest.Run
	schema    *scope.Schema
	opts      backend.Options
	transport *httpx.Outbound
	// cached is the client made from the card when it was last read, or nil.
	cached atomic.Pointer[client]
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) *Backend {
	return &Backend{
		run:       capability.Run,
		schema:    capability.OutputSchema(),
		opts:      opts,
		transport: httpx.NewOutbound(opts.TLS, backend.IdleTime, opts.Version),
	}
}

// Run implements backend.Backend.
func (b *Backend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	answer, err := b.start(ctx, attempt)
	return backend.Conclude(b.run, answer, err)
}

func (b *Backend) start(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	earlier, err := b.earlierTurnOf(attempt.Task)
	if err != nil {
		return nil, err
	}
	client, err := b.connect(ctx, attempt.Memory)
	if err != nil {
		return nil, err
	}
	request, err := client.newMessage(attempt.Task, earlier)
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, &backend.NotStarted{Cause: ctx.Err()}
	}
	call := newCall(client, attempt)
	call.task.continueFrom(earlier)
	// A task may come back with the request in its history.
	call.maxReply += int64(len(request))
	return call.finish(ctx, call.start(ctx, request))
}

// Resume implements backend.Resumer.
func (b *Backend) Resume(ctx context.Context, attempt *backend.Attempt, handle string) (*agentapi.Answer, error) {
	call, err := b.reconnect(ctx, attempt, handle)
	if err != nil {
		if ctx.Err() != nil && !errors.Is(context.Cause(ctx), backend.ErrHandOver) {
			// The task ended before the agent was reached, and the agent is still working on it.
			b.abandon(ctx, attempt, func(ctx context.Context) error { return b.Cancel(ctx, handle) })
		}
		return nil, backend.RedactError(b.run, err)
	}
	// The handle has shown that the agent is the same. A resumed task has no context that would tell whether it is an
	// answer, but only an answer has the same A2A task as the turn before it.
	earlier, _ := b.earlierTurnOf(attempt.Task)
	earlier.isAnswer = earlier.Handle == handle
	call.task.continueFrom(earlier)
	answer, err := call.finish(ctx, nil)
	return backend.Conclude(b.run, answer, err)
}

// Cancel implements backend.Resumer.
func (b *Backend) Cancel(ctx context.Context, handle string) error {
	ctx, stop := context.WithTimeout(ctx, backend.CancelTime)
	defer stop()
	call, err := b.reconnect(ctx, &backend.Attempt{}, handle)
	if err == nil {
		err = call.cancel(ctx)
	}
	return backend.RedactError(b.run, err)
}

// abandon calls cancel for a task that nobody is going to follow, even though ctx may have ended.
func (b *Backend) abandon(ctx context.Context, attempt *backend.Attempt, cancel func(context.Context) error) {
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), backend.CancelTime)
	defer stop()
	err := cancel(ctx)
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case err == nil, errors.Is(err, errTaskLost):
	case (!isRefusal || refused.mayPass) && attempt.CancelLater != nil:
		attempt.CancelLater()
	default:
		// The error may quote the agent, so it is not logged.
		b.opts.Log.Warn().
			Str("delegation_id", string(attempt.Task.DelegationID)).
			Msg("the A2A agent did not confirm a cancel, and may still be at work")
	}
}

// Close implements backend.Backend.
func (b *Backend) Close() { b.transport.CloseIdleConnections() }

// handle names a task at this agent. Path is that of the endpoint that took the task.
func (b *Backend) handle(path, taskID string) string {
	return url.Values{"agent": {b.identity()}, "path": {path}, "task": {taskID}}.Encode()
}

// identity tells this agent from another one that the manifest may name later, where the same id could be someone
// else's task. It leaves out the URL's query, since a key in it may be replaced.
func (b *Backend) identity() string {
	address, _, _ := strings.Cut(b.run.A2A.URL, "?")
	digest := sha256.Sum256([]byte(address))
	return fmt.Sprintf("%x", digest[:8])
}

// reconnect makes a call for the task that the handle names. It waits for an agent that is down. The work has begun,
// so its error is never a *backend.NotStarted, nor a backend.Failure that costs no tokens.
func (b *Backend) reconnect(ctx context.Context, attempt *backend.Attempt, handle string) (*call, error) {
	saved, _ := url.ParseQuery(handle)
	if saved.Get("agent") != b.identity() {
		return nil, errors.New("run.a2a has changed since the task was sent, so the task cannot be found")
	}
	client, err := b.connect(ctx, attempt.Memory)
	for backend.IsNotStarted(err) && async.Sleep(ctx, reconnectPause) {
		client, err = b.connect(ctx, attempt.Memory)
	}
	if err != nil {
		return nil, errors.New("the A2A agent cannot be asked about the task: " + err.Error())
	}
	call := newCall(client, attempt)
	call.task.id = saved.Get("task")
	// The size of the request is not known here, but it was within the same limit.
	call.maxReply *= 2
	for _, endpoint := range client.endpoints {
		if endpoint.Path == saved.Get("path") {
			call.endpoint = endpoint
		}
	}
	return call, nil
}
