package backend

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/httpx"
)

const (
	// IdleTime is how long a connection to an agent is kept. It is shorter than common servers keep one (gunicorn 2 s,
	// uvicorn and Node 5 s), because a task written to a connection that the agent is closing counts as interrupted.
	IdleTime = time.Second
	// MaxCause is how much is kept of an error answer's body, or of a program's standard error.
	MaxCause = 4 << 10
	// errorBodyTime is how long the body of an error answer may take to arrive.
	errorBodyTime = 2 * time.Second
)

// errNoResponse marks the error of a request whose connection ended before the first byte of a response.
var errNoResponse = errors.New("the agent sent no response")

// NewRequest makes a POST of a JSON body, or a GET if body is nil. It has the headers of run, and the traceparent
// unless that is empty. The error is a *NotStarted.
func NewRequest(
	ctx context.Context, run manifest.Run, url string, body []byte, traceparent string,
) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return nil, &NotStarted{Cause: err}
	}
	if body != nil {
		request.Method = http.MethodPost
		request.Header.Set("Content-Type", httpx.JSON)
	}
	if traceparent != "" {
		request.Header.Set("Traceparent", traceparent)
	}
	maps.Copy(request.Header, run.Headers)
	if run.Token != "" {
		request.Header.Set("Authorization", "Bearer "+string(run.Token))
	}
	return request, nil
}

// Send sends a request to an agent, and applies the rule for when work may be tried again:
//
//   - No connection, status 429, or status 503 with Retry-After: the error is a *NotStarted.
//   - A broken connection, or status 502, 504 or a bare 503: the error is a plain one, which means interrupted. A
//     proxy gives these answers when it stops waiting, while the agent behind it works on.
//   - A refused TLS handshake: the error is a Failure, because waiting does not fix it.
//
// Any other response is returned. Redirects are not followed.
func Send(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	var connected, answered atomic.Bool
	trace := &httptrace.ClientTrace{
		// The transport asks for a second connection only if nothing was written to the first.
		GetConn:              func(string) { connected.Store(false) },
		GotConn:              func(httptrace.GotConnInfo) { connected.Store(true) },
		GotFirstResponseByte: func() { answered.Store(true) },
	}
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	switch {
	case err != nil && isTLSRefusal(err):
		return nil, SetupFault("the TLS handshake with the agent failed: %v", err)
	case err != nil && !connected.Load():
		return nil, &NotStarted{Cause: err}
	case err != nil && !answered.Load():
		return nil, fmt.Errorf("%w: %w", errNoResponse, err)
	case err != nil:
		return nil, err
	}
	if strings.EqualFold(response.Header.Get("Content-Encoding"), "gzip") {
		// Some servers compress without being asked. Limits apply to what comes out.
		response.ContentLength = -1
		response.Body = &gzipBody{ReadCloser: response.Body}
	}
	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests,
		status == http.StatusServiceUnavailable && response.Header.Get("Retry-After") != "":
		response.Body.Close()
		return nil, &NotStarted{RetryAfter: httpx.RetryAfter(response.Header), Cause: &StatusError{Status: status}}
	case status == http.StatusBadGateway, status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout:
		return nil, &StatusError{Status: status, Body: ErrorBody(response)}
	}
	return response, nil
}

// gzipBody decompresses a body. It reads nothing until it is read itself, because a stream may be silent at first.
type gzipBody struct {
	io.ReadCloser
	plain *gzip.Reader
}

func (b *gzipBody) Read(buffer []byte) (int, error) {
	if b.plain == nil {
		plain, err := gzip.NewReader(b.ReadCloser)
		if err != nil {
			return 0, err
		}
		b.plain = plain
	}
	return b.plain.Read(buffer)
}

// isTLSRefusal reports whether one side refused the other's certificate, or the server does not speak TLS.
func isTLSRefusal(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	// crypto/tls has no exported type for an alert from the server.
	alert, _ := errors.AsType[*net.OpError](err)
	refused := alert != nil && alert.Op == "remote error" && isHandshakeAlert(alert.Err.Error())
	return untrusted || notTLS || refused
}

func isHandshakeAlert(text string) bool {
	return strings.Contains(text, "certificate") || strings.Contains(text, "handshake") ||
		strings.Contains(text, "protocol version") || strings.Contains(text, "unrecognized name")
}

// StatusError says that an agent, or a proxy in front of it, answered that it is busy or cannot be reached.
type StatusError struct {
	Status int
	// Body may quote the task, so the error is only for the operator.
	Body string
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("the agent answered %d %s: %s", e.Status, http.StatusText(e.Status), e.Body)
	return strings.TrimSuffix(text, ": ")
}

// ErrorBody reads the start of an error answer's body, and closes it.
func ErrorBody(response *http.Response) string {
	defer response.Body.Close()
	timer := time.AfterFunc(errorBodyTime, func() { response.Body.Close() })
	defer timer.Stop()
	body, _ := io.ReadAll(io.LimitReader(response.Body, MaxCause))
	return Excerpt(body)
}

// BadStatus explains an unexpected HTTP status. Setting is the key of the manifest that holds the URL. The message
// leaves out the body, because frameworks quote the request in it.
func BadStatus(who, setting string, status int) Failure {
	hint := ""
	switch {
	case status/100 == 3 || status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		hint = fmt.Sprintf(" (check %s, and its trailing slash; redirects are not followed)", setting)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		hint = " (check run.token and run.headers)"
	}
	return AgentFault("%s answered %d %s%s", who, status, http.StatusText(status), hint)
}

// IsEventStream reports whether the response is a stream of server-sent events.
func IsEventStream(response *http.Response) bool {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	return mediaType == "text/event-stream"
}
