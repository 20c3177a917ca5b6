package originator

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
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

// lockKey makes the requests with one idempotency key take turns, so that the second finds the first one's delegation
// before it has sent a REQUEST of its own.
func (s *Service) lockKey(ctx context.Context, key string) (unlock func(), err error) {
	if key == "" {
		return func() {}, nil
	}
	mine := make(chan struct{})
	for {
		holder, held := s.lockedKeys.LoadOrStore(key, mine)
		if !held {
			return func() {
				s.lockedKeys.Delete(key)
				close(mine)
			}, nil
		}
		select {
		case <-holder.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// findRepeated returns the delegation that holds the draft's idempotency key, or nil if there is none. It is an error
// if that delegation was made by a different request.
func (s *Service) findRepeated(
	ctx context.Context, caller Caller, admit store.Admission, draft *draft,
) (*agentapi.Delegation, error) {
	if admit.IdempotencyKey == "" {
		return nil, nil
	}
	earlier, err := s.store.DelegationByKey(ctx, admit.IdempotencyKey)
	if earlier == nil {
		return nil, err
	}
	if earlier.Terms.RequestSHA256 != draft.Terms.RequestSHA256 {
		return nil, protocol.Errorf(protocol.CodeDelegationConflict,
			"this Idempotency-Key was used for another request, which made %s", earlier.ID)
	}
	if err := s.checkRefreshedToken(ctx, earlier, draft); err != nil {
		return nil, err
	}
	return s.Wait(ctx, caller, earlier.ID, 0)
}

func requestDigest(request agentapi.Request) string {
	// The context is hashed separately so that it is not copied.
	given := request.Context
	request.Context = nil
	if request.UserToken != "" {
		// A refreshed token for the same user makes the same request.
		request.UserToken = protocol.UserToken("subject " + request.UserToken.ClaimedSubject())
	}
	hash := sha256.New()
	hash.Write(protocol.Marshal(&request))
	hash.Write(given)
	return hex.EncodeToString(hash.Sum(nil))
}
