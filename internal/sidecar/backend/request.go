package backend

import (
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"imdp/internal/platform/httpx"
)

// IdleTime is shorter than common servers keep an idle connection (gunicorn 2 s, uvicorn and Node 5 s).
// A task written to a connection that the agent is closing would have to count as interrupted.
const IdleTime = time.Second

// StartWork sends a request that sets work going. Its error is a *NotStarted if no connection was made, or the answer is 429 or 503.
func StartWork(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	response, err := transport.RoundTrip(
		request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
			// The transport asks for a second connection only if nothing was written to the first.
			GetConn: func(string) { connected.Store(false) },
			GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
		})),
	)
	switch {
	case err != nil && !connected.Load():
		return nil, &NotStarted{Cause: err}
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusTooManyRequests || response.StatusCode == http.StatusServiceUnavailable:
		response.Body.Close()
		return nil, &NotStarted{
			RetryAfter: httpx.RetryAfter(response.Header),
			Cause:      fmt.Errorf("the agent answered %d", response.StatusCode),
		}
	}
	return response, nil
}

func StatusHint(status int) string {
	switch {
	case status/100 == 3:
		return " (redirects are not followed: check run.http, and its trailing slash)"
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return " (check run.token)"
	}
	return ""
}
