package mcp

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// maxReplies bounds the replies that wait for a server which sends requests but does not read.
const maxReplies = 16

// stream matches responses to requests for the transports on which all of a server's messages arrive in one stream:
// stdio and HTTP+SSE.
type stream struct {
	// write sends one message to the server.
	write   func(context.Context, outgoing) error
	replies errgroup.Group
	// ended is closed when the server can send no more. Then err says why.
	ended chan struct{}
	err   error

	mu      sync.Mutex
	pending map[int64]*pendingRequest
}

type pendingRequest struct {
	*request
	ctx context.Context
	// done is closed once result or err is set.
	done   chan struct{}
	result *result
	err    error
}

func newStream(write func(context.Context, outgoing) error) *stream {
	s := &stream{write: write, ended: make(chan struct{}), pending: map[int64]*pendingRequest{}}
	s.replies.SetLimit(maxReplies)
	return s
}

// run calls read, which passes each message to receive and returns why the stream ended. Then it fails the requests
// that are still waiting.
func (s *stream) run(read func() error) {
	s.err = async.Protect(read)
	close(s.ended)
	_ = s.replies.Wait()
}

func (s *stream) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *stream) call(ctx context.Context, r *request) (*result, error) {
	if s.hasEnded() {
		return nil, fmt.Errorf("%w: %w", errSessionLost, s.err)
	}
	p := &pendingRequest{request: r, ctx: ctx, done: make(chan struct{})}
	s.mu.Lock()
	s.pending[r.number] = p
	s.mu.Unlock()

	err := s.write(ctx, r.outgoing)
	if err == nil {
		select {
		case <-p.done:
		case <-ctx.Done():
			err = ctx.Err()
		case <-s.ended:
			err = s.err
		}
	}
	if s.remove(r.number) != nil {
		return nil, err
	}
	// The response has arrived, and it counts for more than whatever else happened.
	<-p.done
	return p.result, p.err
}

// remove returns the pending request with this number, or nil. Each request is returned only once.
func (s *stream) remove(number int64) *pendingRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pending[number]
	delete(s.pending, number)
	return p
}

// complete ends a request with its response, unless the request has ended already. It first waits
// for room in that task's memory, and the stream is not read meanwhile. So only one message is outside the budget.
func (s *stream) complete(number int64, res *result, err error) {
	p := s.remove(number)
	if p == nil {
		return
	}
	defer close(p.done)
	if err == nil {
		err = p.memory.Take(p.ctx, int64(res.size))
	}
	p.result = res
	p.err = err
}

// receive handles the data of one line or event, and reports whether it was JSON-RPC. Replies use ctx.
func (s *stream) receive(ctx context.Context, data []byte) bool {
	messages, err := decode(data)
	if err != nil {
		return s.receiveDamaged(data, err)
	}
	isRPC := false
	for _, m := range messages {
		// A program may print records of its own, and those can have an "id" too.
		if m.Version != "" {
			isRPC = true
			s.dispatch(ctx, &m)
		}
	}
	return isRPC
}

// receiveDamaged fails the request that unreadable data answers. It reports false if the data is no response.
func (s *stream) receiveDamaged(data []byte, cause *protocol.Error) bool {
	number, afterOtherOutput := findResponse(data)
	failure := notJSONRPC(cause)
	if afterOtherOutput {
		failure = unreadable("has other output before it on its line; the server must print to standard error only")
	}
	s.complete(number, nil, failure)
	return number != 0
}

func (s *stream) dispatch(ctx context.Context, m *incoming) {
	switch {
	case m.Method == "":
		res, err := m.outcome()
		s.complete(s.answered(m), res, err)
	case m.ID != nil:
		// The reader must not wait for a write: the server may be unable to read until its own output is read.
		s.replies.TryGo(func() error { return s.write(ctx, m.reply()) })
	default:
		number, progress := m.progress()
		s.mu.Lock()
		defer s.mu.Unlock()
		if p := s.pending[number]; p != nil {
			p.report(progress)
		}
	}
}

// answered returns the number of the request that a response answers, or 0. A response with no id can be matched only
// while there is one pending request.
func (s *stream) answered(response *incoming) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for number := range s.pending {
		if len(s.pending) == 1 && response.answers(number) {
			return number
		}
	}
	return numberOf(response.ID)
}
