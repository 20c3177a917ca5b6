package render

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/mattn/go-isatty"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/plain"
)

const (
	// redrawEvery is also how long a delegation must take before anything is drawn.
	redrawEvery = 200 * time.Millisecond
	eraseLine   = "\r\x1b[K"
	// Line wrapping is turned off while drawing. The terminal then cuts a long line, and erasing one row removes all of
	// it.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}

// Live keeps one line of a terminal up to date with a delegation's status. If the output is not a terminal, it only
// reports why the delegation is waiting, and a lost connection to the sidecar.
type Live struct {
	w       io.Writer
	stop    chan struct{}
	drawing sync.WaitGroup

	mu       sync.Mutex
	summary  agentapi.Summary
	progress string
	lost     bool
	// erase is empty if the output is not a terminal.
	erase string
}

// NewLive starts the display. Close it before writing anything else.
func NewLive(w io.Writer, summary agentapi.Summary) *Live {
	// The first event repeats the reason and the approval, which are then reported as new.
	summary.WaitingReason = ""
	summary.Approval = nil
	l := &Live{w: w, stop: make(chan struct{}), summary: summary}
	if IsTerminal(w) && os.Getenv("TERM") != "dumb" {
		l.erase = eraseLine
		l.drawing.Go(l.draw)
	}
	return l
}

// See takes in one event.
func (l *Live) See(event localclient.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case event.Status != nil:
		if reason := event.Status.WaitingReason; l.erase == "" && reason != "" && reason != l.summary.WaitingReason {
			fmt.Fprintln(l.w, "Waiting:", plain.Line(reason))
		}
		if s := event.Status; s.WaitingFor == agentapi.WaitingForApproval && l.summary.Approval == nil {
			line := fmt.Sprintf(
				"This is %s (%s).",
				waiting(s.WaitingFor, s.Approval),
				approval(s.Approval, s.WaitingFor),
			)
			fmt.Fprintln(l.w, l.erase+plain.Line(line))
		}
		l.summary = *event.Status
	case event.Progress != nil:
		l.progress = report(event.Progress)
	case !l.lost:
		fmt.Fprintf(l.w, "%sLost the sidecar; waiting for it to come back.\n", l.erase)
	}
	l.lost = event.Lost
}

func (l *Live) draw() {
	began, ticker := time.Now(), time.NewTicker(redrawEvery)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			fmt.Fprint(l.w, eraseLine)
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		status := state(l.summary.Status, l.summary.WaitingFor, l.summary.Approval)
		if l.lost {
			status = "reconnecting"
		}
		line := fmt.Sprintf("%s at %s  %s  %s  %s", l.summary.CapabilityID, l.summary.Delegate, status,
			time.Since(began).Truncate(time.Second), cmp.Or(l.summary.WaitingReason, l.progress))
		fmt.Fprint(l.w, eraseLine+wrapOff+plain.Line(line)+wrapOn)
		l.mu.Unlock()
	}
}

// Close erases the line.
func (l *Live) Close() {
	close(l.stop)
	l.drawing.Wait()
}
