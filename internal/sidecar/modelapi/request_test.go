package modelapi_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/modelapi"
)

const (
	chat       = "/chat/completions"
	responses  = "/responses"
	embeddings = "/embeddings"
	messages   = "/v1/messages"
)

func endpoint(path string) *modelapi.Endpoint {
	for _, vendor := range modelapi.Vendors() {
		for _, e := range vendor.Endpoints {
			if e.Path == path {
				return &e
			}
		}
	}
	return nil
}

// read reads a request for the model m that has the given further members.
func read(t *testing.T, path, members string) *modelapi.Request {
	t.Helper()
	request, fault := endpoint(path).Read([]byte(`{"model":"m",`+members+`}`), 128)
	require.Nil(t, fault, members)
	return request
}

func TestABodyThatCouldBeReadInTwoWaysIsRefused(t *testing.T) {
	for body, want := range map[string]string{
		``:                                   "not valid JSON",
		`model=m`:                            "not valid JSON",
		`{"model":"m"}{"model":"x"}`:         "not valid JSON",
		`{"model":"m",/**/"n":2}`:            "not valid JSON",
		`{"model":"m","n":NaN}`:              "not valid JSON",
		"{\"model\":\"m\xff\"}":              "not UTF-8",
		`[{"model":"m"}]`:                    "must be a JSON object",
		`null`:                               "must be a JSON object",
		`{}`:                                 "`model` must be a string",
		`{"model":["m"]}`:                    "`model` must be a string",
		`{"model":"m\u0000x"}`:               "`model` must be a string",
		`{"model":"m","model":"x"}`:          "duplicate key",
		`{"model":"m","\u006dodel":"x"}`:     "duplicate key",
		`{"model":"m","a":[{"b":1,"b":2}]}`:  "duplicate key",
		`{"Model":"m"}`:                      "`Model` must be spelt `model`",
		`{"model":"m","MODEL":"x"}`:          "must be spelt `model`",
		`{"model":"m","\u004dodel":"x"}`:     "must be spelt `model`",
		`{"model":"m","maxTokens":9}`:        "must be spelt `max_tokens`",
		`{"model":"m","max_to\u212aenſ":9}`:  "must be spelt `max_tokens`",
		`{"model":"m","N":9}`:                "must be spelt `n`",
		`{"model":"m","Service-Tier":"x"}`:   "must be spelt `service_tier`",
		`{"model":"m","tools":[{"Type":1}]}`: "must be spelt `type`",
		`{"model":"m","stream":"true"}`:      "`stream` must be true or false",
		`{"model":"m","max_tokens":"9"}`:     "must be a whole number",
		`{"model":"m","max_tokens":-1}`:      "must be a whole number",
		`{"model":"m","n":1.5}`:              "must be a whole number",
		`{"model":"m","n":1e30}`:             "`n` must be at most 128",
		`{"model":"m","thinking":"on"}`:      "`thinking` must be an object",

		`{"model":"m","messages":[{"content":[{"File_ID":"f"}]}]}`:                      "must be spelt `file_id`",
		`{"model":"m","stream":true,"stream_options":{"Include_Usage":false}}`:          "must be spelt `include_usage`",
		`{"model":"m","a":` + strings.Repeat("[", 128) + strings.Repeat("]", 128) + `}`: "limits.max_nesting",
	} {
		_, fault := endpoint(chat).Read([]byte(body), 128)
		if assert.NotNil(t, fault, body) {
			assert.Contains(t, fault.Message, want, body)
		}
	}
}

