package delegate

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/store"
)

// tokenPrefix distinguishes a task's token from the app's, and lets a secret scanner recognise it.
const tokenPrefix = "imdp_task_"

var tokenEncoding = base64.RawURLEncoding

// token returns the token for the task's current attempt. It is signed with the store's secret, so it does not have
// to be stored and any replica can check it.
func (s *Service) token(t *store.Task) string {
	return s.sign(fmt.Sprintf("%s\n%d\n%d", t.Ref, t.Attempt, t.CreatedAt.UnixMilli()))
}

func (s *Service) sign(claim string) string {
	mac := hmac.New(sha256.New, s.store.Secret())
	mac.Write([]byte(claim))
	return tokenPrefix + tokenEncoding.EncodeToString([]byte(claim)) + "." + tokenEncoding.EncodeToString(mac.Sum(nil))
}

// Authenticate returns the task that a token was made for. The task may have ended, but a token is
// refused once a later attempt has begun.
func (s *Service) Authenticate(ctx context.Context, token string) (*store.Task, error) {
	claim, ref := claimOf(token)
	if claim == "" || !hmac.Equal([]byte(token), []byte(s.sign(claim))) {
		return nil, httpx.BadToken()
	}
	t, err := s.store.Task(ctx, ref)
	if err != nil {
		return nil, err
	}
	if t == nil || s.token(t) != token {
		return nil, store.ErrAttemptOver()
	}
	return t, nil
}

// claimOf returns what a token claims, and the task that this names. It does not check the signature.
func claimOf(token string) (claim string, ref store.TaskRef) {
	encoded, _, _ := strings.Cut(strings.TrimPrefix(token, tokenPrefix), ".")
	decoded, err := tokenEncoding.DecodeString(encoded)
	if err != nil {
		return "", ""
	}
	claim = string(decoded)
	name, _, _ := strings.Cut(claim, "\n")
	return claim, store.TaskRef(name)
}
