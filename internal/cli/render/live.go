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

// Live shows an agent's output on a terminal, and keeps one line below it up to date with the delegation's status.
// Anywhere else, it only reports why the delegation is waiting, and a lost connection to the sidecar.
type Live struct {
	w       io.Writer
	stop    chan struct{}
	drawing sync.WaitGroup

	mu       sync.Mutex
	summary  agentapi.Summary
	progress string
	lost     bool
	// erase is empty if w is not a terminal, or is a dumb one.
	erase string
	// output is nil unless w is a terminal, which may be a dumb one.
	output *outputWriter
}

// NewLive starts the display. Close it before writing anything else.
func NewLive(w io.Writer, summary agentapi.Summary) *Live {
	// The first event repeats the reason and the approval, which are then reported as new.
	summary.WaitingReason = ""
	summary.Approval = nil
	l := &Live{w: w, stop: make(chan struct{}), summary: summary}
	if IsTerminal(w) {
		l.output = &outputWriter{w: w}
		if os.Getenv("TERM") != "dumb" {
			l.erase = eraseLine
			l.drawing.Go(l.draw)
		}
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
			l.remark("Waiting: " + reason)
		}
		if s := event.Status; s.WaitingFor == agentapi.WaitingForApproval && l.summary.Approval == nil {
			l.remark("This is " + waiting(s.WaitingFor, s.Approval) + " (" + approval(s.Approval, s.WaitingFor) + ").")
		}
		l.summary = *event.Status
	case event.Progress != nil:
		l.progress = report(event.Progress)
	case event.Output != nil && l.output != nil:
		if !l.midLine() {
			fmt.Fprint(l.w, l.erase)
		}
		l.output.write(event.Output)
	case event.Lost && !l.lost:
		l.remark("Lost the sidecar; waiting for it to come back.")
	}
	l.lost = event.Lost
}

func (l *Live) midLine() bool { return l.output != nil && l.output.midLine }

// clearLine leaves the cursor at the start of an empty line.
func (l *Live) clearLine() {
	if l.midLine() {
		l.output.endLine()
	}
	fmt.Fprint(l.w, l.erase)
}

func (l *Live) remark(text string) {
	l.clearLine()
	fmt.Fprintln(l.w, plain.Line(text))
}

func (l *Live) draw() {
	began, ticker := time.Now(), time.NewTicker(redrawEvery)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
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
		// Drawing would erase a line of output that is still being written.
		if !l.midLine() {
			fmt.Fprint(l.w, eraseLine+wrapOff+plain.Line(line)+wrapOn)
		}
		l.mu.Unlock()
	}
}

// Close erases the line.
func (l *Live) Close() {
	close(l.stop)
	l.drawing.Wait()
	l.clearLine()
}
