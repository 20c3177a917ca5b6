// Package http posts each task to an agent's HTTP endpoint (run.http).
package http

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// httpBackend is run.http.
type httpBackend struct {
	run       manifest.Run
	transport *http.Transport
	maxAnswer int64
}

// New makes the back end. It connects to nothing yet.
func New(capability *manifest.Capability, opts backend.Options) backend.Backend {
	run := capability.Run
	return &httpBackend{run, httpx.NewTransport(opts.TLS, backend.IdleTime), opts.MaxAnswer}
}

func (b *httpBackend) Run(ctx context.Context, attempt *backend.Attempt) (*agentapi.Answer, error) {
	task := attempt.Task
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, b.run.HTTP, bytes.NewReader(task.Encode()))
	if err != nil {
		return nil, &backend.NotStarted{Cause: err}
	}
	request.Header.Set("Content-Type", httpx.JSON)
	if b.run.Token != "" {
		request.Header.Set("Authorization", "Bearer "+string(b.run.Token))
	}
	if task.Traceparent != "" {
		request.Header.Set("Traceparent", task.Traceparent)
	}
	response, err := backend.StartWork(b.transport, request)
	if err != nil {
		return nil, err
	}
	body, err := httpx.ReadAnswer(response, b.maxAnswer)
	switch {
	case response.StatusCode == http.StatusAccepted:
		return nil, backend.ErrDetached
	case response.StatusCode != http.StatusOK:
		// The body is left out: frameworks echo the request, or a stack trace, in it.
		return backend.Failed(
			protocol.CodeAgentError,
			"the agent answered %d %s; it must answer 200 with the result, or 202%s",
			response.StatusCode,
			http.StatusText(response.StatusCode),
			"",
		), nil
	case errors.Is(err, httpx.ErrAnswerTooLarge):
		return backend.TooLarge(b.maxAnswer), nil
	case err != nil:
		return nil, err
	}
	return backend.ReadEnvelope(body, nil), nil
}

func (b *httpBackend) Close() { b.transport.CloseIdleConnections() }
