package a2a

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// client makes the requests for one agent, as its card says. All tasks share it.
type client struct {
	backend *Backend
	card    *card
	made    time.Time
	tenant  string
	// modes are the media types that the capability's skill takes.
	modes inputModes
	// rest means the HTTP+JSON binding, as opposed to JSON-RPC. Legacy means A2A 0.3, as opposed to 1.0.
	rest   bool
	legacy bool
	// endpoints are the one or two URLs where the agent may be, and confirmed is the one that has taken a message.
	endpoints []*url.URL
	confirmed atomic.Pointer[url.URL]
}

func newClient(b *Backend, home *url.URL, card *card) (*client, error) {
	chosen, err := card.chooseInterface()
	if err != nil {
		return nil, err
	}
	named, err := url.Parse(chosen.URL)
	if err != nil || named.Opaque != "" {
		// Some cards leave out the scheme, as in "localhost:9000/rpc".
		named, err = url.Parse("//" + chosen.URL)
	}
	if err != nil {
		return nil, backend.AgentFault("the url in the A2A agent's card is not a URL")
	}
	return &client{
		backend:   b,
		card:      card,
		made:      time.Now(),
		tenant:    chosen.Tenant,
		modes:     card.modesOf(b.run.A2A.Skill),
		rest:      chosen.Binding == sdk.TransportProtocolHTTPJSON,
		legacy:    strings.HasPrefix(chosen.Version, "0"),
		endpoints: endpoints(home, named),
	}, nil
}

// operation is one of the protocol's methods, under its names in each version and binding.
type operation struct {
	method       string
	legacyMethod string
	// path is that of HTTP+JSON. It may have the task's id in place of {id}.
	path string
}

var (
	sendMessage   = operation{"SendMessage", "message/send", "message:send"}
	streamMessage = operation{"SendStreamingMessage", "message/stream", "message:stream"}
	getTask       = operation{"GetTask", "tasks/get", "tasks/{id}"}
	cancelTask    = operation{"CancelTask", "tasks/cancel", "tasks/{id}:cancel"}
)

// messageOperation is the operation that starts a task.
func (c *client) messageOperation() operation {
	if c.card.Capabilities.Streaming {
		return streamMessage
	}
	return sendMessage
}

// encode makes the body of a request. The payloads take the places of protocol.Hole in params.
func (c *client) encode(op operation, params any, payloads ...protocol.Raw) []byte {
	if c.rest {
		return protocol.MarshalAround(params, payloads...)
	}
	method := op.method
	if c.legacy {
		method = op.legacyMethod
	}
	return protocol.MarshalAround(struct {
		Version string `json:"jsonrpc"`
		ID      string `json:"id"`
		Method  string `json:"method"`
		Params  any    `json:"params"`
	}{"2.0", "1", method, params}, payloads...)
}

// urlOf returns a new copy of the URL for an operation.
func (c *client) urlOf(endpoint *url.URL, op operation, taskID string) *url.URL {
	if !c.rest {
		return new(*endpoint)
	}
	path := strings.Replace(op.path, "{id}", url.PathEscape(taskID), 1)
	if c.legacy && !strings.HasSuffix(strings.TrimSuffix(endpoint.Path, "/"), "/v1") {
		return endpoint.JoinPath("v1", path)
	}
	return endpoint.JoinPath(url.PathEscape(c.tenant), path)
}

// do sends a request under the rule of backend.Send. One without a body is a GET.
func (c *client) do(ctx context.Context, to *url.URL, body []byte, traceparent string) (*http.Response, error) {
	request, err := backend.NewRequest(ctx, c.backend.run, to.String(), body, traceparent)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "text/event-stream, application/a2a+json, application/json")
	request.Header.Set(sdk.SvcParamVersion, currentVersion)
	if c.legacy {
		request.Header.Set(sdk.SvcParamVersion, legacyVersion)
	}
	return backend.Send(c.backend.transport, request)
}
