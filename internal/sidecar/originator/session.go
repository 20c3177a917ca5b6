package originator

import (
	"context"
	"slices"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// TurnsOfSession lists the caller's newest delegations of one capability and delegate that have the given
// Submission.Session, oldest first.
func (s *Service) TurnsOfSession(
	ctx context.Context, caller Caller, delegate, capabilityID, name string,
) (turns []agentapi.Summary, err error) {
	filter := store.Filter{Peer: delegate, CapabilityID: capabilityID, Limit: 2 * protocol.MaxTurns}
	rows, err := s.store.Session(ctx, caller.Task, name, filter)
	for _, d := range slices.Backward(rows) {
		if caller.maySee(d) {
			turns = append(turns, s.summary(d))
		}
	}
	return turns, err
}

// ByIdempotencyKey returns the caller's delegation that holds a key, or nil.
func (s *Service) ByIdempotencyKey(ctx context.Context, caller Caller, key string) (*agentapi.Summary, error) {
	d, err := s.store.DelegationByKey(ctx, caller.scopedKey(key))
	if d == nil || err != nil {
		return nil, err
	}
	return new(s.summary(d)), nil
}

// scopedKey returns an idempotency key as it is stored. The app and each task have their own set of keys.
func (c Caller) scopedKey(key string) string {
	if c.Task == nil {
		return "\n" + key
	}
	return string(c.Task.Ref) + "\n" + key
}
