package httpapi

import (
	"crypto/tls"
	"net"
	"net/http"
	"strconv"
	"time"
)

// maxRetryAfter keeps a forged or mistaken Retry-After from parking a message for long.
const maxRetryAfter = 5 * time.Minute

// NewTransport makes a transport that keeps connections warm for idle. It uses no
// proxy from the environment, and used through RoundTrip it follows no redirect.
func NewTransport(tlsConfig *tls.Config, idle time.Duration) *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second, KeepAlive: 15 * time.Second}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: 5 * time.Second,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     idle,
		DisableCompression:  true,

		MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

// RetryAfter reads an answer's Retry-After, in seconds or as a date. Zero means that it has none.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	var wait time.Duration
	if seconds, err := strconv.ParseInt(value, 10, 32); err == nil {
		wait = time.Duration(seconds) * time.Second
	} else if date, err := http.ParseTime(value); err == nil {
		wait = time.Until(date)
	}
	return min(max(wait, 0), maxRetryAfter)
}
