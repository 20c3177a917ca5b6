package mcp

import (
	"context"
	"fmt"

	"imdp/internal/protocol"
)

// This file matches the messages on a program's standard output to the requests that wait for them.

type pendingRequest struct {
	*request
	ctx context.Context
	// done is closed once result or err is set.
	done   chan struct{}
	result *result
	err    error
}

func (p *program) call(ctx context.Context, r *request) (*result, error) {
	if p.output.Err() != nil {
		return nil, fmt.Errorf("%w: %w", errSessionLost, context.Cause(p.output))
	}
	waiting := &pendingRequest{request: r, ctx: ctx, done: make(chan struct{})}
	p.mu.Lock()
	p.pending[r.number] = waiting
	p.mu.Unlock()

	err := p.send(ctx, r.outgoing)
	if err == nil {
		select {
		case <-waiting.done:
		case <-ctx.Done():
			err = ctx.Err()
		case <-p.output.Done():
			err = context.Cause(p.output)
		}
	}
	if p.remove(r.number) != nil {
		return nil, err
	}
	// The response has arrived, so it is returned even if there was an error too.
	<-waiting.done
	return waiting.result, waiting.err
}

// remove returns the pending request with this number, or nil. Each request is returned only once.
func (p *program) remove(number int64) *pendingRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting := p.pending[number]
	delete(p.pending, number)
	return waiting
}

// complete ends a request with its response, unless the request has ended already. It first waits
// for room in that task's memory, and the output is not read meanwhile. So only one message is outside the budget.
func (p *program) complete(number int64, res *result, err error) {
	waiting := p.remove(number)
	if waiting == nil {
		return
	}
	defer close(waiting.done)
	if err == nil {
		err = waiting.memory.Take(waiting.ctx, int64(res.size))
	}
	waiting.result = res
	waiting.err = err
}

// receive handles one line, and reports whether it was JSON-RPC. Replies use ctx.
func (p *program) receive(ctx context.Context, line []byte) (isRPC bool) {
	messages, err := decode(line)
	if err != nil {
		return p.receiveDamaged(line, err)
	}
	for _, m := range messages {
		// A program may print records of its own, and those can have an "id" too.
		if m.Version != "" {
			isRPC = true
			p.dispatch(ctx, &m)
		}
	}
	return isRPC
}

// receiveDamaged fails the request that an unreadable line answers. It reports false if the line is no response.
func (p *program) receiveDamaged(line []byte, cause *protocol.Error) bool {
	number, afterOtherOutput := findResponse(line)
	failure := notJSONRPC(cause)
	if afterOtherOutput {
		failure = unreadable("has other output before it on its line; the server must print to standard error only")
	}
	p.complete(number, nil, failure)
	return number != 0
}

func (p *program) dispatch(ctx context.Context, m *incoming) {
	switch {
	case m.Method == "":
		res, err := m.outcome()
		p.complete(p.answered(m), res, err)
	case m.ID != nil:
		// The reader must not wait for a write: the server may be unable to read until its own output is read.
		p.replies.TryGo(func() error { return p.send(ctx, m.reply()) })
	default:
		number, progress := m.progress()
		p.mu.Lock()
		defer p.mu.Unlock()
		if waiting := p.pending[number]; waiting != nil {
			waiting.report(progress)
		}
	}
}

// answered returns the number of the request that a response answers, or 0. A response with no id can be matched only
// while there is one pending request.
func (p *program) answered(response *incoming) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending) == 1 {
		for number := range p.pending {
			if response.answers(number) {
				return number
			}
		}
	}
	return numberOf(response.ID)
}
