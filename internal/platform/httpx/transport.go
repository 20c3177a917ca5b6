package httpx

import (
	"crypto/tls"
	"math"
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
		// An ordinary message then leaves in one write.
		WriteBufferSize: 16 << 10,

		MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

// RetryAfter reads an answer's Retry-After, in seconds or as a date. Zero means that it has none.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if value == "" {
		return 0
	}
	if date, err := http.ParseTime(value); err == nil {
		return RetryAfterSeconds(int64(math.Ceil(time.Until(date).Seconds())))
	}
	seconds, _ := strconv.ParseInt(value, 10, 64)
	return RetryAfterSeconds(seconds)
}

// RetryAfterSeconds is how long to wait when another party asks for the given time.
func RetryAfterSeconds(seconds int64) time.Duration {
	return time.Duration(min(max(seconds, 0), int64(maxRetryAfter/time.Second))) * time.Second
}
