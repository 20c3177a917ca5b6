// Package http posts each task to an agent's HTTP endpoint (run.http).
package http

import (
	"context"
	"errors"
	"net/http"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
)

// Backend runs the tasks of one capability.
type Backend struct {
	run       manifest.Run
	schema    *scope.Schema
	maxAnswer int64
	transport *httpx.Outbound
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) *Backend {
	return &Backend{
		run:       capability.Run,
		schema:    capability.OutputSchema(),
		maxAnswer: opts.MaxAnswer,
		transport: httpx.NewOutbound(opts.TLS, backend.IdleTime, opts.Version),
	}
}

// Run implements backend.Backend.
func (b *Backend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	answer, err := b.post(ctx, attempt)
	return backend.Conclude(b.run, answer, err)
}

// Close implements backend.Backend.
func (b *Backend) Close() { b.transport.CloseIdleConnections() }

func (b *Backend) post(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	request, err := backend.NewRequest(ctx, b.run, b.run.HTTP, attempt.Task.Encode(), attempt.Task.Traceparent)
	if err != nil {
		return nil, err
	}
	response, err := backend.Send(b.transport, request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		// The body of a 202 is read too, so that the connection can be used again.
		body := backend.ErrorBody(response)
		if response.StatusCode == http.StatusAccepted {
			return nil, backend.ErrDetached
		}
		answer := backend.BadStatus("the agent", "run.http", response.StatusCode).Answer
		answer.Error.Message += "; it must answer 200 with the result, or 202"
		answer.Cause = body
		return answer, nil
	}
	body, err := attempt.Memory.ReadAnswer(ctx, response, b.maxAnswer)
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return backend.TooLarge(b.maxAnswer), nil
	}
	if err != nil {
		return nil, err
	}
	return backend.ReadEnvelope(body, b.schema), nil
}
