package modelapi_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/modelapi"
)

func complete(input, cached, written, output int64) modelapi.Count {
	usage := protocol.ModelUsage{Input: input, CachedInput: cached, CacheWrite: written, Output: output}
	return modelapi.Count{ModelUsage: usage, Complete: true}
}

func TestTheUsageOfAnAnswer(t *testing.T) {
	for _, c := range []struct {
		path, usage string
		want        modelapi.Count
	}{
		{
			chat, `{"prompt_tokens":100,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":60}}`,
			complete(40, 60, 0, 7),
		},
		{
			chat, `{"prompt_tokens":10,"completion_tokens":7,"total_tokens":50,"prompt_tokens_details":null}`,
			complete(10, 0, 0, 40),
		},
		{
			responses,
			`{"input_tokens":100,"output_tokens":7,"input_tokens_details":{"cached_tokens":60,"cache_write_tokens":30}}`,
			complete(10, 60, 30, 7),
		},
		{embeddings, `{"prompt_tokens":8,"total_tokens":8}`, complete(8, 0, 0, 0)},
		{chat, `{"prompt_tokens":100,"completion_tokens":7,"cache_creation_input_tokens":30}`, complete(70, 0, 30, 7)},
		{embeddings, `{"total_tokens":8}`, complete(8, 0, 0, 0)},
		{
			messages,
			`{"input_tokens":100,"output_tokens":7,"cache_read_input_tokens":60,"cache_creation_input_tokens":30}`,
			complete(100, 60, 30, 7),
		},
		{
			messages,
			`{"input_tokens":5,"output_tokens":7,"iterations":[` +
				`{"input_tokens":900,"output_tokens":50},{"input_tokens":5,"output_tokens":7}]}`,
			complete(905, 0, 0, 57),
		},
	} {
		assert.Equal(t, c.want, endpoint(c.path).ReadAnswer([]byte(`{"usage":`+c.usage+`}`)), c.usage)
	}
}

func TestUsageThatCannotBeTrustedIsNotComplete(t *testing.T) {
	for _, usage := range []string{
		`null`, `{}`, `7`, `{"input_tokens":5}`, `{"output_tokens":5}`, `{"input_tokens":0,"output_tokens":0}`,
		`{"input_tokens":-5,"output_tokens":9}`, `{"input_tokens":"5","output_tokens":9}`,
		`{"input_tokens":9223372036854775807,"output_tokens":9}`, `{"input_tokens":5,"output_tokens":9},"usage":{}`,
	} {
		for _, path := range []string{chat, responses, embeddings, messages} {
			assert.False(t, endpoint(path).ReadAnswer([]byte(`{"usage":`+usage+`}`)).Complete, "%s %s", path, usage)
		}
	}
}

func TestAStreamsUsageIsCompleteOnlyAtItsEnd(t *testing.T) {
	for path, events := range map[string][]string{
		chat: {
			`{"choices":[{"delta":{"content":"\"usage\":{}"}}],"usage":null}`,
			`{"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":7}}`,
		},
		responses: {
			`{"type":"response.created","response":{"usage":{"input_tokens":30,"output_tokens":0}}}`,
			`{"type":"response.incomplete","response":{"usage":{"input_tokens":30,"output_tokens":7}}}`,
		},
		messages: {
			`{"type":"message_start","message":{"usage":{"input_tokens":30,"output_tokens":1}}}`,
			`{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":7}}`,
		},
	} {
		var count modelapi.Count
		endpoint(path).ReadEvent([]byte(events[0]), &count)
		assert.False(t, count.Complete, path)
		endpoint(path).ReadEvent([]byte(events[1]), &count)
		assert.Equal(t, complete(30, 0, 0, 7), count, path)
	}
}

func FuzzUsage(f *testing.F) {
	f.Add(`{"usage":{"prompt_tokens":3,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":9}}}`)
	f.Add(`{"type":"message_start","message":{"usage":{"input_tokens":3,"iterations":[{"output_tokens":2}]}}}
{"type":"message_delta","usage":{"output_tokens":7}}`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, path := range []string{chat, responses, embeddings, messages} {
			count := endpoint(path).ReadAnswer([]byte(text))
			for line := range strings.Lines(text) {
				endpoint(path).ReadEvent([]byte(line), &count)
			}
			assert.GreaterOrEqual(t, min(count.Input, count.CachedInput, count.CacheWrite, count.Output), int64(0))
			assert.True(t, !count.Complete || count.Total() > 0)
		}
	})
}
