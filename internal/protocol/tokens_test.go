package protocol

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each of these reports 900 input and 100 output tokens.
var thousandTokens = map[string]string{
	"imdp": `{"input_tokens":900,"output_tokens":100}`,
	"OpenAI chat": `{"prompt_tokens":900,"completion_tokens":100,"total_tokens":1000,
		"prompt_tokens_details":{"cached_tokens":800},"completion_tokens_details":{"reasoning_tokens":60}}`,
	"OpenAI responses": `{"input_tokens":900,"input_tokens_details":{"cached_tokens":800},"output_tokens":100,
		"output_tokens_details":{"reasoning_tokens":60},"total_tokens":1000}`,
	"Anthropic": `{"input_tokens":500,"cache_creation_input_tokens":100,"cache_read_input_tokens":300,
		"cache_creation":{"ephemeral_5m_input_tokens":100},"output_tokens":100,"service_tier":"standard"}`,
	"Anthropic without a cache": `{"input_tokens":900,"cache_read_input_tokens":null,"output_tokens":100}`,
	"LiteLLM": `{"prompt_tokens":900,"completion_tokens":100,"cache_read_input_tokens":800,
		"cache_creation_input_tokens":50}`,
	"a gateway that counts the cache apart": `{"prompt_tokens":100,"cache_read_input_tokens":800,
		"completion_tokens":100}`,
	"DeepSeek": `{"prompt_tokens":900,"prompt_cache_hit_tokens":800,"prompt_cache_miss_tokens":100,
		"completion_tokens":100}`,
	"Gemini": `{"promptTokenCount":700,"cachedContentTokenCount":600,"toolUsePromptTokenCount":200,
		"candidatesTokenCount":40,"thoughtsTokenCount":60,"totalTokenCount":1000}`,
	"Gemini in Python": `{"prompt_token_count":900,"candidates_token_count":70,"thoughts_token_count":30,
		"tool_use_prompt_token_count":null}`,
	"Gemini with thoughts among the candidates": `{"promptTokenCount":900,"candidatesTokenCount":100,
		"thoughtsTokenCount":60,"totalTokenCount":1000}`,
	"Bedrock": `{"inputTokens":100,"cacheReadInputTokens":500,"cacheReadInputTokenCount":500,
		"cacheWriteInputTokens":300,"outputTokens":100,"totalTokens":1000}`,
	"LangChain": `{"input_tokens":900,"output_tokens":100,"total_tokens":1000,
		"input_token_details":{"cache_read":800},"output_token_details":{"reasoning":60}}`,
	"Vercel AI SDK 4": `{"promptTokens":900,"completionTokens":100,"totalTokens":null}`,
	"Vercel AI SDK 5": `{"inputTokens":900,"outputTokens":100,"reasoningTokens":60,"cachedInputTokens":800}`,
	"Vercel AI SDK 5 with parts counted apart": `{"inputTokens":100,"cachedInputTokens":800,"outputTokens":40,
		"reasoningTokens":60}`,
	"a Vercel provider": `{"inputTokens":{"total":900,"cacheRead":800},"outputTokens":{"total":100,"text":40}}`,
	"Pydantic AI":       `{"requests":2,"input_tokens":900,"cache_read_tokens":800,"output_tokens":100}`,
	"Ollama":            `{"prompt_eval_count":900,"eval_count":100,"total_duration":5e9}`,
	"Cohere":            `{"billed_units":{"input_tokens":900,"output_tokens":100},"tokens":{"input_tokens":950}}`,
	".NET":              `{"InputTokenCount":900,"OutputTokenCount":100}`,
	"wrapped":           `{"usage":{"prompt_tokens":900,"completion_tokens":100}}`,
	"one for each call": `[{"input_tokens":400,"output_tokens":50},{"prompt_tokens":500,"completion_tokens":50}]`,
	"odd numbers":       `{"input_tokens":"900","output_tokens":99.2,"total_tokens":1e3}`,
	"a cost of NaN":     `{"input_tokens":900,"output_tokens":100,"cost":NaN}`,
	"Anthropic with compaction": `{"input_tokens":200,"output_tokens":40,"iterations":[
		{"type":"compaction","input_tokens":100,"cache_read_input_tokens":600,"output_tokens":60},
		{"type":"message","input_tokens":200,"output_tokens":40}]}`,
	"LangChain for each model": `{"small":{"input_tokens":400,"output_tokens":50,"total_tokens":450},
		"large":{"input_tokens":500,"output_tokens":50,"total_tokens":550}}`,
	"Pydantic AI before 1.0": `{"requests":1,"request_tokens":900,"response_tokens":100,"details":null}`,
	"a low total":            `{"input_tokens":900,"output_tokens":100,"total_tokens":0}`,
}

