package signedhttp

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/rs/zerolog"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// BatchBody is a size that no batch exceeds. A listener with a lower limit must not offer batches.
const BatchBody = 64 << 10

var headerBatch = http.CanonicalHeaderKey(protocol.HeaderBatch)

// OfferBatch is middleware that tells callers that the listener takes batches.
func OfferBatch(next http.Handler) http.Handler {
	offer := []string{strconv.Itoa(protocol.MaxBatch)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header()[headerBatch] = offer
		next.ServeHTTP(w, r)
	})
}

// BatchRoute takes several messages for the given routes in one request, and answers each as its own route would.
func BatchRoute(log zerolog.Logger, routes ...Route) Route {
	answerOne := func(ctx context.Context, sender *Party, parcel protocol.Parcel) httpx.Answer {
		at := slices.IndexFunc(routes, func(r Route) bool { return r.Kind == parcel.Kind })
		if at < 0 {
			return httpx.Failure(protocol.Invalid("/kind", "is not one that a batch may carry"))
		}
		m := Message{
			Sender: sender, Depth: parcel.Depth, Traceparent: parcel.Traceparent, Grant: parcel.Grant,
			Body: parcel.Message,
		}
		return routes[at].answer(ctx, &log, parcel.RequestID, m)
	}
	handle := func(ctx context.Context, m Message) (httpx.Answer, error) {
		var batch protocol.PeerBatch
		if err := protocol.First(protocol.Unmarshal(m.Body, &batch), batch.Validate()); err != nil {
			return httpx.Answer{}, err
		}
		answers := make([]protocol.ParcelAnswer, len(batch.Messages))
		// The messages are handled concurrently so that they can share their VERIFYs and commits.
		var handlers sync.WaitGroup
		for i, parcel := range batch.Messages {
			handlers.Go(func() {
				a := answerOne(ctx, m.Sender, parcel)
				answers[i] = protocol.ParcelAnswer{
					Status:            a.Status,
					RetryAfterSeconds: a.RetryAfterSeconds,
					Body:              a.Body,
				}
			})
		}
		handlers.Wait()
		return httpx.Reply(http.StatusOK, protocol.PeerBatchAnswer{Answers: answers}), nil
	}
	return Route{Kind: protocol.TypeBatch, Method: http.MethodPost, Path: protocol.PathPeerBatch, Handle: handle}
}

// batchFormat is how one kind of server takes several messages in one request.
type batchFormat struct {
	path string
	// pack returns the batch with a protocol.Hole in the place of each message.
	pack func(calls []*sharedCall) any
	// unpack returns the answer that each message would have had alone, or nil if the body is unreadable.
	unpack func(body []byte) []protocol.ParcelAnswer
}

var peerFormat = batchFormat{
	path: protocol.PathPeerBatch,
	pack: func(calls []*sharedCall) any {
		batch := &protocol.PeerBatch{Envelope: protocol.NewEnvelope(protocol.TypeBatch)}
		for _, call := range calls {
			batch.Messages = append(batch.Messages, protocol.Parcel{
				Kind:        call.Kind,
				RequestID:   call.RequestID,
				Depth:       call.Depth,
				Traceparent: call.Traceparent,
				Grant:       call.Grant,
				Message:     protocol.Hole,
			})
		}
		return batch
	},
	unpack: func(body []byte) []protocol.ParcelAnswer {
		var batch protocol.PeerBatchAnswer
		if protocol.Unmarshal(body, &batch) != nil {
			return nil
		}
		return batch.Answers
	},
}

var governanceFormat = batchFormat{
	path: protocol.PathBatch,
	pack: func(calls []*sharedCall) any {
		holes := slices.Repeat([]protocol.Raw{protocol.Hole}, len(calls))
		return &protocol.Batch{Envelope: protocol.NewEnvelope(protocol.TypeBatch), Requests: holes}
	},
	unpack: func(body []byte) (answers []protocol.ParcelAnswer) {
		// This is a protocol.BatchAnswer whose decisions are left for each caller to decode.
		var batch struct {
			Answers protocol.List[struct {
				Decision protocol.Raw    `json:"decision"`
				Error    *protocol.Error `json:"error"`
			}] `json:"answers"`
		}
		if protocol.Unmarshal(body, &batch) != nil {
			return nil
		}
		for _, ruling := range batch.Answers {
			a := httpx.Answer{Status: http.StatusOK, Body: ruling.Decision}
			if ruling.Error != nil {
				a = httpx.Failure(ruling.Error)
			}
			answers = append(answers, protocol.ParcelAnswer{
				Status: a.Status, RetryAfterSeconds: a.RetryAfterSeconds, Body: a.Body,
			})
		}
		return answers
	},
}
