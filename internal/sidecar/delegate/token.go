package delegate

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"

	"imdp/internal/platform/httpx"
	"imdp/internal/sidecar/store"
)

// tokenPrefix tells a task's token from the app's, and lets a secret scanner know one.
const tokenPrefix = "imdp_task_"

var tokenEncoding = base64.RawURLEncoding

// token belongs to one attempt at one task. It is signed with the store's secret, so it is never stored and any replica can check it.
func (s *Service) token(t *store.Task) string {
	return s.sign(
		string(t.Ref) + "\n" + strconv.Itoa(t.Attempt) + "\n" + strconv.FormatInt(t.CreatedAt.UnixMilli(), 10),
	)
}

func (s *Service) sign(claim string) string {
	mac := hmac.New(sha256.New, s.store.Secret())
	mac.Write([]byte(claim))
	return tokenPrefix + tokenEncoding.EncodeToString([]byte(claim)) + "." + tokenEncoding.EncodeToString(mac.Sum(nil))
}

// Authenticate returns the task that a token was made for. The task may have ended, but has begun no later attempt.
func (s *Service) Authenticate(ctx context.Context, token string) (*store.Task, error) {
	encoded, _, _ := strings.Cut(strings.TrimPrefix(token, tokenPrefix), ".")
	claim, err := tokenEncoding.DecodeString(encoded)
	if err != nil || !hmac.Equal([]byte(token), []byte(s.sign(string(claim)))) {
		return nil, httpx.BadToken()
	}
	ref, _, _ := strings.Cut(string(claim), "\n")
	t, err := s.store.Task(ctx, store.TaskRef(ref))
	if err != nil {
		return nil, err
	}
	if t == nil || s.token(t) != token {
		return nil, store.ErrAttemptOver()
	}
	return t, nil
}
