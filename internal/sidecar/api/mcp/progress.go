package mcp

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
)

// metaEvent is the member of a progress notification's _meta that marks it as a part of the agent's output.
const metaEvent = "imdp/event"

// listener is told of what happens to an open delegation. It may get the same status twice.
type listener struct {
	// onEvent may be nil if the caller does not wait.
	onEvent func(localclient.Event)
	// wantsOutput is false if onEvent would ignore the output, which then need not be fetched.
	wantsOutput bool
}

// progressOf returns a listener that passes reports and output on to the client, if it asked for progress. MCP has no
// other way to send a part of a result early.
func progressOf(ctx context.Context, request *mcp.CallToolRequest) listener {
	token := request.Params.GetProgressToken()
	// MCP requires a figure that rises with every notification, but a report need not have one, and output has none.
	const smallestStep = 1.0 / (1 << 20)
	var progress, total float64
	notify := func(message string, fraction *float64, meta mcp.Meta) {
		progress += smallestStep
		if fraction != nil {
			progress = max(progress, *fraction*100)
		}
		if fraction != nil || total > 0 {
			total = max(100, progress)
		}
		// If this fails the client has gone, and the result remains the answer.
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{
			Meta:          meta,
			ProgressToken: token,
			Message:       message,
			Progress:      progress,
			Total:         total,
		})
	}
	sequence := int64(-1)
	return listener{wantsOutput: token != nil, onEvent: func(event localclient.Event) {
		switch output, report := event.Output, event.Progress; {
		case token == nil:
		case output != nil && output.Break != nil:
			meta := mcp.Meta{metaEvent: agentapi.EventOutputBreak, "imdp/reason": output.Break.Reason}
			notify(output.Break.Describe(), nil, meta)
		case output != nil:
			notify(output.Text, nil, mcp.Meta{metaEvent: agentapi.EventOutput})
		case report != nil && report.Sequence > sequence:
			sequence = report.Sequence
			notify(report.Message, report.Fraction, nil)
		}
	}}
}
