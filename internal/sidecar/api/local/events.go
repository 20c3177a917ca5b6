package local

import (
	"fmt"
	"net/http"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// keepAlive is the longest that a stream stays silent. It is less than the idle timeout of common proxies.
const keepAlive = 15 * time.Second

// events streams a delegation as server-sent events. The stream starts with the current state, so only the events
// of its output need ids.
func (a *API) events(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	stream := &eventStream{w: w, hold: caller.Hold}
	follower := &originator.Follower{
		After: r.Header.Get("Last-Event-ID"),
		Changed: func(d *agentapi.Delegation) {
			stream.writeChanges(d)
			stream.flush()
		},
		Output: func(events []agentapi.OutputEvent) {
			stream.writeOutput(events)
			stream.flush()
		},
	}
	for {
		began := time.Now()
		d, err := a.Originator.Stream(r.Context(), caller, pathID(r), keepAlive, follower)
		switch {
		case err != nil && !stream.started:
			return err
		case d != nil && d.Status.Ended():
			stream.writeChanges(d)
			data := protocol.Marshal(d)
			keepOneCopy(caller.Hold, data)
			// The server flushes after the hold is released.
			stream.writeEvent(agentapi.EventEnd, data)
			return nil
		case d == nil || time.Since(began) < keepAlive:
			// The store failed, or the sidecar is stopping. With no end event, the client knows to reconnect.
			return nil
		}
		stream.write([]byte(": keep-alive\n\n"))
		stream.flush()
	}
}

// eventStream writes the events of one delegation. It ignores write errors, because a client that has gone also
// cancels the request's context.
type eventStream struct {
	w       http.ResponseWriter
	hold    *httpx.Hold
	started bool
	// These are what the client has been told.
	state  streamState
	report *protocol.Report
}

// streamState holds the fields whose change causes a status event.
type streamState struct {
	status        protocol.Status
	waitingFor    agentapi.WaitingFor
	waitingReason string
}

// writeChanges writes what is new in d. The last report goes before the status that ends the delegation.
func (s *eventStream) writeChanges(d *agentapi.Delegation) {
	if !d.Status.Ended() {
		s.writeStatus(d)
	}
	if d.Progress != nil && (s.report == nil || d.Progress.Sequence > s.report.Sequence) {
		s.report = d.Progress
		s.writeEvent(agentapi.EventProgress, protocol.Marshal(d.Progress))
	}
	s.writeStatus(d)
}

func (s *eventStream) writeStatus(d *agentapi.Delegation) {
	state := streamState{status: d.Status, waitingFor: d.WaitingFor, waitingReason: d.WaitingReason}
	if state != s.state {
		s.state = state
		s.writeEvent(agentapi.EventStatus, protocol.Marshal(&d.Summary))
	}
}

func (s *eventStream) writeOutput(events []agentapi.OutputEvent) {
	var text []byte
	for _, event := range events {
		name := agentapi.EventOutput
		var data any = agentapi.Output{Text: event.Text}
		if event.Break != nil {
			name, data = agentapi.EventOutputBreak, event.Break
		}
		text = fmt.Appendf(text, "event: %s\nid: %s\ndata: %s\n\n", name, event.ID, protocol.Marshal(data))
	}
	s.write(text)
}

// writeEvent writes one event, without copying its data. The data must be one line.
func (s *eventStream) writeEvent(name string, data []byte) {
	s.write([]byte("event: " + name + "\ndata: "))
	s.write(data)
	s.write([]byte("\n\n"))
}

func (s *eventStream) write(text []byte) {
	if !s.started {
		s.started = true
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("Cache-Control", "no-store")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	_ = s.hold.Write(s.w, text)
}

func (s *eventStream) flush() { _ = s.hold.Flush(s.w, keepAlive) }
