package httpx

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOutboundUsesTheProxyOffLoopback(t *testing.T) {
	seen := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Method + " " + r.RequestURI + " " + r.UserAgent()
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	t.Setenv("HTTP_PROXY", proxy.URL)
	t.Setenv("HTTPS_PROXY", proxy.URL)
	t.Setenv("NO_PROXY", "direct.invalid")
	transport := NewOutbound(nil, time.Minute, "1.2.3")
	defer transport.CloseIdleConnections()
	// Every connection goes to the test's server, which can tell a direct request by its bare path.
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", proxy.Listener.Addr().String())
	}

	for url, want := range map[string]string{
		"http://peer.invalid/x":   "GET http://peer.invalid/x imdp/1.2.3",
		"https://peer.invalid/x":  "CONNECT peer.invalid:443 imdp/1.2.3",
		"http://direct.invalid/x": "GET /x imdp/1.2.3",
		"http://LocalHost/x":      "GET /x imdp/1.2.3",
		proxy.URL + "/x":          "GET /x imdp/1.2.3",
	} {
		connected := false
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected = true }}
		ctx := httptrace.WithClientTrace(t.Context(), trace)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		require.NoError(t, err)
		response, err := transport.RoundTrip(request)
		assert.Equal(t, want, <-seen)
		if request.URL.Scheme == "https" {
			assert.ErrorContains(t, err, "answered 403 to CONNECT peer.invalid:443")
			assert.False(t, connected, "back ends rely on this to know that no work has started")
		} else if assert.NoError(t, err) {
			response.Body.Close()
		}
	}
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "3": 3 * time.Second, "999999": maxRetryAfter, "Mon, 04 May 2020 10:00:00 GMT": 0,
	} {
		assert.Equal(t, want, RetryAfter(http.Header{"Retry-After": {value}}), value)
	}
}
