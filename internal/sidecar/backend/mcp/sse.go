package mcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
)

const (
	// endpointEvent is the first event of an HTTP+SSE stream. Its data is the URL that takes the client's messages.
	endpointEvent = "endpoint"
	// sseIdleTime is how long a stream is kept for the next task. It is short because nothing reads an idle stream, so
	// we would not notice that a proxy has cut it.
	sseIdleTime = 5 * time.Second
)

var errNoEventStream = errors.New("the MCP server does not open an HTTP+SSE stream")

// sseConnection is a connection over HTTP+SSE, the transport of MCP 2024-11-05. It posts messages as Streamable HTTP
// does, but all of the server's messages arrive in the answer to one long GET. It carries one request at a time, and
// each request reads that stream into the memory of its own task.
type sseConnection struct {
	streamable
	stream    io.ReadCloser
	endStream context.CancelFunc
	// expiry ends the stream. It runs only between requests.
	expiry  *time.Timer
	readers sync.WaitGroup
}

// dialSSE opens the stream, and waits until the server says where messages go.
func dialSSE(ctx context.Context, e *endpoint, memory *httpx.Hold) (*sseConnection, error) {
	// The stream outlives ctx, unless ctx ends before this function returns.
	life, endStream := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, endStream)()
	response, err := e.do(life, http.MethodGet, e.run.MCP.URL, http.Header{"Accept": {eventStream}}, nil)
	if refused, ok := errors.AsType[*refusal](err); ok && refused.rejectsMethod() {
		return nil, errNoEventStream
	}
	if err != nil {
		return nil, err
	}
	c := &sseConnection{
		streamable: streamable{endpoint: e, overSSE: true},
		stream:     response.Body,
		endStream:  endStream,
		// A Streamable HTTP server may also answer a GET with a stream, but it never sends the first event.
		expiry: time.AfterFunc(probeTime, endStream),
	}
	c.url, err = c.readMessageURL(ctx, memory)
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *sseConnection) readMessageURL(ctx context.Context, memory *httpx.Hold) (string, error) {
	for event, err := range httpx.Events(ctx, c.stream, c.opts.MaxAnswer, memory) {
		if err == nil && event.Type == endpointEvent {
			return messageURL(c.run.MCP.URL, event.Data)
		}
	}
	return "", errNoEventStream
}

func (c *sseConnection) call(ctx context.Context, r *request) (*result, error) {
	if !c.expiry.Stop() {
		return nil, errSessionLost
	}
	defer c.expiry.Reset(sseIdleTime)

	// The read begins first, because some servers answer the POST only after they have written the response.
	var res *result
	read := make(chan error, 1)
	c.readers.Go(func() {
		read <- async.Protect(func() (err error) {
			res, err = c.readEvents(ctx, r, c.stream, new(streamPosition))
			return err
		})
	})
	if err := c.send(ctx, r.outgoing); err != nil {
		return nil, err
	}
	select {
	case err := <-read:
		return res, err
	case <-ctx.Done():
		// The stream stays open for now, because the server needs the session to take the cancel.
		return nil, ctx.Err()
	}
}

func (c *sseConnection) close() {
	c.endStream()
	c.readers.Wait()
	c.stream.Close()
}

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
