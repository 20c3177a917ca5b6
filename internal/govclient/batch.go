package govclient

import (
	"context"
	"time"

	"imdp/internal/lifecycle"
	"imdp/internal/protocol"
)

const (
	// patience is how long the next batch waits for the one before, so a call that hangs holds up only its own.
	patience = 20 * time.Millisecond
	// batchSize keeps a batch far below any body limit.
	batchSize = 128
)

type question struct {
	request  *protocol.Request
	decision *protocol.Decision
	err      error
	answered chan struct{}
}

// Decide sends a REQUEST or VERIFY. When idle it goes at once; under load, those that
// queue up during one round trip share the next.
func (c *Client) Decide(ctx context.Context, request *protocol.Request) (*protocol.Decision, error) {
	if c.maxBatch.Load() < 2 {
		return c.decideOne(ctx, request)
	}
	q := &question{request: request, answered: make(chan struct{})}
	for queue := c.queue; ; queue = nil {
		select {
		case queue <- q:
		case <-q.answered:
			return q.decision, q.err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.group.Context().Done():
			return nil, context.Canceled
		}
	}
}

func (c *Client) coalesce(ctx context.Context) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for {
		var batch []*question
		select {
		case <-ctx.Done():
			return
		case q := <-c.queue:
			batch = lifecycle.Drain(c.queue, []*question{q}, min(int(c.maxBatch.Load()), batchSize))
		}
		done := make(chan struct{})
		c.group.Go(func(ctx context.Context) {
			c.ask(ctx, batch)
			close(done)
			for _, q := range batch {
				close(q.answered)
			}
		})
		timer.Reset(patience)
		select {
		case <-done:
		case <-timer.C:
		}
	}
}

func (c *Client) ask(ctx context.Context, batch []*question) {
	if len(batch) == 1 {
		batch[0].decision, batch[0].err = c.decideOne(ctx, batch[0].request)
		return
	}
	message := protocol.Batch{Envelope: protocol.NewEnvelope(protocol.TypeBatch), Requests: make([]*protocol.Request, len(batch))}
	for i, q := range batch {
		message.Requests[i] = q.request
	}
	var answer protocol.BatchAnswer
	body, err := c.post(ctx, protocol.TypeBatch, protocol.PathBatch, batch[0].request.DelegationID, message)
	if protocol.AsError(err) != nil || err == nil && (protocol.Unmarshal(body, &answer) != nil || len(answer.Answers) != len(batch)) {
		// A refusal of the whole batch decides nothing about its parts.
		err = errUnreadable
	}
	for i, q := range batch {
		if q.err = err; err == nil {
			q.decision, q.err = read(answer.Answers[i], q.request)
		}
	}
}
