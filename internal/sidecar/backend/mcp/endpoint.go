package mcp

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const eventStream = "text/event-stream"

// errInvalidURL replaces the errors of net/url, which quote the URL with its secrets.
var errInvalidURL = errors.New("the MCP server's URL is not valid")

// endpoint sends HTTP requests to one MCP server, with the manifest's credentials.
type endpoint struct {
	run       manifest.Run
	opts      backend.Options
	transport *httpx.Outbound
}

// do sends one request. It returns the response only if the status is 2xx.
func (e *endpoint) do(
	ctx context.Context, method, url string, header http.Header, body []byte,
) (*http.Response, error) {
	request, err := backend.NewRequest(ctx, e.run, url, body, "")
	if err != nil {
		return nil, errInvalidURL
	}
	request.Method = method
	maps.Copy(request.Header, header)
	response, err := backend.Send(e.transport, request)
	if err != nil || response.StatusCode/100 == 2 {
		return response, err
	}
	refused := &refusal{status: response.StatusCode, body: backend.ErrorBody(response)}
	var m incoming
	if protocol.Unmarshal([]byte(refused.body), &m) == nil && m.Error != nil && m.Error.Code != 0 {
		refused.rpc = m.Error
		refused.body = ""
		refused.hasID = numberOf(m.ID) != 0
	}
	return nil, refused
}

// meansSessionLost reports whether the server refused a request without looking at it, because the session is gone
// or out of date. MCP says 404 for that, but Python's SDK and many TypeScript servers say 400. A server may also
// give either status to a tool's own failure, so the answer must leave no doubt.
func (r *refusal) meansSessionLost(hasSessionID bool) bool {
	words := strings.ToLower(r.Error())
	namesSession := strings.Contains(words, "session") || strings.Contains(words, "not initialized")
	switch {
	case r.status == http.StatusNotFound && hasSessionID:
		return !r.hasID || namesSession
	case r.status != http.StatusBadRequest:
		return false
	case r.rpc != nil && (r.rpc.Code == mcp.CodeHeaderMismatch || r.rpc.Code == mcp.CodeUnsupportedProtocolVersion):
		return true
	}
	return hasSessionID && namesSession && !r.hasID
}
