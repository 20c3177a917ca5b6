package a2a

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// a2aTaskNotFound is the JSON-RPC code of A2A's TaskNotFoundError.
const a2aTaskNotFound = -32001

var errTaskLost = errors.New("the A2A agent no longer knows the task")

// a2aReply is a reply in either binding. JSON-RPC has the value under `result`, and HTTP+JSON has it at the top.
type a2aReply[T any] struct {
	Result *T `json:"result"`
	Error  *struct {
		Code    int64  `json:"code"`
		Message string `json:"message"`
	} `json:"error"`
	Top T `json:",embed"`
}

// taskParams names a task to GetTask and CancelTask.
type taskParams struct {
	Tenant        string `json:"tenant,omitzero"`
	ID            string `json:"id"`
	HistoryLength *int   `json:"historyLength,omitzero"`
}

func (b *a2aBackend) do(
	ctx context.Context,
	method string,
	to *url.URL,
	body []byte,
	traceparent string,
) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, to.String(), bytes.NewReader(body))
	if err != nil {
		return nil, &backend.NotStarted{Cause: err}
	}
	request.Header.Set("A2A-Version", "1.0")
	request.Header.Set("Accept", "text/event-stream, application/a2a+json, application/json")
	if body != nil {
		request.Header.Set("Content-Type", httpx.JSON)
	}
	if traceparent != "" {
		request.Header.Set("Traceparent", traceparent)
	}
	backend.Authorize(request.Header, b.run.Token)
	return backend.StartWork(b.transport, request)
}

// encode is the body of a request in the agent's binding.
func (a *a2aAgent) encode(method string, params any) []byte {
	if a.rest {
		return protocol.Marshal(params)
	}
	return protocol.Marshal(struct {
		Version string `json:"jsonrpc"`
		ID      string `json:"id"`
		Method  string `json:"method"`
		Params  any    `json:"params"`
	}{"2.0", "1", method, params})
}

// at is where a request goes whose path in HTTP+JSON is the one given.
func (a *a2aAgent) at(path string) *url.URL {
	if a.rest {
		return a.endpoint.JoinPath(url.PathEscape(a.tenant), path)
	}
	return a.endpoint
}

// send starts the work, and applies what the agent says until the work stops or the agent stops saying.
func (a *a2aAgent) send(ctx context.Context, request []byte, traceparent string, work *a2aWork) error {
	path := "message:send"
	if a.streams {
		path = "message:stream"
	}
	response, err := a.do(ctx, http.MethodPost, a.at(path), request, traceparent)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// A task may come back with the request in its history.
	limit := a.opts.MaxAnswer + int64(len(request))
	if response.StatusCode != http.StatusOK || !backend.IsEventStream(response) {
		event, err := readReply[a2aEvent](a, response, limit)
		if err != nil {
			return err
		}
		return work.apply(event)
	}
	for data, err := range backend.Events(response.Body, limit) {
		event, err := parseReply[a2aEvent](a, data, err)
		if err == nil {
			err = work.apply(event)
		}
		if err != nil || work.stopped() {
			return err
		}
	}
	return nil
}

// get reads a task. Its error is a verdict only if asking again is no use.
func (a *a2aAgent) get(ctx context.Context, id string, requestSize int) (*a2aTask, error) {
	method, to, body := http.MethodPost, a.at(
		"tasks/"+url.PathEscape(id),
	), a.encode(
		"GetTask",
		taskParams{a.tenant, id, new(0)},
	)
	if a.rest {
		method, to.RawQuery, body = http.MethodGet, "historyLength=0", nil
	}
	response, err := a.do(ctx, method, to, body, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode >= 500:
		return nil, fmt.Errorf("the A2A agent answered %d", response.StatusCode)
	case response.StatusCode == http.StatusNotFound:
		return nil, errTaskLost
	}
	return readReply[a2aTask](a, response, a.opts.MaxAnswer+int64(requestSize))
}

func (a *a2aAgent) cancel(ctx context.Context, id string) error {
	response, err := a.do(
		ctx,
		http.MethodPost,
		a.at("tasks/"+url.PathEscape(id)+":cancel"),
		a.encode("CancelTask", taskParams{Tenant: a.tenant, ID: id}),
		"",
	)
	if err == nil {
		_, err = readReply[struct{}](a, response, 2*a.opts.MaxAnswer)
	}
	return err
}

func readReply[T any](a *a2aAgent, response *http.Response, limit int64) (*T, error) {
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, backend.BadStatus("the A2A agent", "the url in its card", response.StatusCode)
	}
	body, err := httpx.ReadAnswer(response, limit)
	return parseReply[T](a, body, err)
}

// parseReply takes what was read, and the error of reading it.
func parseReply[T any](a *a2aAgent, body []byte, err error) (*T, error) {
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return nil, backend.Verdict{backend.TooLarge(a.opts.MaxAnswer)}
	} else if err != nil {
		return nil, err
	}
	var reply a2aReply[T]
	switch err := protocol.Unmarshal(body, &reply); {
	case err != nil:
		return nil, backend.Verdict{
			backend.Failed(protocol.CodeResultInvalid, "the A2A agent's answer cannot be read: %s", err.Message),
		}
	case reply.Error != nil && reply.Error.Code == a2aTaskNotFound:
		return nil, errTaskLost
	case reply.Error != nil:
		return nil, backend.RPCFault("the A2A agent", reply.Error.Code, reply.Error.Message)
	case reply.Result != nil:
		return reply.Result, nil
	}
	return &reply.Top, nil
}
