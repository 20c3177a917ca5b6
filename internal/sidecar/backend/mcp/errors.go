package mcp

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const who = "the MCP server"

// errSessionLost means that the session had ended before the server took a request, so the request can be sent
// again in a new session.
var errSessionLost = errors.New("the MCP server did not keep its session")

// refusal is a server's "no": a JSON-RPC error, an HTTP status that is not 2xx, or both.
type refusal struct {
	rpc    *jsonrpc.Error
	status int
	// body is the start of an HTTP body that is not JSON-RPC.
	body string
	// hasID means that the HTTP body is a response to the request, so the server has read the request.
	hasID bool
}

// Error quotes the body, so it suits a handshake, in which the server has seen no task.
func (r *refusal) Error() string {
	return strings.TrimSuffix(r.summary()+": "+r.body, ": ")
}

func (r *refusal) summary() string {
	if r.status == 0 {
		return backend.RPCFault(who, r.rpc.Code, r.rpc.Message).Error()
	}
	text := backend.BadStatus(who, "run.mcp.url", r.status).Error()
	if r.rpc != nil {
		text += fmt.Sprintf(", with error %d: %s", r.rpc.Code, r.rpc.Message)
	}
	return text
}

// rejectsRevision reports whether the server said that it does not speak the revision of MCP that was tried.
func (r *refusal) rejectsRevision() bool {
	return r.rpc != nil &&
		(r.rpc.Code == jsonrpc.CodeMethodNotFound || r.rpc.Code == mcp.CodeUnsupportedProtocolVersion)
}

// rejectsMethod reports whether the server seems not to serve this HTTP method at its URL. A server that has only
// the HTTP+SSE transport answers a POST in this way.
func (r *refusal) rejectsMethod() bool {
	wantsCredentials := r.status == http.StatusUnauthorized || r.status == http.StatusForbidden
	noRoute := r.status == http.StatusNotFound || r.status == http.StatusMethodNotAllowed
	return noRoute || r.status/100 == 4 && r.rpc == nil && !wantsCredentials
}

// asFailure turns the refusal of a tools/call into the failure of its task. Other errors stay as they are.
// An HTTP body goes only to the operator, because frameworks quote the request in it.
func asFailure(err error) error {
	if refused, ok := errors.AsType[*refusal](err); ok {
		failure := backend.AgentFault("%s", refused.summary())
		failure.Answer.Cause = refused.body
		return failure
	}
	if errors.Is(err, errSessionLost) {
		return backend.AgentFault("%v", err)
	}
	return err
}

// unreadable makes the failure for a response that arrived but cannot be read.
func unreadable(problem string) backend.Failure {
	return backend.Failure{Answer: backend.Failed(protocol.CodeResultInvalid, "the MCP server's response %s", problem)}
}

// notJSONRPC is unreadable for a response that decode refused.
func notJSONRPC(cause *protocol.Error) backend.Failure {
	hint := ""
	if strings.Contains(cause.Message, "not valid JSON") {
		hint = " (JSON has no NaN or Infinity, which Python's json.dumps writes)"
	}
	return unreadable("cannot be read as JSON-RPC: " + cause.Message + hint)
}
