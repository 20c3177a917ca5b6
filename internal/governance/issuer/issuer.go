// Package issuer is governance's HTTP client for OpenID Connect issuers, of operators and of users.
package issuer

import (
	"fmt"
	"net/http"
	"net/url"
	"time"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	timeout = 10 * time.Second
	// maxAnswer leaves room for an ID token with thousands of groups.
	maxAnswer = 1 << 20
)

// NewClient returns a client that applies the plaintext rule to each URL that the issuer names or redirects to, and
// limits the time and the size of its answers.
func NewClient(transport http.RoundTripper, allowPlaintext bool) *http.Client {
	return &http.Client{Transport: guardedTransport{transport, allowPlaintext}, Timeout: timeout}
}

type guardedTransport struct {
	next           http.RoundTripper
	allowPlaintext bool
}

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := CheckScheme(request.URL, t.allowPlaintext); err != nil {
		return nil, err
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, httpx.ExplainUntrusted(err, "issuer")
	}
	response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	return response, nil
}

// CheckScheme applies the plaintext rule to a URL that the issuer names.
func CheckScheme(u *url.URL, allowPlaintext bool) error {
	if u.Scheme == "https" || u.Scheme == "http" && (allowPlaintext || config.IsLoopback(u.String())) {
		return nil
	}
	return fmt.Errorf("the issuer names %q, which is not https://; plain text needs `allow_plaintext: true`",
		protocol.Label(u.Redacted()))
}