func TestOnlyTheModelTheLimitAndTheUsageOptionChange(t *testing.T) {
	for _, c := range []struct{ path, body, want string }{
		{
			chat, "\ufeff" + ` { "seed": 12345678901234567890, "model" : "m", "Own":{"Model":"\ud83d é\u00e9"} } `,
			`{ "seed": 12345678901234567890, "model" : "p", "Own":{"Model":"\ud83d é\u00e9"} ,"max_completion_tokens":60}`,
		},
		{chat, `{"max_tokens":1e3,"model":"m"}`, `{"max_tokens":60,"model":"p"}`},
		{chat, `{"model":"m","max_tokens":null}`, `{"model":"p","max_tokens":null,"max_completion_tokens":60}`},
		{
			chat, `{"model":"m","max_tokens":99,"max_completion_tokens":999,"n":3}`,
			`{"model":"p","max_tokens":20,"max_completion_tokens":20,"n":3}`,
		},
		{
			chat, `{"model":"m","stream":true}`,
			`{"model":"p","stream":true,"max_completion_tokens":60,"stream_options":{"include_usage":true}}`,
		},
		{
			chat, `{"model":"m","stream":true,"stream_options":{"a":1, "include_usage": false},"max_tokens":0}`,
			`{"model":"p","stream":true,"stream_options":{"a":1, "include_usage": true},"max_tokens":60}`,
		},
		{
			chat, `{"model":"m","stream":true,"stream_options":{"a":1},"max_tokens":70}`,
			`{"model":"p","stream":true,"stream_options":{"include_usage":true,"a":1},"max_tokens":60}`,
		},
		{responses, `{"model":"m","stream":true}`, `{"model":"p","stream":true,"max_output_tokens":60}`},
		{responses, `{"model":"m","max_tokens":70}`, `{"model":"p","max_tokens":60,"max_output_tokens":60}`},
		{messages, `{"model":"m","max_tokens":null}`, `{"model":"p","max_tokens":60}`},
		{embeddings, `{"model":"m","input":[[1,2]]}`, `{"model":"p","input":[[1,2]]}`},
	} {
		request, fault := endpoint(c.path).Read([]byte(c.body), 128)
		require.Nil(t, fault, c.body)
		assert.Equal(t, c.want, string(bytes.Join(request.Forwarded("p", 60), nil)))
	}
}

func TestAServerThatKnowsOnlyMaxTokensAlwaysGetsIt(t *testing.T) {
	for _, c := range []struct{ path, members, want string }{
		{chat, `"a":1`, `"a":1,"max_tokens":60`},
		{chat, `"max_completion_tokens":99`, `"max_completion_tokens":60,"max_tokens":60`},
		{responses, `"a":1`, `"a":1,"max_output_tokens":60`},
	} {
		request := read(t, c.path, c.members)
		request.RequireMaxTokens()
		assert.Equal(t, `{"model":"p",`+c.want+`}`, string(bytes.Join(request.Forwarded("p", 60), nil)))
	}
}

func TestAListOfModelsInOneNameIsRefused(t *testing.T) {
	request, fault := endpoint(chat).Read([]byte(`{"model":"a,b"}`), 128)
	require.Nil(t, fault)
	assert.ErrorContains(t, request.Check(nil), "list `fallbacks`")
}

func TestTheOutputThatARequestWants(t *testing.T) {
	for _, c := range []struct {
		path, members string
		wanted, least int64
	}{
		{chat, `"a":1`, 4096, 1},
		{chat, `"max_tokens":9000`, 9000, 1},
		{chat, `"max_tokens":50,"max_completion_tokens":40,"n":3`, 120, 3},
		{responses, `"a":1`, 4096, 16},
		{responses, `"max_output_tokens":5`, 5, 5},
		{messages, `"max_tokens":0`, 4096, 1},
		{messages, `"max_tokens":0,"system":[{"cache_control":{"type":"ephemeral"}}]`, 1, 1},
		{messages, `"max_tokens":0,"system":"what is \"cache_control\"?"`, 4096, 1},
		{messages, `"max_tokens":3000,"thinking":{"type":"enabled","budget_tokens":2000}`, 3000, 2001},
		{embeddings, `"max_tokens":5`, 0, 0},
	} {
		wanted, least, fault := read(t, c.path, c.members).Output(4096)
		require.Nil(t, fault)
		assert.Equal(t, []int64{c.wanted, c.least}, []int64{wanted, least}, c.members)
	}
	_, _, fault := read(t, messages, `"max_tokens":2000,"thinking":{"budget_tokens":2000}`).Output(4096)
	assert.ErrorContains(t, fault, "must stay below the call's output limit of 2000")
}

