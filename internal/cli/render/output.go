package render

import (
	"fmt"
	"io"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/plain"
)

// gutter begins each line of an agent's output, so that the agent cannot write what looks like a prompt or a result.
const gutter = "│ "

// outputWriter shows an agent's output on a terminal as it arrives.
type outputWriter struct {
	w io.Writer
	// midLine means that the cursor is after some of the agent's text.
	midLine bool
}

func (o *outputWriter) write(event *agentapi.OutputEvent) {
	if event.Break != nil {
		o.endLine()
		fmt.Fprintf(o.w, "(%s)\n", event.Break.Describe())
		return
	}
	var safe strings.Builder
	for line := range strings.Lines(event.Text) {
		if !o.midLine {
			safe.WriteString(gutter)
		}
		text, ended := strings.CutSuffix(line, "\n")
		// A piece may end between the two characters of a CRLF.
		text = strings.TrimSuffix(text, "\r")
		safe.WriteString(plain.Line(strings.ReplaceAll(text, "\t", "    ")))
		if ended {
			safe.WriteByte('\n')
		}
		o.midLine = !ended
	}
	_, _ = io.WriteString(o.w, safe.String())
}

// endLine moves to a new line, unless the cursor is at the start of one.
func (o *outputWriter) endLine() {
	if o.midLine {
		fmt.Fprintln(o.w)
		o.midLine = false
	}
}
