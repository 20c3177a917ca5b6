package modelsdks

import (
	"reflect"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/test/kit/modeltest"
)

// decoded is what both SDKs record about each field that they decode.
type decoded interface {
	Valid() bool
	Raw() string
}

// assertFollowsType checks a value that an SDK has decoded. Each required field must have been sent, and each that was
// sent must be null or have the right type. No other field may have been sent.
func assertFollowsType(t *testing.T, path string, v reflect.Value) {
	if v = reflect.Indirect(v); v.Kind() == reflect.Slice {
		for i := range v.Len() {
			assertFollowsType(t, path+"[]", v.Index(i))
		}
	}
	if v.Kind() != reflect.Struct || !v.FieldByName("JSON").IsValid() {
		return
	}
	// A union has the fields of all its variants, so its variant is checked in its place.
	if asAny := v.MethodByName("AsAny"); asAny.IsValid() {
		variant := asAny.Call(nil)[0].Elem()
		if assert.True(t, variant.IsValid(), "%s is of no known variant", path) {
			assertFollowsType(t, path, variant)
		}
		return
	}
	metadata := v.FieldByName("JSON")
	if extra := metadata.FieldByName("ExtraFields"); extra.IsValid() {
		assert.Empty(t, extra.MapKeys(), "%s has unknown fields", path)
	}
	for field, value := range v.Fields() {
		recorded := metadata.FieldByName(field.Name)
		if !field.IsExported() || !recorded.IsValid() || strings.Contains(field.Tag.Get("json"), "inline") {
			continue
		}
		switch sent := recorded.Interface().(decoded); sent.Raw() {
		case "":
			assert.NotContains(t, field.Tag.Get("api"), "required", "%s.%s is missing", path, field.Name)
		case "null":
		default:
			assert.True(t, sent.Valid(), "%s.%s has the wrong type", path, field.Name)
			assertFollowsType(t, path+"."+field.Name, value)
		}
	}
}

type stream[T any] interface {
	Next() bool
	Current() T
	Err() error
	Close() error
}

func all[T any](s stream[T]) (events []T, err error) {
	defer s.Close()
	for s.Next() {
		events = append(events, s.Current())
	}
	return events, s.Err()
}

func TestTheMockFollowsThePublishedTypes(t *testing.T) {
	provider := modeltest.Start(t, func(modeltest.Call) modeltest.Reply {
		return modeltest.Reply{Tools: []string{"search"}}
	})
	c := newClients(
		t,
		agentapi.Sidecar{OpenAIURL: provider.URL + "/v1", AnthropicURL: provider.URL, Token: modeltest.Key},
	)
	check := func(answer any, err error) {
		require.NoError(t, err)
		require.NotEmpty(t, answer)
		assertFollowsType(t, reflect.TypeOf(answer).String(), reflect.ValueOf(answer))
	}
	ctx, chat := t.Context(), chatParams("m", "Hello")
	check(c.openai.Chat.Completions.New(ctx, chat))
	chat.StreamOptions.IncludeUsage = openai.Bool(true)
	check(all(c.openai.Chat.Completions.NewStreaming(ctx, chat)))
	check(c.openai.Responses.New(ctx, responseParams("m", "Hello")))
	check(all(c.openai.Responses.NewStreaming(ctx, responseParams("m", "Hello"))))
	check(c.openai.Embeddings.New(ctx, embeddingParams("m", "Hello")))
	check(c.openai.Models.List(ctx))
	check(c.anthropic.Messages.New(ctx, messageParams("m", "Hello")))
	check(all(c.anthropic.Messages.NewStreaming(ctx, messageParams("m", "Hello"))))
	check(c.anthropic.Messages.CountTokens(ctx, anthropic.MessageCountTokensParams{Model: "m"}))
	check(c.anthropic.Models.List(ctx, anthropic.ModelListParams{}))
}

func embeddingParams(model, text string) openai.EmbeddingNewParams {
	return openai.EmbeddingNewParams{
		Model: model, Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String(text)},
	}
}
