package modelsdks

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/test/kit/meshtest"
)

// clients are both SDKs with their default retries, as an agent makes them from its task.
type clients struct {
	openai    openai.Client
	anthropic anthropic.Client
	// requests counts what the SDKs have sent, retries included.
	requests atomic.Int64
}

func newClients(t *testing.T, sidecar agentapi.Sidecar) *clients {
	for _, url := range []string{sidecar.OpenAIURL, sidecar.AnthropicURL} {
		require.True(t, strings.HasPrefix(url, "http://127."), "the SDKs must not fall back to a real provider")
	}
	c, transport := &clients{}, &http.Transport{MaxIdleConnsPerHost: 16}
	t.Cleanup(transport.CloseIdleConnections)
	counting := &http.Client{Transport: meshtest.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
		c.requests.Add(1)
		return transport.RoundTrip(r)
	})}
	c.openai = openai.NewClient(openaioption.WithBaseURL(sidecar.OpenAIURL),
		openaioption.WithAPIKey(sidecar.Token), openaioption.WithHTTPClient(counting))
	c.anthropic = anthropic.NewClient(anthropicoption.WithBaseURL(sidecar.AnthropicURL),
		anthropicoption.WithAPIKey(sidecar.Token), anthropicoption.WithHTTPClient(counting))
	return c
}

// way is one way to ask a model for text. None sets a limit of its own.
type way struct {
	name string
	ask  func(ctx context.Context, model, prompt string) (string, error)
}

func (c *clients) ways() []way {
	return []way{
		{"chat", c.chat}, {"streamed chat", c.streamChat},
		{"response", c.response}, {"streamed response", c.streamResponse},
		{"message", c.message}, {"streamed message", c.streamMessage},
	}
}

func chatParams(model, prompt string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	}
}

func (c *clients) chat(ctx context.Context, model, prompt string) (string, error) {
	completion, err := c.openai.Chat.Completions.New(ctx, chatParams(model, prompt))
	if err != nil {
		return "", err
	}
	return completion.Choices[0].Message.Content, nil
}

func (c *clients) streamChat(ctx context.Context, model, prompt string) (text string, err error) {
	stream := c.openai.Chat.Completions.NewStreaming(ctx, chatParams(model, prompt))
	defer stream.Close()
	for stream.Next() {
		// A usage chunk has no choices, and would make this common loop panic.
		text += stream.Current().Choices[0].Delta.Content
	}
	return text, stream.Err()
}

func responseParams(model, prompt string) responses.ResponseNewParams {
	return responses.ResponseNewParams{
		Model: model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(prompt)},
	}
}

func (c *clients) response(ctx context.Context, model, prompt string) (string, error) {
	response, err := c.openai.Responses.New(ctx, responseParams(model, prompt))
	if err != nil {
		return "", err
	}
	return response.OutputText(), nil
}

func (c *clients) streamResponse(ctx context.Context, model, prompt string) (text string, err error) {
	stream := c.openai.Responses.NewStreaming(ctx, responseParams(model, prompt))
	defer stream.Close()
	for stream.Next() {
		if event := stream.Current(); event.Type == "response.output_text.delta" {
			text += event.AsResponseOutputTextDelta().Delta
		}
	}
	return text, stream.Err()
}

func messageParams(model, prompt string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: model, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
	}
}

func (c *clients) message(ctx context.Context, model, prompt string) (string, error) {
	message, err := c.anthropic.Messages.New(ctx, messageParams(model, prompt))
	if err != nil {
		return "", err
	}
	return message.Content[0].Text, nil
}

func (c *clients) streamMessage(ctx context.Context, model, prompt string) (text string, err error) {
	stream := c.anthropic.Messages.NewStreaming(ctx, messageParams(model, prompt))
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Delta.Text
	}
	return text, stream.Err()
}

// refusalOf returns the status and the body of an error that an SDK has recognised as its API's.
func refusalOf(err error) (status int, body string) {
	if refusal, ok := errors.AsType[*openai.Error](err); ok {
		return refusal.StatusCode, strings.ToUpper(refusal.Code) + ": " + refusal.Message
	}
	if refusal, ok := errors.AsType[*anthropic.Error](err); ok {
		return refusal.StatusCode, refusal.RawJSON()
	}
	return 0, ""
}
