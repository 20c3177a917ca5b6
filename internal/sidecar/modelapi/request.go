package modelapi

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// maxChoices is the most that OpenAI takes for `n`.
const maxChoices = 128

// limitFields are judged at every endpoint, since a gateway that translates between APIs may read any of them.
var limitFields = []string{"max_tokens", "max_completion_tokens", "max_output_tokens"}

// judgedFields are the top-level fields that Read looks at, besides limitFields and those of featureFields.
var judgedFields = []string{
	"model", "stream", "stream_options", "n", "best_of", "n_cmpl", "thinking", "reasoning",
	"context_management", "tools", "messages", "input", "system",
}

// Request is a body that has been read. It shares the body's memory.
type Request struct {
	// Model is the name as the agent wrote it.
	Model string
	// Input estimates the input, in tokens, and InputBound is the most that it can be.
	Input, InputBound int64
	// HidesUsage means that the forwarded request asks for a stream's usage, which the agent did not ask for.
	HidesUsage bool

	endpoint *Endpoint
	// limits are the fields by which the provider limits the output.
	limits []string
	body   []byte
	fields object
	// streamOptions are the members of stream_options.
	streamOptions object
	uses          []use
	// limit is the least limit that the request sets on each choice, or 0 if it sets none.
	limit, choices, thinkingBudget int64
}

// Read reads a request strictly, so that the provider cannot take it for another one. It refuses a body that is not
// JSON, repeats a key, or has another spelling or type for a field that it looks at.
func (e *Endpoint) Read(body []byte, maxNesting int) (*Request, *protocol.Error) {
	var checked protocol.Raw
	if fault := protocol.Unmarshal(body, &checked); fault != nil {
		return nil, fault
	}
	if !checked.IsObject() {
		return nil, protocol.Invalid("", "must be a JSON object")
	}
	if fault := checked.CheckNesting("the body", maxNesting, 0); fault != nil {
		return nil, fault
	}
	names := slices.Concat(judgedFields, limitFields)
	for _, f := range featureFields {
		names = append(names, f.name)
	}
	j := &judge{endpoint: e}
	fields := j.object(field{value: []byte(checked)}, names...)
	request := &Request{Model: fields["model"].text(), endpoint: e, limits: e.limits, body: checked, fields: fields}
	if request.Model == "" || !protocol.ValidLabel(request.Model) {
		j.invalid("model", "must be a string of "+protocol.LabelRule)
	}
	j.readOutput(request)
	j.readFeatures(fields)
	for _, name := range []string{"messages", "input", "system"} {
		if content := fields[name].value; content != nil {
			j.readParts(newDecoder(content))
		}
	}
	request.Input, request.InputBound = j.input.tokens(checked)
	request.uses = j.uses
	if j.fault != nil {
		return nil, j.fault
	}
	return request, nil
}

// judge collects what one request asks for.
type judge struct {
	reader
	endpoint *Endpoint
	uses     []use
	input    estimate
}

// readOutput reads the fields that decide how much output there is, and whether its usage is reported.
func (j *judge) readOutput(request *Request) {
	fields := request.fields
	for _, name := range limitFields {
		// A limit of 0 counts as none. Some servers read it so, and Anthropic's Go SDK sends it if none is set.
		if limit := j.count(fields[name]); limit > 0 {
			request.limit = min(limit, cmp.Or(request.limit, limit))
		}
	}
	// At Anthropic, 0 asks only to fill the cache. A limit of 1 does that too, and no server takes it for none.
	if j.endpoint.zeroFillsCache && request.limit == 0 && fields["max_tokens"].given() &&
		bytes.Contains(request.body, []byte(`"cache_control"`)) {
		request.limit = 1
	}
	request.choices = 1
	for _, name := range []string{"n", "best_of", "n_cmpl"} {
		n := j.count(fields[name])
		if n > maxChoices {
			j.invalid(name, "must be at most "+strconv.Itoa(maxChoices))
		} else if n > 1 {
			request.choices = max(request.choices, n)
			j.note(config.FeatureChoices, "`"+name+"` above 1")
		}
	}
	request.thinkingBudget = j.count(j.object(fields["thinking"], "budget_tokens")["budget_tokens"])
	if j.flag(fields["stream"]) && j.endpoint.streamsUsageOnRequest {
		request.streamOptions = j.object(fields["stream_options"], "include_usage")
		request.HidesUsage = !j.flag(request.streamOptions["include_usage"])
	}
}

// RequireMaxTokens makes Forwarded set max_tokens, for a server that ignores max_completion_tokens.
func (r *Request) RequireMaxTokens() {
	if slices.Contains(r.limits, "max_tokens") {
		r.limits = []string{"max_tokens"}
	}
}

// Output returns how much output the request wants, over all its choices, and the least with which it can work.
// DefaultLimit is the limit for a request that sets none.
func (r *Request) Output(defaultLimit int64) (wanted, least int64, refusal *protocol.Error) {
	if r.limits == nil {
		return 0, 0, nil
	}
	limit := cmp.Or(r.limit, defaultLimit)
	if r.thinkingBudget >= limit {
		return 0, 0, protocol.Errorf(protocol.CodeInvalidMessage,
			"`thinking.budget_tokens` must stay below the call's output limit of %d; raise `%s`",
			limit, r.limits[0])
	}
	least = min(max(r.endpoint.minOutput, r.thinkingBudget+1), limit)
	return limit * r.choices, least * r.choices, nil
}

// edit replaces body[start:end] with text.
type edit struct {
	start, end int
	text       string
}

// Forwarded returns the body for the provider, in pieces. It has the provider's name for the model, and a limit that
// keeps the output of all choices within the given number of tokens. Every other byte is the agent's.
func (r *Request) Forwarded(model string, output int64) [][]byte {
	edits := []edit{r.set("model", string(protocol.Marshal(model)))}
	if own := r.limits; own != nil {
		hasOwn := slices.ContainsFunc(own, func(name string) bool { return r.fields[name].given() })
		for _, name := range limitFields {
			if r.fields[name].given() || name == own[0] && !hasOwn {
				edits = append(edits, r.set(name, strconv.FormatInt(output/r.choices, 10)))
			}
		}
	}
	if r.HidesUsage {
		edits = append(edits, r.set("stream_options", r.optionsWithUsage()))
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start - b.start })
	var pieces [][]byte
	done := 0
	for _, e := range edits {
		pieces = append(pieces, r.body[done:e.start], []byte(e.text))
		done = e.end
	}
	return append(pieces, r.body[done:])
}

// set replaces the value of a top-level field. If there is no such field, it adds one at the end.
func (r *Request) set(name, value string) edit {
	if f, exists := r.fields[name]; exists {
		return edit{start: f.end - len(f.value), end: f.end, text: value}
	}
	closingBrace := len(r.body) - 1
	return edit{start: closingBrace, end: closingBrace, text: `,"` + name + `":` + value}
}

// optionsWithUsage returns the request's stream_options, with include_usage set.
func (r *Request) optionsWithUsage() string {
	options := string(r.fields["stream_options"].value)
	if f, exists := r.streamOptions["include_usage"]; exists {
		return options[:f.end-len(f.value)] + "true" + options[f.end:]
	}
	if strings.Contains(options, `"`) {
		return `{"include_usage":true,` + options[1:]
	}
	return `{"include_usage":true}`
}
