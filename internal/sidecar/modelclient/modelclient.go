// Package modelclient sends an agent's model calls to the gateways of the config. It decides which headers pass in each
// direction, adds the provider's key, and keeps that key out of what comes back. It sends each call once.
package modelclient

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
	"imdp/internal/sidecar/modelapi"
)

// These are the shortest keys that are hidden. The key of a server that checks none may be an ordinary word, which
// must not be replaced in a model's text.
const (
	minKeyInError  = 6
	minKeyInAnswer = 16
)

// Client calls the gateways. It has none until Configure is called.
type Client struct {
	// Transport must follow no redirect.
	Transport http.RoundTripper
	gateways  atomic.Pointer[[]config.ModelGateway]
}

// Configure replaces the gateways. Calls in flight keep the one that they began with.
func (c *Client) Configure(gateways []config.ModelGateway) { c.gateways.Store(&gateways) }

// Target is a gateway, and the two names of the model that is called there.
type Target struct {
	*config.ModelGateway
	Model config.ModelName
}

// First returns the first gateway of an API, for a call that names no model.
func (c *Client) First(api config.ModelAPI) (Target, *protocol.Error) {
	gateways := c.gatewaysOf(api)
	if len(gateways) == 0 {
		return Target{}, protocol.Errorf(protocol.CodeNotFound, "this sidecar's `model_gateways` has no `api: %s`", api)
	}
	return Target{ModelGateway: gateways[0]}, nil
}

// Find returns where a model is served, if allowed covers it. The name is the policy's or else the provider's.
func (c *Client) Find(api config.ModelAPI, name string, allowed []string) (Target, *protocol.Error) {
	targets := c.targets(api, name)
	for _, target := range targets {
		if rules.Covers(allowed, target.Model.Policy) {
			return target, nil
		}
	}
	if len(targets) == 0 && rules.Covers(allowed, name) {
		return Target{}, protocol.Errorf(protocol.CodeNotFound,
			"this sidecar's `model_gateways` has no model %q with `api: %s`", name, api)
	}
	return Target{}, protocol.Errorf(protocol.CodeModelNotAllowed,
		"the model %q is not allowed for this task; its originator allows %s", name,
		protocol.Clip(string(protocol.Marshal(allowed)), 512))
}

// targets returns what a name can mean. Several of the policy's names may share one of the provider's.
func (c *Client) targets(api config.ModelAPI, name string) []Target {
	var byProvider, unlisted []Target
	for _, gateway := range c.gatewaysOf(api) {
		if len(gateway.Models) == 0 {
			unlisted = []Target{{gateway, config.ModelName{Policy: name, Provider: name}}}
		}
		for _, model := range gateway.Models {
			if model.Policy == name {
				return []Target{{gateway, model}}
			}
			if model.Provider == name {
				byProvider = append(byProvider, Target{gateway, model})
			}
		}
	}
	if byProvider != nil {
		return byProvider
	}
	return unlisted
}

func (c *Client) gatewaysOf(api config.ModelAPI) (found []*config.ModelGateway) {
	if all := c.gateways.Load(); all != nil {
		for i := range *all {
			if (*all)[i].API == api {
				found = append(found, &(*all)[i])
			}
		}
	}
	return found
}

// Call is one request for a gateway.
type Call struct {
	Vendor   *modelapi.Vendor
	Endpoint *modelapi.Endpoint
	Target   Target
	Query    url.Values
	// Header is the agent's. Only a few of its fields are passed on.
	Header      http.Header
	Traceparent string
	// Body is nil for a GET.
	Body *Body
}

// Answer is a gateway's answer. Its header has only the fields that the agent may see.
type Answer struct {
	*http.Response
	// keys are the spellings of the key to hide.
	keys []string
}

// Send sends a call. The caller must close the answer's body, and pass what it reads through Hide.
func (c *Client) Send(ctx context.Context, call Call) (*Answer, error) {
	request, err := http.NewRequestWithContext(ctx, call.Endpoint.Method, call.Target.URL+call.Endpoint.Path, nil)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = call.Query.Encode()
	// Other headers could choose another account or route at the gateway, or hold the task's token.
	for _, name := range slices.Concat([]string{"Accept", "User-Agent"}, call.Vendor.Headers) {
		if values := call.Header[name]; values != nil {
			request.Header[name] = values
		}
	}
	request.Header.Set("Accept-Encoding", "identity")
	if call.Traceparent != "" {
		request.Header.Set("Traceparent", call.Traceparent)
	}
	call.Vendor.Authorize(request.Header, string(call.Target.Key))
	if call.Body != nil {
		request.Header.Set("Content-Type", httpx.JSON)
		request.Body = call.Body
		request.ContentLength = call.Body.size
	}
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return newAnswer(response, string(call.Target.Key)), nil
}

func newAnswer(response *http.Response, key string) *Answer {
	answer := &Answer{Response: response}
	if len(key) >= minKeyInAnswer || len(key) >= minKeyInError && response.StatusCode != http.StatusOK {
		inJSON := strings.Trim(string(protocol.Marshal(key)), `"`)
		answer.keys = slices.Compact([]string{key, inJSON, strings.ReplaceAll(inJSON, "/", `\/`), url.QueryEscape(key)})
	}
	passed := http.Header{}
	for name, values := range response.Header {
		if passesToAgent(name) {
			for _, value := range values {
				passed.Add(name, string(answer.Hide([]byte(value))))
			}
		}
	}
	// The transport has read what it needs from the header by now.
	response.Header = passed
	return answer
}

// passesToAgent accepts the headers that SDKs use to read an answer, to name it, and to pace their retries.
func passesToAgent(name string) bool {
	switch name {
	case "Content-Type", "Content-Encoding", "Request-Id", "X-Request-Id", "Retry-After", "Retry-After-Ms",
		"X-Should-Retry":
		return true
	}
	return strings.HasPrefix(name, "X-Ratelimit-") || strings.HasPrefix(name, "Anthropic-Ratelimit-")
}

// Hide returns data without the provider's key.
func (a *Answer) Hide(data []byte) []byte {
	for _, key := range a.keys {
		if bytes.Contains(data, []byte(key)) {
			data = bytes.ReplaceAll(data, []byte(key), []byte("[hidden]"))
		}
	}
	return data
}
