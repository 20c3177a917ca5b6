package mcp

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	// maxSideEvent bounds an event of a side stream, which is read outside any task's memory.
	maxSideEvent = 4 * protocol.MaxQuestionSchemaBytes
	// sideStreamTime is how long a call waits for its side stream. Some servers send no headers until the first event.
	sideStreamTime = 250 * time.Millisecond
)

// sideStream is the GET stream of a Streamable HTTP session. An older server sends its elicitations there if it answers
// calls in plain JSON, or does not tie them to their call. A session has one call at a time, so they are for that call.
type sideStream struct {
	stop context.CancelFunc
	// ended is closed when nothing reads the stream any more. Before that, refused is set if the server has no stream.
	ended   chan struct{}
	refused bool
	// call is nil between calls.
	call atomic.Pointer[listeningCall]
}

type listeningCall struct {
	*request
	interrupt context.CancelCauseFunc
}

// callAndListen is call for a request during which the server may ask a question.
func (c *streamable) callAndListen(ctx context.Context, r *request) (*result, error) {
	if c.side == nil || c.side.isBroken() {
		c.side = c.openSideStream()
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	c.side.call.Store(&listeningCall{r, interrupt})
	defer c.side.call.Store(nil)

	res, err := c.exchange(ctx, r)
	if asked, ok := errors.AsType[*interruption](context.Cause(ctx)); ok && err != nil {
		return nil, asked
	}
	return res, err
}

func (s *sideStream) isBroken() bool {
	select {
	case <-s.ended:
		return !s.refused
	default:
		return false
	}
}

// openSideStream returns once the stream is open, because a server drops what it sends before that.
func (c *streamable) openSideStream() *sideStream {
	life, stop := context.WithCancel(context.Background())
	s := &sideStream{stop: stop, ended: make(chan struct{})}
	header := c.header()
	header.Set("Accept", eventStream)
	opened := make(chan struct{})
	go func() {
		defer close(s.ended)
		defer stop()
		err := async.Protect(func() error {
			response, err := c.do(life, http.MethodGet, c.url, header, nil)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if !backend.IsEventStream(response) {
				return &refusal{status: response.StatusCode}
			}
			close(opened)
			c.readSideStream(life, s, response)
			return nil
		})
		// 409 means that the server has yet to notice the end of the last stream.
		refused, ok := errors.AsType[*refusal](err)
		s.refused = ok && refused.status != http.StatusConflict
	}()
	select {
	case <-opened:
	case <-s.ended:
	case <-time.After(sideStreamTime):
	}
	return s
}

// readSideStream answers the server's requests until the stream ends, and skips all other events.
func (c *streamable) readSideStream(ctx context.Context, s *sideStream, response *http.Response) {
	for event, err := range httpx.Events(ctx, response.Body, maxSideEvent, nil) {
		if err != nil {
			return
		}
		messages, _ := decode([]byte(event.Data))
		for _, m := range messages {
			if m.Method == "" || m.ID == nil {
				continue
			}
			reply := m.reply()
			if call := s.call.Load(); call != nil {
				var err error
				if reply, err = call.reply(&m); err != nil {
					call.interrupt(err)
					continue
				}
			}
			// If the reply is lost, the server decides what becomes of the call.
			_ = c.send(ctx, reply)
		}
	}
}

func (s *sideStream) close() {
	s.stop()
	<-s.ended
}