func TestEachFeatureIsRefusedByNameUnlessItIsAllowed(t *testing.T) {
	for _, c := range []struct {
		path, members string
		feature       config.ModelFeature
	}{
		{responses, `"background":true`, "background"},
		{responses, `"background":"false"`, "background"},
		{chat, `"n":2`, "n"},
		{chat, `"best_of":2`, "n"},
		{chat, `"web_search_options":{}`, "provider_tools"},
		{chat, `"tools":[{"googleSearch":{}}]`, "provider_tools"},
		{responses, `"tools":[{"type":"function"},{"type":"web_search"}]`, "provider_tools"},
		{responses, `"tools":[{"type":"added_next_year"}]`, "provider_tools"},
		{responses, `"tools":[{"type":"shell","environment":{"type":"container_auto"}}]`, "provider_tools"},
		{responses, `"tools":[{"type":"tool_search"}]`, "provider_tools"},
		{responses, `"tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]`, "provider_tools"},
		{responses, `"input":[{"type":"additional_tools","tools":[{"type":"code_interpreter"}]}]`, "provider_tools"},
		{messages, `"tools":[{"type":"web_search_20250305","name":"web_search"}]`, "provider_tools"},
		{messages, `"mcp_servers":[{}]`, "provider_tools"},
		{
			messages, `"messages":[{"content":[{"type":"tool_addition","tool":{"definition":{"type":"advisor_1"}}}]}]`,
			"provider_tools",
		},
		{messages, `"fallbacks":"default"`, "fallbacks"},
		{chat, `"models":["x"]`, "fallbacks"},
		{chat, `"mock_testing_content_policy_fallbacks":true`, "fallbacks"},
		{chat, `"model_id":"x"`, "overrides"},
		{chat, `"router_settings_override":{"fallbacks":[{"m":["x"]}]}`, "overrides"},
		{chat, `"n_cmpl":2`, "n"},
		{messages, `"compaction":{"type":"summarize"}`, "compaction"},
		{messages, `"context_management":{"edits":[{"type":"compact_20260112"}]}`, "compaction"},
		{responses, `"context_management":[{"type":"compaction"}]`, "compaction"},
		{responses, `"input":[{"type":"compaction_trigger"}]`, "compaction"},
		{chat, `"service_tier":"priority"`, "premium_tiers"},
		{responses, `"reasoning":{"mode":"pro"}`, "premium_tiers"},
		{messages, `"speed":"fast"`, "premium_tiers"},
		{responses, `"previous_response_id":"r"`, "previous_response_id"},
		{responses, `"conversation":{"id":"c"}`, "conversation"},
		{responses, `"prompt":{"id":"p"}`, "stored_state"},
		{responses, `"input":[{"id":"msg_1"}]`, "stored_state"},
		{responses, `"input":[{"type":"item_reference","id":"msg_1"}]`, "stored_state"},
		{chat, `"messages":[{"content":[{"type":"file","file":{"file_id":"f"}}]}]`, "stored_state"},
		{messages, `"messages":[{"content":[{"type":"image","source":{"type":"file","file_id":"f"}}]}]`, "stored_state"},
		{messages, `"thread":{"type":"create"}`, "stored_state"},
		{embeddings, `"extra_body":{"model":"x"}`, "overrides"},
	} {
		request := read(t, c.path, c.members)
		if fault := request.Check(nil); assert.NotNil(t, fault, c.members) {
			assert.Contains(t, fault.Message, "list `"+string(c.feature)+"`", c.members)
		}
		assert.Nil(t, request.Check([]config.ModelFeature{c.feature}), c.members)
	}
}

func TestOrdinaryRequestsUseNoFeature(t *testing.T) {
	for _, c := range [][2]string{
		{chat, `"n":1,"service_tier":"auto","store":true,"fallbacks":[ ],"web_search_options":null,"top_k":3`},
		{chat, `"tools":[{"type":"function","function":{"parameters":{"properties":{"Type":{},"file_id":{}}}}}]`},
		{chat, `"messages":[{"role":"assistant","id":"1","audio":null,"content":null,"tool_calls":[{"id":"c"}]}]`},
		{responses, `"background":false,"previous_response_id":"","reasoning":{"effort":"high"},"input":"Hello"`},
		{responses, `"tools":[{"type":"namespace","tools":[{"type":"function"}]},{"type":"apply_patch"}]`},
		{responses, `"tools":[{"type":"computer_use_preview","environment":"linux"}]`},
		{responses, `"input":[{"type":"reasoning","id":"r","encrypted_content":"x"},{"type":"function_call","id":"f"}]`},
		{messages, `"tools":[{"name":"own"},{"type":"bash_20250124","name":"bash"}],"service_tier":"standard_only"`},
		{messages, `"context_management":{"edits":[{"type":"clear_thinking_20251015"}]}`},
		{messages, `"messages":[{"content":[{"type":"tool_use","id":"t","input":{"file_id":"f","URL":"u"}}]}]`},
	} {
		assert.Nil(t, read(t, c[0], c[1]).Check(nil), c[1])
	}
}

