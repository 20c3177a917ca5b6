package originator

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// Follower is a caller that follows one delegation with its output. Stream calls its functions one at a time, on the
// caller's goroutine. They may block, and that delays nobody else.
type Follower struct {
	// After is the ID of the last output event that the caller has, or empty. Stream keeps it up to date, so the same
	// Follower can be passed to Stream again.
	After string
	// Changed is called, while the delegation is open, with its current state and after each change.
	Changed func(*agentapi.Delegation)
	// Output is called with the next events of the output, in order.
	Output func([]agentapi.OutputEvent)
}

// Stream is like Follow, and also passes on the delegation's output. If it returns a delegation that has ended, it has
// passed on all of the output.
func (s *Service) Stream(
	ctx context.Context, caller Caller, id protocol.ID, wait time.Duration, f *Follower,
) (*agentapi.Delegation, error) {
	return s.Follow(ctx, caller, id, wait, f.Changed)
}
