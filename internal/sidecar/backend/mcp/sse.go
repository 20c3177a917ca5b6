package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/backend"
)

// endpointEvent is the first event of an HTTP+SSE stream. Its data is the URL that takes the client's messages.
const endpointEvent = "endpoint"

var (
	errNoEventStream = errors.New("the MCP server does not open an HTTP+SSE stream")
	errStreamEnded   = errors.New("the MCP server ended its stream of events")
)

// sseConnection is a connection over HTTP+SSE, the transport of MCP 2024-11-05. All of the server's messages arrive
// in the answer to one long GET, and each of the client's is a POST.
type sseConnection struct {
	*stream
	endpoint *endpoint
	group    *async.Group
	// postURL is set before ready is closed.
	postURL string
	ready   chan struct{}
}

// dialSSE opens the stream, and waits until the server says where messages go.
func dialSSE(ctx context.Context, e *endpoint, memory *httpx.Hold) (*sseConnection, error) {
	c := &sseConnection{endpoint: e, group: async.NewGroup(), ready: make(chan struct{})}
	c.stream = newStream(c.send)
	c.group.Go(func(life context.Context) {
		c.run(func() error { return c.listen(life, memory) })
	})
	var err error
	select {
	case <-c.ready:
		return c, nil
	case <-c.ended:
		err = c.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	c.close()
	return nil, err
}

// listen sends the GET and reads its events. It returns why the stream ended.
func (c *sseConnection) listen(ctx context.Context, memory *httpx.Hold) error {
	response, err := c.endpoint.do(
		ctx,
		http.MethodGet,
		c.endpoint.run.MCP.URL,
		http.Header{"Accept": {eventStream}},
		nil,
	)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.rejectsMethod() {
		return errNoEventStream
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if !backend.IsEventStream(response) {
		return errNoEventStream
	}
	err = c.readEvents(ctx, response.Body, memory)
	if err == nil && c.postURL == "" {
		return errNoEventStream
	}
	return cmp.Or(err, errStreamEnded)
}

func (c *sseConnection) readEvents(ctx context.Context, body io.ReadCloser, memory *httpx.Hold) error {
	// A Streamable HTTP server may also answer a GET with a stream, but it never sends the first event.
	timer := time.AfterFunc(probeTime, func() { body.Close() })
	defer timer.Stop()
	for event, err := range httpx.Events(ctx, body, c.endpoint.opts.MaxAnswer, memory) {
		switch {
		case err != nil && c.postURL == "":
			return nil
		case err != nil:
			return c.endpoint.readError(err)
		case c.postURL == "" && event.Type == endpointEvent:
			timer.Stop()
			c.postURL, err = messageURL(c.endpoint.run.MCP.URL, event.Data)
			if err != nil {
				return err
			}
			close(c.ready)
		case c.postURL != "" && isMessage(event):
			c.receive(ctx, []byte(event.Data))
		}
	}
	return nil
}

func isMessage(event httpx.Event) bool { return event.Type == "" || event.Type == "message" }

// messageURL resolves the data of an endpoint event. Only its path and query are used, so that credentials and tasks
// go to no other host, and so that a server behind a proxy need not know its public address. The parameters of the
// configured URL are kept, because a gateway may want its key with every request.
func messageURL(configured, announced string) (string, error) {
	base, err := url.Parse(configured)
	if err != nil {
		return "", errInvalidURL
	}
	given, err := base.Parse(strings.TrimSpace(announced))
	if err != nil {
		return "", fmt.Errorf("the MCP server's %s event does not hold a URL", endpointEvent)
	}
	target := url.URL{Scheme: base.Scheme, Host: base.Host, Path: given.Path, RawPath: given.RawPath}
	parameters := []string{given.RawQuery}
	for parameter := range strings.SplitSeq(base.RawQuery, "&") {
		name, _, _ := strings.Cut(parameter, "=")
		if !given.Query().Has(name) {
			parameters = append(parameters, parameter)
		}
	}
	target.RawQuery = strings.Trim(strings.Join(parameters, "&"), "&")
	return target.String(), nil
}

func (c *sseConnection) send(ctx context.Context, message outgoing) error {
	header := http.Header{}
	if message.revision != "" {
		header.Set(headerRevision, message.revision)
	}
	response, err := c.endpoint.do(ctx, http.MethodPost, c.postURL, header, message.encode())
	if err != nil {
		return markSessionLost(err, message.Method == methodCallTool)
	}
	// The body only says "Accepted".
	drain(response.Body)
	return response.Body.Close()
}

func (c *sseConnection) close() { c.group.Close() }
