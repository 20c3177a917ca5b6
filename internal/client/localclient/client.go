// Package localclient is the Go client of a sidecar's local API. It uses only HTTP, like any other agent.
package localclient

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Client calls a local listener with one token, the app's or a task's. It returns a refusal as a *protocol.Error.
type Client struct {
	URL, Token string
	Transport  http.RoundTripper
}

// UnreachableError means that a call got no answer, so it may or may not have taken effect.
type UnreachableError struct {
	URL string
	Err error
}

func (e *UnreachableError) Error() string { return fmt.Sprintf("cannot reach %s: %s", e.URL, e.Err) }

func (e *UnreachableError) Unwrap() error { return e.Err }

// ForTask returns the client for an agent that works on a task. Its delegations become children of that task.
func ForTask(task *agentapi.Task, transport http.RoundTripper) *Client {
	return &Client{URL: task.Sidecar.URL, Token: task.Sidecar.Token, Transport: transport}
}

// Options are the optional parts of a call to Delegate. Without Wait, it returns once the delegation is stored.
type Options struct {
	Wait           time.Duration
	IdempotencyKey string
	Traceparent    string
	// Lenient asks the sidecar to correct a language model's mistakes in the context.
	Lenient bool
}

// Delegate makes a delegation.
func (c *Client) Delegate(ctx context.Context, request *agentapi.Request, opts Options) (*agentapi.Delegation, error) {
	header := http.Header{}
	if opts.IdempotencyKey != "" {
		header.Set("Idempotency-Key", opts.IdempotencyKey)
	}
	if opts.Traceparent != "" {
		header.Set("Traceparent", opts.Traceparent)
	}
	if opts.Lenient {
		header.Set("Prefer", "handling=lenient")
	}
	return call[agentapi.Delegation](ctx, c, http.MethodPost, "/v1/delegations"+waitQuery(opts.Wait), header, request)
}

// DryRun asks whether a delegation would be allowed.
func (c *Client) DryRun(ctx context.Context, request *agentapi.Request) (*agentapi.DryRun, error) {
	return call[agentapi.DryRun](ctx, c, http.MethodPost, "/v1/delegations?dry_run=true", nil, request)
}

// Get returns a delegation once it has ended, or after wait.
func (c *Client) Get(ctx context.Context, id protocol.ID, wait time.Duration) (*agentapi.Delegation, error) {
	return Get[agentapi.Delegation](ctx, c, delegationPath(id)+waitQuery(wait))
}

// Cancel cancels a delegation.
func (c *Client) Cancel(ctx context.Context, id protocol.ID) (*agentapi.Delegation, error) {
	return call[agentapi.Delegation](ctx, c, http.MethodPost, delegationPath(id)+"/cancel", nil, nil)
}

// Progress reports the progress of the client's task.
func (c *Client) Progress(ctx context.Context, progress agentapi.Progress) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/task/progress", nil, progress)
	return err
}

// Result ends the client's task with an answer.
func (c *Client) Result(ctx context.Context, answer *agentapi.Answer) (*agentapi.ResultReceipt, error) {
	return call[agentapi.ResultReceipt](ctx, c, http.MethodPost, "/v1/task/result", nil, answer)
}

// Get reads any JSON route of a local listener, such as "/v1/peers".
func Get[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return call[T](ctx, c, http.MethodGet, path, nil, nil)
}

// Post sends body to any JSON route of a local listener.
func Post[T any](ctx context.Context, c *Client, path string, body any) (*T, error) {
	return call[T](ctx, c, http.MethodPost, path, nil, body)
}

// Delete calls any JSON route of a local listener with DELETE.
func Delete[T any](ctx context.Context, c *Client, path string) (*T, error) {
	return call[T](ctx, c, http.MethodDelete, path, nil, nil)
}

func delegationPath(id protocol.ID) string { return "/v1/delegations/" + url.PathEscape(string(id)) }

func waitQuery(wait time.Duration) string {
	if wait <= 0 {
		return ""
	}
	return "?wait=" + strconv.FormatFloat(wait.Seconds(), 'f', -1, 64)
}

func call[T any](ctx context.Context, c *Client, method, path string, header http.Header, body any) (*T, error) {
	response, err := c.Do(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	data, err := httpx.ReadAnswer(response, maxAnswer)
	if err != nil {
		return nil, &UnreachableError{URL: c.URL, Err: err}
	}
	var answer T
	if err := protocol.Unmarshal(data, &answer); err != nil {
		return nil, fmt.Errorf("%s does not answer like imdp: %s", c.URL, err.Message)
	}
	return &answer, nil
}

// maxAnswer is more than a sidecar can be configured to send.
const maxAnswer = 4 << 30

// Do sends one request, with body as JSON unless it is nil, and returns a 2xx answer unread.
func (c *Client) Do(ctx context.Context, method, path string, header http.Header, body any) (*http.Response, error) {
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(protocol.Marshal(body))
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, content)
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	if body != nil {
		request.Header.Set("Content-Type", httpx.JSON)
	}
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, &UnreachableError{URL: c.URL, Err: err}
	}
	status := response.StatusCode
	if status/100 == 2 {
		return response, nil
	}
	problem, _ := httpx.ReadAnswer(response, 1<<20)
	// A sidecar's own 503 is a problem document. Any other comes from a proxy that cannot reach the sidecar.
	if status >= http.StatusBadGateway && response.Header.Get("Content-Type") != httpx.ProblemJSON {
		return nil, &UnreachableError{
			URL: c.URL,
			Err: fmt.Errorf("the answer was %d %s", status, http.StatusText(status)),
		}
	}
	return nil, httpx.ReadProblem(status, problem)
}
