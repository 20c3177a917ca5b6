package signedhttp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	// maxParcel is the largest message that shares a request. A larger one gains little by it.
	maxParcel = 8 << 10
	// batchBytes keeps a batch among the small bodies, which large uploads cannot hold up.
	batchBytes = 60 << 10
	// parcelRoom is what an item needs besides its message.
	parcelRoom = 160
)

// BatchBody is a body limit that any batch fits.
const BatchBody = 64 << 10

// OfferBatch tells callers that this listener takes batches.
func OfferBatch(next http.Handler) http.Handler {
	offer := []string{strconv.Itoa(protocol.MaxBatch)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()[headerBatch] = offer
		next.ServeHTTP(w, r)
	})
}

var headerBatch = http.CanonicalHeaderKey(protocol.HeaderBatch)

// BatchRoute takes several messages of the given routes in one request, and answers each as its own route would.
func BatchRoute(log zerolog.Logger, routes ...Route) Route {
	handle := func(ctx context.Context, m Message) (httpx.Answer, error) {
		var batch protocol.PeerBatch
		if err := protocol.First(protocol.Unmarshal(m.Body, &batch), batch.Validate()); err != nil {
			return httpx.Answer{}, err
		}
		answers := make([]protocol.ParcelAnswer, len(batch.Messages))
		// Side by side, they share their VERIFYs and commits.
		var handlers sync.WaitGroup
		for i, parcel := range batch.Messages {
			handlers.Go(func() {
				var answer httpx.Answer
				if at := slices.IndexFunc(routes, func(r Route) bool { return r.Kind == parcel.Kind }); at >= 0 {
					answer = routes[at].answer(
						ctx,
						&log,
						parcel.RequestID,
						Message{m.Sender, parcel.Depth, parcel.Traceparent, parcel.Message},
					)
				} else {
					answer = httpx.Failure(protocol.Invalid("/kind", "is not one that a batch may carry"))
				}
				answers[i] = protocol.ParcelAnswer{
					Status:            answer.Status,
					RetryAfterSeconds: answer.RetryAfterSeconds,
					Body:              answer.Body,
				}
			})
		}
		handlers.Wait()
		return httpx.Reply(http.StatusOK, protocol.PeerBatchAnswer{Answers: answers}), nil
	}
	return Route{Kind: protocol.TypeBatch, Method: http.MethodPost, Path: protocol.PathPeerBatch, Handle: handle}
}

type sharedCall struct {
	Call
	answer *Answer
	err    error
}

// Share is Do for a call to one of a peer's own routes. If the peer has offered batches,
// small calls of one kind that queue up during a round trip share the next.
func (c *Client) Share(ctx context.Context, to *Party, call Call) (*Answer, error) {
	most := to.MaxBatch()
	if most < 2 || len(call.Body) > maxParcel {
		return c.Do(ctx, to, call)
	}
	queue, ok := to.state.queues.Load(call.Kind)
	if !ok {
		queue, _ = to.state.queues.LoadOrStore(call.Kind, new(async.Coalescer[*sharedCall]))
	}
	shared, weight := &sharedCall{Call: call}, max(len(call.Body)+len(call.RequestID)+parcelRoom, batchBytes/most+1)
	err := queue.(*async.Coalescer[*sharedCall]).Do(
		ctx,
		shared,
		weight,
		batchBytes,
		func(ctx context.Context, calls []*sharedCall) {
			c.send(ctx, to, calls)
		},
	)
	if err != nil {
		return nil, &NoAnswer{Cause: err}
	}
	return shared.answer, shared.err
}

func (c *Client) send(ctx context.Context, to *Party, calls []*sharedCall) {
	if len(calls) == 1 {
		calls[0].answer, calls[0].err = c.Do(ctx, to, calls[0].Call)
		return
	}
	batch := protocol.PeerBatch{
		Envelope: protocol.NewEnvelope(protocol.TypeBatch),
		Messages: make([]protocol.Parcel, len(calls)),
	}
	messages := make([]protocol.Raw, len(calls))
	for i, call := range calls {
		messages[i] = call.Body
		batch.Messages[i] = protocol.Parcel{
			Kind:        call.Kind,
			RequestID:   call.RequestID,
			Depth:       call.Depth,
			Traceparent: call.Traceparent,
			Message:     protocol.Hole,
		}
	}
	whole, err := c.Do(
		ctx,
		to,
		Call{
			Kind:      protocol.TypeBatch,
			URL:       to.URL + protocol.PathPeerBatch,
			RequestID: calls[0].RequestID,
			Body:      protocol.MarshalAround(&batch, messages...),
		},
	)
	var parts protocol.PeerBatchAnswer
	if err == nil &&
		(whole.Status != http.StatusOK || protocol.Unmarshal(whole.Body, &parts) != nil || len(parts.Answers) != len(calls)) {
		// That decides nothing about the messages.
		err = &NoAnswer{Cause: errors.New(to.AppID + " did not answer each message of a batch")}
	}
	for i, call := range calls {
		if call.answer, call.err = nil, err; err == nil {
			part := parts.Answers[i]
			call.answer = &Answer{
				Status:     part.Status,
				RetryAfter: httpx.RetryAfterSeconds(int64(part.RetryAfterSeconds)),
				Body:       part.Body,
			}
			to.note(call.answer, nil)
		}
	}
}
