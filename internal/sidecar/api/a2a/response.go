package a2a

import (
	"bytes"
	"net/http"
	"sync"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// response is what the SDK writes its answer to. The SDK is given protocol.Hole for each payload, and the payload takes
// that place here, exactly as the agent wrote it.
type response struct {
	http.ResponseWriter
	// hold has room for the stored results that the answer carries.
	hold        *httpx.Hold
	wroteResult bool

	// mu guards payloads, because the SDK makes the events of a stream in one goroutine and writes them in another.
	mu       sync.Mutex
	payloads []protocol.Raw
}

// fillNextHole adds a JSON value to those that are written in the place of holes, in order.
func (r *response) fillNextHole(payload protocol.Raw) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.payloads = append(r.payloads, payload.OnOneLine())
}

func (r *response) takePayload() protocol.Raw {
	r.mu.Lock()
	defer r.mu.Unlock()
	payload := r.payloads[0]
	r.payloads = r.payloads[1:]
	return payload
}

// Write sends a whole answer or event. It fails if the client stops reading, so such a client cannot keep a result in
// memory.
func (r *response) Write(message []byte) (int, error) {
	rest := message
	for {
		before, after, found := bytes.Cut(rest, protocol.Hole)
		err := r.hold.Write(r.ResponseWriter, before)
		if err == nil && found {
			r.wroteResult = true
			err = r.hold.Write(r.ResponseWriter, r.takePayload())
		}
		if err != nil {
			return 0, err
		}
		if !found {
			return len(message), nil
		}
		rest = after
	}
}

// Flush implements http.Flusher. A client that has gone also cancels the request's context, so an error is ignored.
func (r *response) Flush() {
	if r.wroteResult {
		// The result is a stream's last payload, so its room is no longer needed.
		r.hold.Release()
	}
	_ = r.hold.Flush(r.ResponseWriter, keepAlive)
}
