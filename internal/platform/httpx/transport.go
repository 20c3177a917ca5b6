package httpx

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
)

// maxRetryAfter keeps a forged or mistaken Retry-After from delaying a message for long.
const maxRetryAfter = 5 * time.Minute

// Outbound is the transport for every outgoing call. It sends imdp's User-Agent unless the request has one, and it
// honours HTTPS_PROXY, HTTP_PROXY and NO_PROXY for hosts other than loopback. RoundTrip follows no redirect.
type Outbound struct {
	*http.Transport
	userAgent string
}

// NewOutbound returns a transport that keeps unused connections open for idle. The version is the program's.
func NewOutbound(tlsConfig *tls.Config, idle time.Duration, version string) *Outbound {
	userAgent := "imdp/" + version
	proxyFor := httpproxy.FromEnvironment().ProxyFunc()
	transport := &http.Transport{
		Proxy: func(request *http.Request) (*url.URL, error) {
			// The library knows "localhost" only in lower case.
			return proxyFor(&url.URL{Scheme: request.URL.Scheme, Host: strings.ToLower(request.URL.Host)})
		},
		ProxyConnectHeader:     http.Header{"User-Agent": {userAgent}},
		OnProxyConnectResponse: explainRefusedTunnel,
		DialContext:            (&net.Dialer{Timeout: 5 * time.Second, KeepAlive: 15 * time.Second}).DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    5 * time.Second,
		ExpectContinueTimeout:  2 * time.Second,
		MaxIdleConnsPerHost:    256,
		IdleConnTimeout:        idle,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		// With this buffer an ordinary message is sent in one write.
		WriteBufferSize: 16 << 10,
	}
	closeSurplusAfterBursts(transport)
	return &Outbound{userAgent: userAgent, Transport: transport}
}

// RoundTrip implements http.RoundTripper.
func (o *Outbound) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Header.Get("User-Agent") == "" {
		// A RoundTripper must not change the caller's request. This copies less than Clone does.
		request = request.WithContext(request.Context())
		request.Header = maps.Clone(request.Header)
		request.Header.Set("User-Agent", o.userAgent)
	}
	return o.Transport.RoundTrip(request)
}

// explainRefusedTunnel names the proxy. The error of net/http would be only the status text, such as "Forbidden".
func explainRefusedTunnel(_ context.Context, proxy *url.URL, connect *http.Request, answer *http.Response) error {
	if answer.StatusCode == http.StatusOK {
		return nil
	}
	return fmt.Errorf("the proxy %s answered %d to CONNECT %s (see HTTPS_PROXY and NO_PROXY)",
		proxy.Host, answer.StatusCode, connect.Host)
}

// ExplainUntrusted adds the likely cause to err if no trusted CA has signed a server's certificate. The server is named
// by its role, such as "issuer". Any other error, and nil, is returned as it is.
func ExplainUntrusted(err error, server string) error {
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return fmt.Errorf("%w; tls.ca, if it is set, replaces the system's CAs, and must hold the %s's CA", err, server)
	}
	return err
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

// RetryAfterSeconds converts the wait that another party asks for, and caps it at maxRetryAfter.
func RetryAfterSeconds(seconds int64) time.Duration {
	return time.Duration(min(max(seconds, 0), int64(maxRetryAfter/time.Second))) * time.Second
}
