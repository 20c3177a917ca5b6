package protocol

// HeaderBatch is the header in which a server's answers give the most items that a batch may hold.
// A client sends no batch to a server that has not offered it.
const HeaderBatch = "X-IMDP-Batch"

// MaxBatch is the most items in a batch and the most records in a RECORD.
const MaxBatch = 512

// Batch carries several REQUESTs and VERIFYs to governance in one request.
type Batch struct {
	Envelope
	// Requests are encoded Request messages.
	Requests []Raw `json:"requests"`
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

// PeerBatch carries several DELEGATEs, DELEGATE_RESULTs or CANCELs to a peer in one request.
type PeerBatch struct {
	Envelope
	Messages List[Parcel] `json:"messages"`
}

// Parcel is one message of a PeerBatch, with the values that would be headers if it were sent alone.
type Parcel struct {
	Kind        MessageType `json:"kind"`
	RequestID   string      `json:"request_id"`
	Depth       string      `json:"depth,omitzero"`
	Traceparent string      `json:"traceparent,omitzero"`
	Grant       string      `json:"grant,omitzero"`
	Message     Raw         `json:"message"`
}

// Validate checks the batch itself. Each message is checked by its own route.
func (m *PeerBatch) Validate() *Error {
	fits := len(m.Messages) <= MaxBatch
	return First(m.Expect(TypeBatch), Require(fits, "/messages", "may list at most 512 entries"))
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
