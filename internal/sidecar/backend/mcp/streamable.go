package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	headerSession  = "Mcp-Session-Id"
	headerRevision = "Mcp-Protocol-Version"

	// maxResumes is how many times in a row a stream is resumed without getting a new event.
	maxResumes = 20
	// maxResumeFailures is how many requests to resume a stream may fail in a row.
	maxResumeFailures = 5
	// drainTime is how long a stream may stay open after its response before the connection is given up.
	drainTime = 10 * time.Millisecond
)

var errNoResponse = errors.New("the MCP server ended its answer without a response")

// streamable is a connection over Streamable HTTP. Each message is a POST, and the response to a request is in the
// answer to that POST, as JSON or in a stream of events.
type streamable struct {
	*endpoint
	url string
	// overSSE means that this is a part of an sseConnection.
	overSSE bool
	// sessionID and revision are set during the handshake. The server need not give a session id.
	sessionID string
	revision  string
	// side is nil until a call may get a question.
	side *sideStream
}

func (c *streamable) header() http.Header {
	header := http.Header{"Accept": {httpx.JSON + ", " + eventStream}}
	if c.sessionID != "" {
		header.Set(headerSession, c.sessionID)
	}
	if c.revision != "" {
		header.Set(headerRevision, c.revision)
	}
	return header
}

func (c *streamable) post(ctx context.Context, message outgoing, extra http.Header) (*http.Response, error) {
	if c.revision == "" && message.revision != "" {
		c.revision = message.revision
	}
	header := c.header()
	maps.Copy(header, extra)
	if message.revision == sessionlessRevision {
		header.Set("Mcp-Method", message.Method)
		if message.Params.Name != "" {
			header.Set("Mcp-Name", headerValue(message.Params.Name))
		}
	}
	response, err := c.do(ctx, http.MethodPost, c.url, header, message.encode())
	refused, ok := errors.AsType[*refusal](err)
	if ok && message.Method == methodCallTool && refused.meansSessionLost(c.sessionID != "" || c.overSSE) {
		return nil, fmt.Errorf("%w: %w", errSessionLost, err)
	}
	return response, err
}

func (c *streamable) send(ctx context.Context, message outgoing) error {
	response, err := c.post(ctx, message, nil)
	if err == nil {
		drain(response.Body)
	}
	return err
}

func (c *streamable) call(ctx context.Context, r *request) (*result, error) {
	if r.elicit != nil && c.sessionID != "" {
		return c.callAndListen(ctx, r)
	}
	return c.exchange(ctx, r)
}

// exchange posts a request, and reads the answer up to its response.
func (c *streamable) exchange(ctx context.Context, r *request) (*result, error) {
	response, err := c.post(ctx, r.outgoing, r.header)
	if err != nil {
		return nil, err
	}
	if r.Method == methodInitialize {
		c.sessionID = response.Header.Get(headerSession)
	}
	if backend.IsEventStream(response) {
		return c.follow(ctx, r, response)
	}
	body, err := r.memory.ReadAnswer(ctx, response, c.opts.MaxAnswer)
	if err != nil {
		return nil, err
	}
	res, err := c.receive(ctx, r, body)
	if backend.IsFailure(err) && r.Method != methodCallTool {
		// This is often a web page at the wrong URL, and its start shows that best.
		return nil, fmt.Errorf("the MCP server answered %s with something that is not JSON-RPC (check run.mcp.url): %s",
			r.Method, protocol.Clip(backend.Redact(c.run, string(body)), 200))
	}
	return res, err
}

