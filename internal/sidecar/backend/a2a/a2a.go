// Package a2a sends each task to an A2A agent (run.a2a).
package a2a

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
)

// A task that is not streamed is asked after at pauses that grow from firstPoll to lastPoll.
const firstPoll, lastPoll = 2 * time.Millisecond, time.Second

// a2aBackend is run.a2a. It speaks A2A 1.0 itself, because the SDK's client decodes every number as a float64.
type a2aBackend struct {
	run       manifest.Run
	output    *scope.Schema
	opts      backend.Options
	transport *http.Transport

	mu sync.Mutex
	// agent is what the card said when it was last read, or nil.
	agent *a2aAgent
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) backend.Backend {
	run, output := capability.Run, capability.OutputSchema()
	return &a2aBackend{run: run, output: output, opts: opts, transport: httpx.NewTransport(opts.TLS, backend.IdleTime)}
}

func (b *a2aBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	task, progress := attempt.Task, attempt.Progress
	agent, err := b.discover(ctx)
	if err != nil {
		return backend.Settle(nil, backend.NotBegun(err))
	}
	request, err := agent.request(task)
	if err != nil {
		return backend.Settle(nil, err)
	}
	if ctx.Err() != nil {
		return nil, &backend.NotStarted{Cause: ctx.Err()}
	}
	work := &a2aWork{limit: b.opts.MaxAnswer, progress: progress, named: make(chan struct{})}
	err = agent.see(ctx, request, task.Traceparent, work)
	if work.id != "" && !work.terminal() {
		telling, stop := context.WithTimeout(context.WithoutCancel(ctx), backend.CancelTime)
		defer stop()
		if err := agent.cancel(telling, work.id); err != nil {
			b.opts.Log.Warn().
				Str("delegation_id", string(task.DelegationID)).
				Msg("the A2A agent did not confirm a cancel, and may still be at work")
		}
	}
	if err != nil {
		b.forget(agent)
		return backend.Settle(nil, err)
	}
	return work.answer(b.output), nil
}

// see sends the message, once, and follows the work until it stops.
func (a *a2aAgent) see(ctx context.Context, request []byte, traceparent string, work *a2aWork) error {
	// Only a task whose id is known can be cancelled, so the call outlives ctx until the agent has named it.
	sending, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-work.named:
		case <-sending.Done():
		case <-time.After(backend.CancelTime):
		}
		hangUp()
	})()
	err := a.send(sending, request, traceparent, work)
	if _, isVerdict := errors.AsType[backend.Verdict](err); isVerdict || work.stopped() {
		return err
	}
	if work.id == "" {
		return errors.Join(errors.New("the A2A agent did not name a task"), err)
	}
	// Reading is safe to repeat, so a broken stream or a restart of the agent loses nothing.
	for pause := firstPoll; async.Sleep(ctx, pause); pause = min(pause*3/2, lastPoll) {
		task, err := a.get(ctx, work.id, len(request))
		if err == nil {
			err = work.apply(&a2aEvent{Task: task})
		}
		if errors.Is(err, errTaskLost) {
			return errTaskLost
		}
		if _, isVerdict := errors.AsType[backend.Verdict](err); isVerdict || work.stopped() {
			return err
		}
	}
	return ctx.Err()
}

func (b *a2aBackend) Close() { b.transport.CloseIdleConnections() }
