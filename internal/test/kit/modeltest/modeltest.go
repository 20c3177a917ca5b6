// Package modeltest is a model provider on loopback that speaks the APIs of OpenAI and Anthropic, and counts what it
// serves. It imports neither vendor's SDK; internal/test/modelsdks checks its answers against their types.
//
//	provider := modeltest.Start(t, nil)
//	config := provider.Gateways("{small: provider-model-a}", "env:PROVIDER_KEY") // The variable holds modeltest.Key.
//	...
//	assert.Equal(t, provider.Tokens(), charged)
package modeltest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// Key is the only key that the provider accepts.
const Key = "sk-mock-4f1c9a7e5b3d2086-provider"

// The paths that the provider serves, besides /v1/models.
const (
	Chat        = "/v1/chat/completions"
	Responses   = "/v1/responses"
	Embeddings  = "/v1/embeddings"
	Messages    = "/v1/messages"
	CountTokens = "/v1/messages/count_tokens"
)

// DefaultOutput is how many tokens an answer has, if the call's limit allows it and its Reply does not say.
const DefaultOutput = 20

// Models are the models that the provider lists. It answers for any name.
var Models = []string{"provider-model-a", "provider-model-b"}

// Call is a request that reached the provider.
type Call struct {
	Path, Query string
	Header      http.Header
	Body        []byte
	Model       string
	Stream      bool
	// Limit is the limit on the output, or 0 if the call has none.
	Limit int64
	// Input and Output are what the provider counted. They are set after the script has run.
	Input, Output int64
}

// Reply says how to answer a call. Its zero value is an ordinary short answer.
type Reply struct {
	// Input replaces the count of the input, which is a token for every five bytes of the body. Cached and CacheWrite
	// are parts of it.
	Input, Cached, CacheWrite int64
	// Output replaces DefaultOutput. The call's limit still applies.
	Output int64
	// Chunks are the pieces of the text. A stream sends each in an event of its own.
	Chunks []string
	// BeforeChunk is called before each chunk is sent, streamed or not, and may wait. Ctx ends if the caller leaves.
	BeforeChunk func(ctx context.Context, index int)
	// Tools are the names of the tools that the answer calls.
	Tools []string
	// NoUsage leaves the usage out of the answer, and BreakOff cuts the connection before it. Both still count.
	NoUsage, BreakOff bool
	// Status, if set, is sent with Header and Body in place of an answer. Such a call counts nothing.
	Status int
	Header http.Header
	Body   string
}

// Script chooses the reply to each call. It runs concurrently, and may wait.
type Script func(Call) Reply

// Provider is the mock. It is an http.Handler.
type Provider struct {
	// URL is Anthropic's base URL. OpenAI's is URL + "/v1".
	URL    string
	script Script

	mu    sync.Mutex
	calls []Call
}

// Start serves a new provider on loopback until the test ends. A nil script gives each call the zero Reply.
func Start(t testing.TB, script Script) *Provider {
	if script == nil {
		script = func(Call) Reply { return Reply{} }
	}
	p := &Provider{script: script}
	server := httptest.NewServer(p)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	p.URL = server.URL
	return p
}

// Gateways returns the `model_gateways` of a sidecar that reaches the provider through both APIs. Models is a YAML
// mapping, and key is file:PATH or env:NAME.
func (p *Provider) Gateways(models, key string) string {
	return fmt.Sprintf(`model_gateways:
  - {api: openai, url: "%[1]s/v1", key: %[2]q, models: %[3]s}
  - {api: anthropic, url: "%[1]s", key: %[2]q, models: %[3]s}
`, p.URL, key, models)
}

// Calls returns the calls with the right key, in the order in which their script returned.
func (p *Provider) Calls() []Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.calls)
}

// Tokens returns all that the provider has counted. A call counts in full before its answer begins.
func (p *Provider) Tokens() (total int64) {
	for _, call := range p.Calls() {
		total += call.Input + call.Output
	}
	return total
}

// request holds the fields of any of the APIs that the provider reads.
type request struct {
	Model               string `json:"model"`
	Stream              bool   `json:"stream"`
	MaxTokens           int64  `json:"max_tokens"`
	MaxCompletionTokens int64  `json:"max_completion_tokens"`
	MaxOutputTokens     int64  `json:"max_output_tokens"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// ServeHTTP implements http.Handler.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	var asked request
	if cmp.Or(r.Header.Get("X-Api-Key"), httpx.Bearer(r)) != Key {
		http.Error(w, "wrong key", http.StatusUnauthorized)
		return
	}
	if err != nil || r.Method == http.MethodPost && protocol.Unmarshal(body, &asked) != nil {
		http.Error(w, "unreadable body", http.StatusBadRequest)
		return
	}
	call := Call{
		Path: r.URL.Path, Query: r.URL.RawQuery, Header: r.Header, Body: body, Model: asked.Model, Stream: asked.Stream,
		Limit: cmp.Or(asked.MaxCompletionTokens, asked.MaxOutputTokens, asked.MaxTokens),
	}
	reply := p.script(call)
	input := cmp.Or(reply.Input, int64(len(body)+4)/5)
	if reply.Status == 0 && slices.Contains([]string{Chat, Responses, Messages, Embeddings}, call.Path) {
		call.Input = input
		if call.Path != Embeddings {
			call.Output = min(cmp.Or(reply.Output, DefaultOutput), cmp.Or(call.Limit, protocol.MaxTokenCount))
		}
	}
	p.mu.Lock()
	p.calls = append(p.calls, call)
	p.mu.Unlock()

	if reply.Chunks == nil {
		reply.Chunks = []string{"Hello", " there."}
	}
	a := &answer{w: w, ctx: r.Context(), call: call, reply: reply}
	switch {
	case reply.Status != 0:
		a.sendScripted()
	case call.Path == Chat:
		a.chat(asked.StreamOptions.IncludeUsage)
	case call.Path == Responses:
		a.response()
	case call.Path == Embeddings:
		a.embedding()
	case call.Path == Messages:
		a.message()
	case call.Path == CountTokens:
		a.send(object{"input_tokens": input})
	case call.Path == "/v1/models" && r.Header.Get("Anthropic-Version") != "":
		a.anthropicModels()
	case call.Path == "/v1/models":
		a.openAIModels()
	default:
		http.NotFound(w, r)
	}
}
