package models

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/modelapi"
	"imdp/internal/sidecar/modelclient"
)

// These statuses are not in net/http: nginx's for a client that left, and Anthropic's for overload.
const (
	statusClientClosed = 499
	statusOverloaded   = 529
)

var errAgentLeft = errors.New("the agent does not read the answer")

// relay passes the provider's answer on. It settles the call before the agent has the end of the answer, so an agent
// that ends its task at once is still charged exactly.
func (e *exchange) relay(answer *modelclient.Answer) error {
	status := answer.StatusCode
	if status >= http.StatusMultipleChoices {
		e.code = protocol.CodeProviderFailed
	}
	if showsNoWork(status) {
		e.chargeNothing()
	}
	if status/100 == 3 {
		return e.providerFailed("answered with a redirect, which is not followed; correct its `url`", nil)
	}
	// The key could not be found in a compressed answer, and neither could the usage.
	if encoding := answer.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return e.providerFailed("compressed its answer without being asked to", nil)
	}
	hold := e.Answers.Hold()
	defer hold.Release()
	if strings.HasPrefix(strings.ToLower(answer.Header.Get("Content-Type")), "text/event-stream") {
		return e.relayStream(answer, hold)
	}
	body, err := hold.ReadAnswer(e.context(), answer.Response, e.Limits.MaxBody)
	if err != nil {
		return e.providerFailed("broke off its answer", err)
	}
	e.count = e.call.Endpoint.ReadAnswer(body)
	e.charge()
	maps.Copy(e.w.Header(), answer.Header)
	httpx.Answer{Status: status, Type: answer.Header.Get("Content-Type"), Body: answer.Hide(body)}.SendHeld(e.w, hold)
	return nil
}

// showsNoWork reports whether a status means that the call was turned away. A timeout, a 500 or a 502 may follow work
// that the provider counts.
func showsNoWork(status int) bool {
	switch status {
	case http.StatusRequestTimeout, statusClientClosed:
		return false
	case http.StatusNotImplemented, http.StatusServiceUnavailable, statusOverloaded:
		return true
	}
	return status >= http.StatusMultipleChoices && status < http.StatusInternalServerError
}

// relayStream passes on each event as soon as it is whole. It does not use httpx.Events, because the agent must get the
// provider's own bytes, with the comments that keep a silent stream alive.
func (e *exchange) relayStream(answer *modelclient.Answer, hold *httpx.Hold) error {
	maps.Copy(e.w.Header(), answer.Header)
	e.w.Header().Set("Cache-Control", "no-cache")
	e.w.WriteHeader(answer.StatusCode)
	e.answering = true
	if err := e.write(nil, hold); err != nil {
		return err
	}
	source := bufio.NewReader(answer.Body)
	for {
		event, err := e.nextEvent(source, hold)
		atEnd := err == io.EOF //nolint:errorlint // A reader returns io.EOF itself. A wrapped one is a fault.
		if err != nil && !atEnd {
			return e.providerFailed("broke off its answer", err)
		}
		kind := e.call.Endpoint.ReadEvent(dataOf(event), &e.count)
		last := atEnd || kind == modelapi.EventLast
		if last {
			e.charge()
		}
		// A loop that reads choices[0] of each chunk would fail on a chunk that it did not ask for.
		if kind != modelapi.EventUsage || !e.hidesUsage {
			if err := e.write(answer.Hide(event), hold); err != nil {
				return err
			}
		}
		hold.Return(int64(len(event)))
		if last {
			e.relayRest(answer, source, hold)
			return nil
		}
	}
}

// relayRest passes on what follows the last event, such as a gateway's own [DONE]. Reading to the end also lets the
// connection be used again. The answer is whole, so it is no fault if either side leaves now.
func (e *exchange) relayRest(answer *modelclient.Answer, source *bufio.Reader, hold *httpx.Hold) {
	for {
		event, err := e.nextEvent(source, hold)
		if e.write(answer.Hide(event), hold) != nil || err != nil {
			return
		}
		hold.Return(int64(len(event)))
	}
}

// nextEvent reads up to and including the next blank line. The hold takes room for what it returns.
func (e *exchange) nextEvent(source *bufio.Reader, hold *httpx.Hold) (event []byte, err error) {
	for lineStart := 0; ; {
		piece, err := source.ReadSlice('\n')
		if int64(len(event)+len(piece)) > e.Limits.MaxBody {
			return nil, httpx.ErrAnswerTooLarge
		}
		if err := hold.Take(e.context(), int64(len(piece))); err != nil {
			return nil, err
		}
		event = append(event, piece...)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if line := string(event[lineStart:min(lineStart+2, len(event))]); err != nil || line == "\n" || line == "\r\n" {
			return event, err
		}
		lineStart = len(event)
	}
}

// dataOf returns the data of an event.
func dataOf(event []byte) (data []byte) {
	var lines [][]byte
	for line := range bytes.Lines(event) {
		if rest, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			lines = append(lines, bytes.TrimSpace(rest))
		}
	}
	if len(lines) == 1 {
		return lines[0]
	}
	return bytes.Join(lines, []byte("\n"))
}

// write sends data to the agent at once.
func (e *exchange) write(data []byte, hold *httpx.Hold) error {
	control := http.NewResponseController(e.w)
	if hold.Write(e.w, data) != nil || control.Flush() != nil {
		return errAgentLeft
	}
	// The provider may now be silent for longer than a write may take.
	_ = control.SetWriteDeadline(time.Time{})
	return nil
}

// endStream tells the agent why its stream ends early, in the event that both vendors' SDKs raise as an error.
func (e *exchange) endStream(fault *protocol.Error) {
	_ = e.write(fmt.Appendf(nil, "event: error\ndata: %s\n\n", refusal(e.call.Vendor, fault).Body), nil)
}
