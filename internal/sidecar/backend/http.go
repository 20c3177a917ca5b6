package backend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// agentIdle is shorter than common servers keep an idle connection (gunicorn 2 s, uvicorn and Node 5 s).
// A task written to a connection that the agent is closing would have to count as interrupted.
const agentIdle = time.Second

// httpBackend is run.http.
type httpBackend struct {
	run       manifest.Run
	transport *http.Transport
	maxAnswer int64
}

func newHTTP(run manifest.Run, opts Options) *httpBackend {
	return &httpBackend{run, httpx.NewTransport(opts.TLS, agentIdle), opts.MaxAnswer}
}

func (b *httpBackend) Run(ctx context.Context, task *agentapi.Task, _ func(agentapi.Progress)) (*agentapi.Answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, b.run.HTTP, bytes.NewReader(task.Encode()))
	if err != nil {
		return nil, &NotStarted{Cause: err}
	}
	request.Header.Set("Content-Type", httpx.JSON)
	if b.run.Token != "" {
		request.Header.Set("Authorization", "Bearer "+string(b.run.Token))
	}
	if task.Traceparent != "" {
		request.Header.Set("Traceparent", task.Traceparent)
	}
	response, err := start(b.transport, request)
	if err != nil {
		return nil, err
	}
	body, err := httpx.ReadAnswer(response, b.maxAnswer)
	switch {
	case response.StatusCode == http.StatusAccepted:
		return nil, ErrDetached
	case response.StatusCode != http.StatusOK:
		// The body is left out: frameworks echo the request, or a stack trace, in it.
		return failed(protocol.CodeAgentError, "the agent answered %d %s; it must answer 200 with the result, or 202%s",
			response.StatusCode, http.StatusText(response.StatusCode), statusHint(response.StatusCode)), nil
	case errors.Is(err, httpx.ErrAnswerTooLarge):
		return TooLarge(b.maxAnswer), nil
	case err != nil:
		return nil, err
	}
	return ParseAnswer(body), nil
}

// start sends a request that sets work going. Its error is a *NotStarted if no connection was made, or the answer is 429 or 503.
func start(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		// The transport asks for a second connection only if nothing was written to the first.
		GetConn: func(string) { connected.Store(false) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})))
	switch {
	case err != nil && !connected.Load():
		return nil, &NotStarted{Cause: err}
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusServiceUnavailable:
		response.Body.Close()
		return nil, &NotStarted{RetryAfter: httpx.RetryAfter(response.Header), Cause: fmt.Errorf("the agent answered %d", response.StatusCode)}
	}
	return response, nil
}

func statusHint(status int) string {
	switch {
	case status/100 == 3:
		return " (redirects are not followed: check run.http, and its trailing slash)"
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return " (check run.token)"
	}
	return ""
}

func (b *httpBackend) Close() { b.transport.CloseIdleConnections() }
