package modelapi

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

func openAI() Vendor {
	return Vendor{
		API: config.OpenAI,
		Endpoints: []Endpoint{
			{
				Method: http.MethodPost, Path: "/chat/completions",
				limits: []string{"max_completion_tokens", "max_tokens"}, minOutput: 1, streamsUsageOnRequest: true,
				isClientTool: isOpenAIClientTool, readAnswer: readOpenAIAnswer, readEvent: readChatEvent,
			},
			{
				Method: http.MethodPost, Path: "/responses",
				limits: []string{"max_output_tokens"}, minOutput: 16,
				isClientTool: isOpenAIClientTool, readAnswer: readOpenAIAnswer, readEvent: readResponseEvent,
			},
			{Method: http.MethodPost, Path: "/embeddings", readAnswer: readEmbeddingAnswer},
			{Method: http.MethodGet, Path: "/models"},
		},
		Headers: []string{"Openai-Beta"},
		Authorize: func(header http.Header, key string) {
			if key != "" {
				header.Set("Authorization", "Bearer "+key)
			}
		},
		Error: openAIError,
	}
}

func isOpenAIClientTool(t tool) bool {
	switch t.kind {
	case "function", "custom", "computer", "computer_use_preview", "local_shell", "apply_patch":
		return true
	case "shell":
		return t.environment == "" || t.environment == "local"
	case "tool_search":
		return t.execution == "client"
	}
	return false
}

// openAIUsage has the names of both chat completions and responses.
type openAIUsage struct {
	Prompt        *int64       `json:"prompt_tokens"`
	PromptDetails cacheDetails `json:"prompt_tokens_details"`
	Completion    *int64       `json:"completion_tokens"`
	Input         *int64       `json:"input_tokens"`
	InputDetails  cacheDetails `json:"input_tokens_details"`
	Output        *int64       `json:"output_tokens"`
	Total         int64        `json:"total_tokens"`
	// CacheCreation is LiteLLM's name for the part of the input that was written to the cache.
	CacheCreation int64 `json:"cache_creation_input_tokens"`
}

// cacheDetails are parts of the input's count.
type cacheDetails struct {
	Read    int64 `json:"cached_tokens"`
	Written int64 `json:"cache_write_tokens"`
}

// update replaces count with u, if that has valid counts of both the input and the output.
func (u *openAIUsage) update(count *Count) {
	if u == nil || cmp.Or(u.Prompt, u.Input) == nil || cmp.Or(u.Completion, u.Output) == nil {
		return
	}
	input := max(valueOf(u.Prompt), valueOf(u.Input))
	output := max(valueOf(u.Completion), valueOf(u.Output))
	cache := cmp.Or(u.PromptDetails, u.InputDetails)
	cache.Written = cmp.Or(cache.Written, u.CacheCreation)
	if !validCounts(valueOf(u.Prompt), valueOf(u.Input), valueOf(u.Completion), valueOf(u.Output), u.Total,
		cache.Read, cache.Written) {
		return
	}
	read := min(cache.Read, input)
	written := min(cache.Written, input-read)
	count.ModelUsage = protocol.ModelUsage{
		Input: input - read - written, CachedInput: read, CacheWrite: written,
		// Some servers count reasoning only in the total.
		Output: max(output, u.Total-input),
	}
	// No call is done without a token, so all zeros are counts that nobody filled in.
	count.Complete = count.Total() > 0
}

type openAIAnswer struct {
	Usage *openAIUsage `json:"usage"`
}

func readOpenAIAnswer(body []byte, count *Count) {
	var answer openAIAnswer
	if protocol.Unmarshal(body, &answer) == nil {
		answer.Usage.update(count)
	}
}

func readEmbeddingAnswer(body []byte, count *Count) {
	var answer openAIAnswer
	if protocol.Unmarshal(body, &answer) != nil || answer.Usage == nil {
		return
	}
	if input := max(valueOf(answer.Usage.Prompt), answer.Usage.Total); input > 0 && validCounts(input) {
		*count = Count{ModelUsage: protocol.ModelUsage{Input: input}, Complete: true}
	}
}

func readChatEvent(data []byte, count *Count) Event {
	if bytes.HasPrefix(data, []byte("[DONE]")) {
		return EventLast
	}
	var chunk struct {
		Usage   *openAIUsage `json:"usage"`
		Choices []struct{}   `json:"choices"`
		Error   protocol.Raw `json:"error"`
	}
	if protocol.Unmarshal(data, &chunk) != nil || chunk.Usage == nil {
		return EventOther
	}
	chunk.Usage.update(count)
	if len(chunk.Choices) == 0 && chunk.Error == nil {
		return EventUsage
	}
	return EventOther
}

func readResponseEvent(data []byte, count *Count) Event {
	var event struct {
		Type     string       `json:"type"`
		Response openAIAnswer `json:"response"`
	}
	if protocol.Unmarshal(data, &event) != nil {
		return EventOther
	}
	switch event.Type {
	case "response.completed", "response.incomplete", "response.failed":
		event.Response.Usage.update(count)
		return EventLast
	}
	return EventOther
}

// openAIError also serves as the data of an error event. That is why it has a type of its own beside the error's.
func openAIError(status int, err *protocol.Error) []byte {
	type detail struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    string  `json:"code"`
	}
	kind := "invalid_request_error"
	switch {
	case status == http.StatusPaymentRequired:
		kind = "insufficient_quota"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return protocol.Marshal(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{Message: err.Message, Type: kind, Code: strings.ToLower(string(err.Code))}})
}
