package mcp

import (
	"bytes"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// maxEnvelope bounds a request apart from a tool's arguments, because the SDK decodes that part several times.
const maxEnvelope = 256 << 10

// exchange is one HTTP request to /mcp and its answer. It keeps the two large values away from the SDK, which would
// parse and copy each of them several times: a tool's arguments, and the data of a large result.
type exchange struct {
	http.ResponseWriter
	// hold has room for the stored result that the answer carries.
	hold *httpx.Hold

	method string
	// id is the request's id as JSON, and cancelledID is the id that a notifications/cancelled names.
	id, cancelledID string
	// envelope is the request with {} in the place of arguments.
	envelope  []byte
	arguments protocol.Raw
	// largeData, unless it is nil, is written in the place of protocol.Hole in the answer.
	largeData protocol.Raw

	// A batch goes to the SDK whole. batchResults is the size of its results so far.
	isBatch      bool
	batchResults atomic.Int64

	// releaseBody ends the body's share of the listener's budget, so that a call holds none of it while it waits.
	releaseBody func()
	// cancelled ends when the client cancels this request with another one, which the SDK does not notice.
	cancelled context.Context
	cancel    context.CancelFunc
}

func newExchange(w http.ResponseWriter, hold *httpx.Hold, releaseBody func()) *exchange {
	e := &exchange{ResponseWriter: w, hold: hold, releaseBody: releaseBody}
	e.cancelled, e.cancel = context.WithCancel(context.Background())
	return e
}

// read splits the body of the request into its envelope and its arguments.
func (e *exchange) read(body []byte) error {
	var message struct {
		ID     protocol.Raw `json:"id"`
		Method string       `json:"method"`
		Params struct {
			Arguments protocol.Raw `json:"arguments"`
			RequestID protocol.Raw `json:"requestId"`
		} `json:"params"`
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	e.isBatch = jsontext.Value(body).Kind() == '['
	var into any = &message
	if e.isBatch {
		into = new(protocol.Raw)
	}
	if err := protocol.Unmarshal(body, into); err != nil {
		return err
	}
	e.method = message.Method
	e.id = string(message.ID)
	e.cancelledID = string(message.Params.RequestID)
	e.arguments = message.Params.Arguments
	if len(body)-len(e.arguments) > maxEnvelope {
		return protocol.Errorf(protocol.CodeLimitExceeded,
			"the request is larger than %d KiB; only the arguments of a call that is not in a batch may be larger",
			maxEnvelope>>10)
	}
	e.envelope = protectContent(protocol.Replace(body, e.arguments, protocol.Raw("{}")))
	return nil
}

// Write sends one message from the SDK. It fails if the client stops reading, so such a client cannot keep a result
// in memory.
func (e *exchange) Write(message []byte) (int, error) {
	parts := [][]byte{message}
	if before, after, found := bytes.Cut(message, protocol.Hole); found {
		parts = [][]byte{before, e.largeData, after}
	}
	for _, part := range parts {
		if err := e.hold.Write(e.ResponseWriter, part); err != nil {
			return 0, err
		}
	}
	return len(message), nil
}

// Unwrap lets the SDK flush the answer.
func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }
