package govclient

import (
	"context"

	"imdp/internal/protocol"
)

// batchSize keeps a batch below the least limits.max_body of governance. A request with long lists counts as several.
const batchSize = 128

type question struct {
	request  *protocol.Request
	decision *protocol.Decision
	err      error
}

// Decide sends a REQUEST or VERIFY. When idle it goes at once; under load, those that
// queue up during one round trip share the next.
func (c *Client) Decide(ctx context.Context, request *protocol.Request) (*protocol.Decision, error) {
	most := min(c.Server().MaxBatch(), batchSize)
	if most < 2 {
		return c.decideOne(ctx, request)
	}
	q := &question{request: request}
	if err := c.queue.Do(ctx, q, 1+(len(request.ContextTypes)+len(request.Models))/16, most, c.ask); err != nil {
		return nil, err
	}
	return q.decision, q.err
}

func (c *Client) ask(ctx context.Context, batch []*question) {
	if len(batch) == 1 {
		batch[0].decision, batch[0].err = c.decideOne(ctx, batch[0].request)
		return
	}
	message := protocol.Batch{
		Envelope: protocol.NewEnvelope(protocol.TypeBatch),
		Requests: make([]*protocol.Request, len(batch)),
	}
	for i, q := range batch {
		message.Requests[i] = q.request
	}
	var answer protocol.BatchAnswer
	body, err := c.post(ctx, protocol.TypeBatch, protocol.PathBatch, batch[0].request.DelegationID, message)
	if protocol.AsError(err) != nil ||
		err == nil && (protocol.Unmarshal(body, &answer) != nil || len(answer.Answers) != len(batch)) {
		// A refusal of the whole batch decides nothing about its parts.
		err = errUnreadable
	}
	for i, q := range batch {
		if q.err = err; err == nil {
			q.decision, q.err = read(answer.Answers[i], q.request)
		}
	}
}
