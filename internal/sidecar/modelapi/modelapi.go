// Package modelapi knows the model APIs of OpenAI and Anthropic as far as metering needs: what a request asks for,
// how to set its model and its limit, where an answer has its usage, and the shape of an error. It does no I/O.
// Each vendor has a file. The rest is what they share.
package modelapi

import (
	"net/http"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// Vendor describes one vendor's API.
type Vendor struct {
	API config.ModelAPI
	// Endpoints are all that the sidecar serves.
	Endpoints []Endpoint
	// Headers are the request headers that choose a version of the API, and so pass to the provider.
	Headers []string
	// Authorize adds what a provider needs to accept a request. The key may be empty.
	Authorize func(header http.Header, key string)
	// Error returns the body of an error that has the given status.
	Error func(status int, err *protocol.Error) []byte
}

// Vendors returns the APIs that can be metered.
func Vendors() []Vendor { return []Vendor{openAI(), anthropic()} }

// Endpoint is one operation of a vendor's API.
type Endpoint struct {
	// Path is below the base URL. The requests of a POST name a model, and those of a GET have no body.
	Method, Path string
	// Query lists the parameters that it takes.
	Query []string

	// limits are the fields that limit the output. The first is added to a request that has none of them.
	limits []string
	// minOutput is the least limit that the provider accepts.
	minOutput int64
	// zeroFillsCache means that a limit of 0 asks the provider to cache the input and write nothing.
	zeroFillsCache bool
	// streamsUsageOnRequest means that a stream has usage only if stream_options asks for it.
	streamsUsageOnRequest bool
	isClientTool          func(tool) bool
	// readAnswer is nil if calls are free, and readEvent is nil if answers are never streamed.
	readAnswer func(body []byte, count *Count)
	readEvent  func(data []byte, count *Count) Event
}

// Metered reports whether calls cost tokens.
func (e *Endpoint) Metered() bool { return e.readAnswer != nil }

// Count is what a provider has said of a call's usage so far.
type Count struct {
	protocol.ModelUsage
	// Complete means that both the input and the output are known.
	Complete bool
}

// Event is what an event of a stream means to the meter.
type Event int

// The kinds of event.
const (
	EventOther Event = iota
	// EventUsage has nothing but usage.
	EventUsage
	// EventLast ends the answer.
	EventLast
)

// ReadAnswer returns the usage of an answer that is not streamed.
func (e *Endpoint) ReadAnswer(body []byte) (count Count) {
	if e.readAnswer != nil {
		e.readAnswer(body, &count)
	}
	return count
}

// ReadEvent takes the data of a stream's next event, and updates count if it has usage.
func (e *Endpoint) ReadEvent(data []byte, count *Count) Event {
	if e.readEvent == nil {
		return EventOther
	}
	return e.readEvent(data, count)
}

// validCounts reports whether a provider can have meant these counts.
func validCounts(counts ...int64) bool {
	for _, n := range counts {
		if n < 0 || n > protocol.MaxTokenCount {
			return false
		}
	}
	return true
}

// valueOf returns 0 for a count that is absent.
func valueOf(count *int64) int64 {
	if count == nil {
		return 0
	}
	return *count
}
