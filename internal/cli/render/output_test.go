package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
)

func TestOutputIsShownAsPlainTextBehindAGutter(t *testing.T) {
	var screen strings.Builder
	o := outputWriter{w: &screen}
	for _, piece := range []string{"one ", "line\r", "\n\n\tand\x1b[2J", "\rmore\u202e"} {
		o.write(&agentapi.OutputEvent{Text: piece})
	}
	o.write(&agentapi.OutputEvent{Break: &agentapi.OutputBreak{Reason: agentapi.BreakNewAttempt}})
	o.write(&agentapi.OutputEvent{Text: "anew"})
	o.endLine()
	o.endLine()
	const want = "│ one line\n│ \n│     and\\x1b[2J\\rmore\\u202e\n(the agent has started again)\n│ anew\n"
	assert.Equal(t, want, screen.String())
}
