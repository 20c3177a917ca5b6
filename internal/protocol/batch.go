package protocol

// HeaderBatch, on a server's answers, gives the most items that a batch may hold.
// A client sends no batch to a server that has not offered it.
const HeaderBatch = "X-IMDP-Batch"

// MaxBatch is the most items in a batch and the most records in a RECORD.
const MaxBatch = 512

// Batch carries to governance the REQUESTs and VERIFYs that queued up during one round trip.
type Batch struct {
	Envelope
	Requests []*Request `json:"requests"`
}

// BatchAnswer answers a Batch, item by item and in order.
type BatchAnswer struct {
	Answers List[Ruling] `json:"answers"`
}

// Ruling holds either the decision on one request or the reason why there is none.
type Ruling struct {
	Decision *Decision `json:"decision,omitzero"`
	Error    *Error    `json:"error,omitzero"`
}

// PeerBatch carries to a peer the DELEGATEs or DELEGATE_RESULTs that queued up during one round trip.
type PeerBatch struct {
	Envelope
	Messages List[Parcel] `json:"messages"`
}

// Parcel is one message of a PeerBatch, with what its own request would have had in headers.
type Parcel struct {
	Kind        MessageType `json:"kind"`
	RequestID   string      `json:"request_id"`
	Depth       string      `json:"depth,omitzero"`
	Traceparent string      `json:"traceparent,omitzero"`
	Message     Raw         `json:"message"`
}

// Validate checks the batch, and leaves each message to its own route.
func (m *PeerBatch) Validate() *Error {
	return First(m.Expect(TypeBatch), Require(len(m.Messages) <= MaxBatch, "/messages", "may list at most 512 entries"))
}

// PeerBatchAnswer answers a PeerBatch, item by item and in order.
type PeerBatchAnswer struct {
	Answers List[ParcelAnswer] `json:"answers"`
}

// ParcelAnswer is the answer that a message would have had alone.
type ParcelAnswer struct {
	Status            int `json:"status"`
	RetryAfterSeconds int `json:"retry_after_seconds,omitzero"`
	Body              Raw `json:"body,omitzero"`
}
