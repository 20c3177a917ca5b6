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

// keepAlive is how long a stream may be silent, which is less than proxies commonly allow.
const keepAlive = 15 * time.Second

// events streams a delegation as server-sent events, starting with how it stands. So a client that reconnects needs no event id.
func (a *API) events(w http.ResponseWriter, r *http.Request, caller originator.Caller) error {
	stream := &eventStream{w: w}
	for {
		began := time.Now()
		d, err := a.Originator.Follow(r.Context(), caller, pathID(r), keepAlive, stream.update)
		switch {
		case err != nil && !stream.open:
			return err
		case d != nil && d.Status.Ended():
			stream.update(d)
			stream.send("event: %s\ndata: %s\n\n", agentapi.EventEnd, protocol.Marshal(d))
			return nil
		case d == nil || time.Since(began) < keepAlive:
			// The store failed, or the sidecar is stopping. With no end event, the client knows to come back.
			return nil
		}
		stream.send(": keep-alive\n\n")
	}
}

type eventStream struct {
	w    http.ResponseWriter
	open bool
	// These are what the client has been told.
	status     protocol.Status
	waitingFor agentapi.WaitingFor
	report     *protocol.Report
}

// update sends what is new in d. The last report goes before the status that ends the delegation.
func (s *eventStream) update(d *agentapi.Delegation) {
	if !d.Status.Ended() {
		s.sendStatus(d)
	}
	if d.Progress != nil && (s.report == nil || d.Progress.Sequence > s.report.Sequence) {
		s.report = d.Progress
		s.send("event: %s\ndata: %s\n\n", agentapi.EventProgress, protocol.Marshal(d.Progress))
	}
	s.sendStatus(d)
}

func (s *eventStream) sendStatus(d *agentapi.Delegation) {
	if d.Status != s.status || d.WaitingFor != s.waitingFor {
		s.status, s.waitingFor = d.Status, d.WaitingFor
		s.send("event: %s\ndata: %s\n\n", agentapi.EventStatus, protocol.Marshal(&d.Summary))
	}
}

// send ignores errors: a client that has gone cancels the request's context.
func (s *eventStream) send(format string, args ...any) {
	if !s.open {
		s.open = true
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("Cache-Control", "no-store")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	event := fmt.Appendf(nil, format, args...)
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(keepAlive + httpx.TransferTime(len(event))))
	_, _ = s.w.Write(event)
	_ = control.Flush()
}
