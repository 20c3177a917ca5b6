package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

const (
	// postTimeout is within the range that Standard Webhooks recommends, and shorter than outbox.ClaimTime.
	postTimeout = 15 * time.Second
	// maxAnswer is how much of an answer is read, so that its connection can be used again.
	maxAnswer = 64 << 10
	// maxCause bounds an error, which may quote a malformed answer.
	maxCause = 512
)

// refusal is an answer other than 2xx.
type refusal struct {
	status     int
	retryAfter time.Duration
}

func (r *refusal) Error() string {
	if r.status/100 == 3 {
		return fmt.Sprintf("answered %d, and redirects are not followed; give the final URL", r.status)
	}
	return fmt.Sprintf("answered %d", r.status)
}

// post makes one try. Its error holds nothing of the receiver's URL.
func post(ctx context.Context, transport http.RoundTripper, r config.Receiver, n notify.Notification) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	request, err := signedRequest(ctx, r, n)
	if err != nil {
		// The error may quote the URL. The config has checked both values, so this is not expected.
		return errors.New("the URL or the secret cannot be used")
	}
	answer, err := transport.RoundTrip(request)
	if err != nil {
		cause := withoutURL(httpx.ExplainUntrusted(err, "receiver").Error(), request.URL)
		return errors.New(protocol.Clip(cause, maxCause))
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, maxAnswer)
	if answer.StatusCode/100 != 2 {
		return &refusal{answer.StatusCode, httpx.RetryAfter(answer.Header)}
	}
	return nil
}

func signedRequest(ctx context.Context, r config.Receiver, n notify.Notification) (*http.Request, error) {
	signer, err := standardwebhooks.NewWebhookRaw([]byte(r.Key))
	if err != nil {
		return nil, err
	}
	now := time.Now()
	signature, err := signer.Sign(n.ID, now, n.Body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(r.URL), bytes.NewReader(n.Body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(standardwebhooks.HeaderWebhookID, n.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, nil
}

// withoutURL removes the parts of u from the text of an error. Some services have their secret in the host name.
func withoutURL(text string, u *url.URL) string {
	if path := u.RequestURI(); path != "/" {
		text = strings.ReplaceAll(text, path, "[path]")
	}
	return strings.ReplaceAll(text, u.Hostname(), "[host]")
}
