package agents

import (
	"context"

	"imdp/internal/client/agentapi"
)

// Refunds is the agent of the app refunds. It pays nothing, and its receipt is the context that it was given.
func Refunds(_ context.Context, task *agentapi.Task) *agentapi.Answer {
	return &agentapi.Answer{Data: task.Context}
}
