package signedhttp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	// maxShared is the largest message that goes in a batch. A larger one would gain little from it.
	maxShared = 8 << 10
	// batchBytes keeps a batch below BatchBody, so that large uploads cannot delay it.
	batchBytes = 60 << 10
	// itemOverhead is what an item of a batch needs beside its message and its request id.
	itemOverhead = 160
)

var (
	errSendAlone = errors.New("the message was refused in a batch")
	errSendAgain = errors.New("the batch was withdrawn before it was written")
)

// batchQueues are the queues of one party. Results and CANCELs have their own, so that they never wait behind
// DELEGATEs, which are slower to answer.
type batchQueues struct {
	delegates, results, cancels, decisions async.Coalescer[*sharedCall]
}

// forKind returns a nil queue for a kind of message that is never batched.
func (q *batchQueues) forKind(kind protocol.MessageType) (*async.Coalescer[*sharedCall], batchFormat) {
	switch kind {
	case protocol.TypeDelegate:
		return &q.delegates, peerFormat
	case protocol.TypeDelegateResult:
		return &q.results, peerFormat
	case protocol.TypeCancel:
		return &q.cancels, peerFormat
	case protocol.TypeRequest, protocol.TypeVerify:
		return &q.decisions, governanceFormat
	}
	return nil, batchFormat{}
}

// sharedCall is a call in a queue, with its caller's context and, later, its outcome.
type sharedCall struct {
	Call
	ctx    context.Context
	answer *Answer
	err    error
}

// Share is like Do, for a call to one of the party's own routes. If the party has offered batches, small calls
// that arrive during one round trip share the next. A call whose ctx ends before that is written is not sent.
func (c *Client) Share(ctx context.Context, to *Party, call Call) (*Answer, error) {
	queue, format := to.state.queues.forKind(call.Kind)
	maxItems := to.maxBatch()
	if queue == nil || maxItems < 2 || len(call.Body) > maxShared {
		return c.Do(ctx, to, call)
	}
	// The lower bound on the weight keeps the number of items within what the party offered.
	weight := max(len(call.Body)+len(call.RequestID)+len(call.Grant)+itemOverhead, batchBytes/maxItems+1)
	shared := &sharedCall{Call: call, ctx: ctx}
	send := func(ctx context.Context, calls []*sharedCall) { c.sendShared(ctx, to, format, calls) }
	if err := queue.Do(ctx, shared, weight, batchBytes, send); err != nil {
		return nil, &NoAnswer{Cause: err}
	}
	switch {
	case errors.Is(shared.err, errSendAlone):
		return c.Do(ctx, to, call)
	case errors.Is(shared.err, errSendAgain):
		return c.Share(ctx, to, call)
	}
	return shared.answer, shared.err
}

// sendShared sends the calls and stores the outcome of each.
func (c *Client) sendShared(ctx context.Context, to *Party, format batchFormat, calls []*sharedCall) {
	if len(calls) == 1 {
		only := calls[0]
		only.answer, only.err = c.Do(only.ctx, to, only.Call)
		return
	}
	parts, err := c.sendBatch(ctx, to, format, calls)
	for i, call := range calls {
		if err != nil {
			call.err = err
			continue
		}
		if call.Kind == protocol.TypeCancel && parts[i].Status != http.StatusOK {
			// The first release takes no CANCEL in a batch, and its refusal would count as final.
			call.err = errSendAlone
			continue
		}
		retryAfter := httpx.RetryAfterSeconds(int64(parts[i].RetryAfterSeconds))
		call.answer = newAnswer(to, call.Call, parts[i].Status, retryAfter, parts[i].Body)
		to.noteContact(call.answer, nil)
	}
}

func (c *Client) sendBatch(
	ctx context.Context, to *Party, format batchFormat, calls []*sharedCall,
) ([]protocol.ParcelAnswer, error) {
	messages := make([]protocol.Raw, len(calls))
	for i, call := range calls {
		messages[i] = call.Body
	}
	// Connecting can take seconds. If a caller has given up meanwhile, its message must not be written.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var withdrawn atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if slices.ContainsFunc(calls, func(call *sharedCall) bool { return call.ctx.Err() != nil }) {
			withdrawn.Store(true)
			cancel()
			got.Conn.Close()
		}
	}})
	answer, err := c.Do(ctx, to, Call{
		Kind:      protocol.TypeBatch,
		URL:       to.URL + format.path,
		RequestID: calls[0].RequestID,
		Body:      protocol.MarshalAround(format.pack(calls), messages...),
	})
	switch {
	case withdrawn.Load():
		return nil, errSendAgain
	case refusesBatch(answer, err):
		to.pauseBatches()
		return nil, errSendAlone
	case err != nil:
		return nil, err
	case answer.Status != http.StatusOK:
		return nil, answer.tryAgain()
	}
	parts := format.unpack(answer.Body)
	if len(parts) != len(calls) {
		return nil, &NoAnswer{Cause: fmt.Errorf("%s did not answer each message of a batch", to.AppID)}
	}
	return parts, nil
}

// refusesBatch reports whether the answer to a batch is a redirect or a 4xx other than 429. It need not be
// signed, because the worst that a forged one can do is to make messages go singly.
func refusesBatch(answer *Answer, err error) bool {
	status := StatusOf(err)
	if answer != nil {
		status = answer.Status
	}
	return status >= 300 && status < 500 && status != http.StatusTooManyRequests
}
