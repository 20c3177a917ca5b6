package originator

import (
	"context"

	"imdp/internal/client/agentapi"
)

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