var unreadableUsage = []string{
	`{}`, `[]`, `"many"`, `true`, `-1`, `{"cost":0.3}`, `{"input_tokens":null}`, `{"total_tokens":-5}`,
	`{"total_tokens":1e400}`, `{"total_tokens":"NaN"}`, `{"total_tokens":99999999999999999999}`,
	`{"input_tokens":900,"output_tokens":"lots"}`, `{"input_tokens":0,"spent_tokens":900}`,
	`{"total_tokens":1,"total_tokens":2}`, `[{"total_tokens":1},{}]`, `[[[[1]]]]`,
	`{"input_tokens":900}`, `{"completion_tokens":100,"total_tokens":0}`, `{"input_tokens":900,"output_tokens":null}`,
	`{"input_tokens":900,"generated_tokens":100}`, `{"total_tokens":0,"spent_tokens":900}`, `{"small":{}}`,
	`NaN`, `{"input_tokens": NaN, "output_tokens": -Infinity}`, `[Infinity]`,
}

// tokensBeside decodes a result with the given usage, and requires that its data survives.
func tokensBeside(t *testing.T, usage string) *Tokens {
	t.Helper()
	var m DelegateResult
	body := `{"protocol_version":"1","message_type":"DELEGATE_RESULT","delegation_id":"d","status":"SUCCESS",
		"tokens":` + usage + `,"result":{"data":42}}`
	require.Nil(t, Unmarshal([]byte(body), &m), usage)
	require.Nil(t, m.Validate(), usage)
	require.Equal(t, Raw("42"), m.Result.Data)
	return m.Tokens
}

func TestUsageIsReadAsProvidersReportIt(t *testing.T) {
	for name, usage := range thousandTokens {
		assert.Equal(t, &Tokens{Input: 900, Output: 100, Total: 1000}, tokensBeside(t, usage), name)
	}
	assert.Equal(t, &Tokens{Total: 12}, tokensBeside(t, `{"total_tokens":12.0}`))
	assert.Equal(t, &Tokens{Total: 12}, tokensBeside(t, `12`))
	assert.Equal(t, &Tokens{Input: 12, Total: 12}, tokensBeside(t, `{"prompt_tokens":12,"total_tokens":12}`))
	assert.Equal(t, &Tokens{}, tokensBeside(t, `{"total_tokens":0}`))
}

func TestUnreadableUsageIsAbsentAndLosesNoResult(t *testing.T) {
	for _, usage := range unreadableUsage {
		assert.Nil(t, tokensBeside(t, usage), usage)
	}
}

func TestIncompleteUsageCostsTheReservationOrItsOwnCountIfThatIsMore(t *testing.T) {
	var tokens *Tokens
	require.Nil(t, Unmarshal([]byte(`{"input_tokens":900,"output_tokens":null}`), &tokens))
	assert.Nil(t, tokens.ReportedAgainst(new(int64(1000))))
	assert.Equal(t, &Tokens{Input: 900, Total: 900}, tokens.ReportedAgainst(new(int64(800))))
	assert.Equal(t, &Tokens{Input: 900, Total: 900}, tokens.ReportedAgainst(nil))
	assert.Nil(t, unreadable.ReportedAgainst(nil))
}

func TestUnreadableUsageOfAChildLosesNoResult(t *testing.T) {
	var m DelegateResult
	require.Nil(t, Unmarshal([]byte(`{"protocol_version":"1","message_type":"DELEGATE_RESULT","delegation_id":"d",
		"status":"SUCCESS","sub_delegations":[{"tokens":{"total_tokens":-1}}]}`), &m))
	require.Nil(t, m.Validate())
	assert.Nil(t, m.SubDelegations[0].Tokens)
}

func FuzzUsage(f *testing.F) {
	for _, usage := range thousandTokens {
		f.Add(usage)
	}
	for _, usage := range unreadableUsage {
		f.Add(usage)
	}
	f.Fuzz(func(t *testing.T, usage string) {
		_ = Unmarshal([]byte(`{"tokens":`+usage), &Outcome{})
		if len(usage) > 5000 || !jsontext.Value(usage).IsValid(jsontext.AllowDuplicateNames(true)) {
			return
		}
		tokens := tokensBeside(t, usage)
		require.Equal(t, tokens, tokensBeside(t, string(Marshal(tokens))), "the next hop must read the same counts")
	})
}