func TestTheEstimateAndTheBoundOfTheInput(t *testing.T) {
	encoded := strings.Repeat("A", 1_280_000)
	inMessage := func(part string) string { return `"messages":[{"role":"user","content":[` + part + `]}]` }
	image := `{"type":"image","source":{"data":"` + encoded + `","type":"base64"}}`
	for name, c := range map[string]struct {
		path, members string
		input, bound  int64
	}{
		"prose":         {chat, inMessage(`"` + strings.Repeat("word ", 8000) + `"`), 10_000, 40_100},
		"escaped text":  {chat, inMessage(`"` + strings.Repeat(`\u4e2d`, 4000) + `"`), 3000, 24_100},
		"false escapes": {chat, inMessage(`"` + strings.Repeat(`\\u`, 4000) + `"`), 3000, 12_100},
		"tools":         {messages, `"tools":[{"name":"a"},{"type":"bash_20250124"}]`, 700, 9100},
		"an image in a chat": {
			chat, inMessage(`{"type":"image_url","image_url":{"url":"data:,` + encoded + `"}}`), 1600, 50_100,
		},
		"an image in a response": {
			responses, `"input":[{"output":[{"image_url":"data:,` + encoded + `","type":"input_image"}]}]`, 1600, 50_100,
		},
		"images in a tool's result": {
			messages, inMessage(`{"type":"tool_result","content":[` + image + `,` + image + `]}`), 3200, 100_100,
		},
		"an image by its URL": {messages, inMessage(`{"type":"image","source":{"type":"url","url":"u"}}`), 1600, 50_100},
		"a PDF": {
			chat, inMessage(`{"type":"file","file":{"file_data":"` + encoded + `"}}`), 11_600, 2_000_100,
		},
		"a video by its URL":    {chat, inMessage(`{"type":"video_url","video_url":{"url":"u"}}`), 1600, 2_000_100},
		"an image with no type": {chat, inMessage(`{"image_url":"u"}`), 1600, 50_100},
		"a PDF by its URL":      {responses, `"input":[{"type":"input_file","file_url":"u"}]`, 1600, 2_000_100},
		"a document of text": {
			messages, inMessage(`{"type":"document","source":{"type":"text","data":"` + encoded + `"}}`),
			320_000, 1_280_100,
		},
		"text that poses as an image": {
			chat, `"messages":[{"type":"image","role":"user","content":"` + encoded + `"}]`, 321_600, 1_330_100,
		},
		"stored state": {responses, `"previous_response_id":"r"`, 0, 2_000_100},
	} {
		request := read(t, c.path, c.members)
		// The JSON around the content adds a little.
		assert.InDelta(t, c.input+30, request.Input, 30, name)
		assert.InDelta(t, c.bound+120, request.InputBound, 120, name)
	}
}

// FuzzRead checks a forwarded body with encoding/json, which ignores case and takes the last of repeated keys.
func FuzzRead(f *testing.F) {
	f.Add(`{"model":"m","stream":true,"stream_options":{"include_usage":false},"max_tokens":5,"n":1}`)
	f.Add(`{"stream_options":{ },"stream":true,"model":"m","tools":[{"type":"function"}],"Model":"x"}`)
	f.Add(`{"model":"m","messages":[{"content":[{"type":"image","source":{"data":"AA"}},[{"tool":{}}]]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		given := []byte(body)
		request, fault := endpoint(chat).Read(given, 128)
		if fault != nil || request.Check(nil) != nil {
			return
		}
		var seen struct {
			Model               string
			N                   float64
			Stream              bool
			MaxTokens           int             `json:"max_tokens"`
			MaxCompletionTokens int             `json:"max_completion_tokens"`
			StreamOptions       json.RawMessage `json:"stream_options"`
		}
		forwarded := bytes.Join(request.Forwarded("p", 7), nil)
		require.NoError(t, json.Unmarshal(forwarded, &seen), "%s", forwarded)
		require.Nil(t, protocol.Unmarshal(forwarded, new(protocol.Raw)))
		assert.Equal(t, "p", seen.Model)
		assert.LessOrEqual(t, seen.N, 1.0)
		assert.Equal(t, 7, max(seen.MaxTokens, seen.MaxCompletionTokens))
		if seen.Stream {
			var options struct {
				IncludeUsage bool `json:"include_usage"`
			}
			require.NoError(t, json.Unmarshal(seen.StreamOptions, &options))
			assert.True(t, options.IncludeUsage)
		}
		assert.Positive(t, request.Input)
		assert.GreaterOrEqual(t, request.InputBound, request.Input)
		assert.Equal(t, body, string(given))
	})
}

func BenchmarkRead(b *testing.B) {
	turn := `{"role":"user","content":[{"type":"text","text":"` + strings.Repeat("word ", 200) + `"}]}`
	for _, turns := range []int{4, 100, 10_000} {
		body := []byte(`{"model":"m","messages":[` + turn + strings.Repeat(","+turn, turns-1) + `]}`)
		b.Run(fmt.Sprint(turns, "KiB"), func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			e := endpoint(chat)
			for b.Loop() {
				if _, fault := e.Read(body, 128); fault != nil {
					b.Fatal(fault)
				}
			}
		})
	}
}