// receive handles a body, or the data of one event. It returns errNoResponse if the response to r is not in it.
func (c *streamable) receive(ctx context.Context, r *request, data []byte) (*result, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errNoResponse
	}
	messages, err := decode(data)
	if err != nil {
		return nil, notJSONRPC(err)
	}
	for _, m := range messages {
		// The answer to a POST is about that request, even if it has no id, or is an error with a wrong one.
		isOwnAnswer := !c.overSSE && (m.ID == nil || m.Error != nil)
		switch {
		case m.Method == "" && (m.answers(r.number) || isOwnAnswer):
			return m.outcome()
		case m.Method != "" && m.ID != nil:
			reply, err := r.reply(&m)
			if err != nil {
				return nil, err
			}
			// If the reply is lost, the server decides what becomes of the call.
			_ = c.send(ctx, reply)
		default:
			if number, progress := m.progress(); number == r.number {
				r.report(progress)
			}
		}
	}
	return nil, errNoResponse
}

// follow reads a stream until the response to r. A server that gives its events ids may end the stream early. Then
// a GET with the last id continues the stream, which does not repeat the request.
func (c *streamable) follow(ctx context.Context, r *request, response *http.Response) (*result, error) {
	var position streamPosition
	read := func(body io.ReadCloser) (*result, error) {
		defer drain(body)
		return c.readEvents(ctx, r, body, &position)
	}
	res, err := read(response.Body)
	for errors.Is(err, errNoResponse) && position.canResume() {
		position.resumes++
		if !async.Sleep(ctx, async.Backoff(position.resumes)) {
			return nil, ctx.Err()
		}
		header := c.header()
		header.Set("Accept", eventStream)
		header.Set("Last-Event-ID", position.lastID)
		resumed, getErr := c.do(ctx, http.MethodGet, c.url, header, nil)
		if getErr != nil {
			// This error is never returned, because a *NotStarted would make the task repeat its work.
			position.failures++
			continue
		}
		position.failures = 0
		res, err = read(resumed.Body)
	}
	return res, err
}

// streamPosition says where a stream can be resumed.
type streamPosition struct {
	lastID string
	// resumes counts the tries since lastID changed.
	resumes  int
	failures int
}

func (p *streamPosition) canResume() bool {
	return p.lastID != "" && p.resumes < maxResumes && p.failures < maxResumeFailures
}

// readEvents reads a stream until the response to r. It returns errNoResponse if the stream ends or breaks too early.
func (c *streamable) readEvents(
	ctx context.Context, r *request, body io.ReadCloser, position *streamPosition,
) (*result, error) {
	for event, err := range httpx.Events(ctx, body, c.opts.MaxAnswer, r.memory) {
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, httpx.ErrAnswerTooLarge):
			return nil, err
		case err != nil:
			return nil, fmt.Errorf("%w: %w", errNoResponse, err)
		case event.Type == endpointEvent && r.Method != methodCallTool:
			// Some HTTP+SSE servers open their stream for any method.
			return nil, &refusal{status: http.StatusMethodNotAllowed}
		}
		if event.LastEventID != "" && event.LastEventID != position.lastID {
			*position = streamPosition{lastID: event.LastEventID}
		}
		if event.Type != "" && event.Type != "message" {
			continue
		}
		data := []byte(event.Data)
		res, err := c.receive(ctx, r, data)
		if errors.Is(err, errNoResponse) || backend.IsFailure(err) && !looksLikeResponse(data) {
			// An unreadable event that is not the response, such as "keep-alive", must not end the call.
			continue
		}
		return res, err
	}
	return nil, errNoResponse
}

// drain closes a body. It first waits briefly for its end, so that the connection can be used again.
func drain(body io.ReadCloser) {
	defer body.Close()
	timer := time.AfterFunc(drainTime, func() { body.Close() })
	defer timer.Stop()
	_, _ = io.Copy(io.Discard, body)
}

// close tells the server to free the session. A server that does not hear of it lets the session expire.
func (c *streamable) close() {
	if c.sessionID == "" {
		return
	}
	if c.side != nil {
		defer c.side.close()
	}
	ctx, stop := context.WithTimeout(context.Background(), probeTime)
	defer stop()
	if response, err := c.do(ctx, http.MethodDelete, c.url, c.header(), nil); err == nil {
		response.Body.Close()
	}
}
