package modelapi

import (
	"cmp"
	"net/http"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// anthropicVersion is sent for an agent that names no version, since the provider requires one.
const anthropicVersion = "2023-06-01"

func anthropic() Vendor {
	return Vendor{
		API: config.Anthropic,
		Endpoints: []Endpoint{
			{
				Method: http.MethodPost, Path: "/v1/messages", Query: []string{"beta"},
				limits: []string{"max_tokens"}, minOutput: 1, zeroFillsCache: true,
				isClientTool: isAnthropicClientTool, readAnswer: readMessageAnswer, readEvent: readMessageEvent,
			},
			{
				Method: http.MethodPost, Path: "/v1/messages/count_tokens", Query: []string{"beta"},
				isClientTool: isAnthropicClientTool,
			},
			{Method: http.MethodGet, Path: "/v1/models", Query: []string{"beta", "limit", "after_id", "before_id"}},
		},
		Headers: []string{"Anthropic-Version", "Anthropic-Beta"},
		Authorize: func(header http.Header, key string) {
			header.Set("Anthropic-Version", cmp.Or(header.Get("Anthropic-Version"), anthropicVersion))
			if key != "" {
				header.Set("X-Api-Key", key)
			}
		},
		Error: anthropicError,
	}
}

func isAnthropicClientTool(t tool) bool {
	// The type of a tool that Anthropic defines ends in a date.
	switch strings.TrimRight(t.kind, "_0123456789") {
	case "custom", "bash", "text_editor", "memory", "computer", "computer_toolset", "browser_toolset":
		return true
	}
	return t.kind == "" && t.named
}

// anthropicUsage counts the cache's tokens apart from the input.
type anthropicUsage struct {
	Input      *int64 `json:"input_tokens"`
	CacheRead  int64  `json:"cache_read_input_tokens"`
	CacheWrite int64  `json:"cache_creation_input_tokens"`
	Output     *int64 `json:"output_tokens"`
	// Iterations has each run of a model, also those for compaction, which the counts above leave out.
	Iterations []anthropicUsage `json:"iterations"`
}

func (u *anthropicUsage) counts() (counts protocol.ModelUsage, valid bool) {
	counts = protocol.ModelUsage{
		Input: valueOf(u.Input), CachedInput: u.CacheRead, CacheWrite: u.CacheWrite, Output: valueOf(u.Output),
	}
	return counts, validCounts(counts.Input, counts.CachedInput, counts.CacheWrite, counts.Output)
}

// update raises count to u. A stream's counts only grow, and its later events may leave out the input.
// It reports whether u is valid and has the output.
func (u *anthropicUsage) update(count *Count) bool {
	if u == nil {
		return false
	}
	counts, valid := u.counts()
	var sum protocol.ModelUsage
	for _, iteration := range u.Iterations {
		more, ok := iteration.counts()
		sum.Input += more.Input
		sum.CachedInput += more.CachedInput
		sum.CacheWrite += more.CacheWrite
		sum.Output += more.Output
		valid = valid && ok && validCounts(sum.Total())
	}
	if !valid {
		return false
	}
	count.Input = max(count.Input, counts.Input, sum.Input)
	count.CachedInput = max(count.CachedInput, counts.CachedInput, sum.CachedInput)
	count.CacheWrite = max(count.CacheWrite, counts.CacheWrite, sum.CacheWrite)
	count.Output = max(count.Output, counts.Output, sum.Output)
	return u.Output != nil
}

// finish takes u as the final usage. A call has some input, so none means that it was not reported.
func (u *anthropicUsage) finish(count *Count) {
	count.Complete = u.update(count) && count.Total() > count.Output
}

type anthropicAnswer struct {
	Usage *anthropicUsage `json:"usage"`
}

func readMessageAnswer(body []byte, count *Count) {
	var answer anthropicAnswer
	if protocol.Unmarshal(body, &answer) == nil {
		answer.Usage.finish(count)
	}
}

func readMessageEvent(data []byte, count *Count) Event {
	var event struct {
		Type    string          `json:"type"`
		Message anthropicAnswer `json:"message"`
		Usage   *anthropicUsage `json:"usage"`
	}
	if protocol.Unmarshal(data, &event) != nil {
		return EventOther
	}
	switch event.Type {
	case "message_start":
		event.Message.Usage.update(count)
	case "message_delta":
		event.Usage.finish(count)
	case "message_stop":
		return EventLast
	}
	return EventOther
}

func anthropicError(status int, err *protocol.Error) []byte {
	type detail struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	}
	kind := "invalid_request_error"
	switch status {
	case http.StatusUnauthorized:
		kind = "authentication_error"
	case http.StatusPaymentRequired:
		kind = "billing_error"
	case http.StatusForbidden, http.StatusGone:
		kind = "permission_error"
	case http.StatusNotFound:
		kind = "not_found_error"
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		kind = "api_error"
	}
	// The shape has no field for a code, so the message begins with it.
	return protocol.Marshal(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{Type: kind, Message: err.Error()}})
}
