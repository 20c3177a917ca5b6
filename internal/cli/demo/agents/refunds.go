package agents

import (
	"context"
	"net/http"

	"imdp/internal/client/agentapi"
)

// Refunds is the agent of the app refunds. It pays nothing, and its receipt is the context that it was given. It also
// serves DraftReply.
func Refunds(transport http.RoundTripper) Work {
	return func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		if task.CapabilityID == DraftReply {
			return draft(ctx, transport, task)
		}
		return &agentapi.Answer{Data: task.Context}
	}
}
