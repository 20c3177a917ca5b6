package mcp

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// inputRequired is the type of a result that asks for the call to be made again, with more.
const inputRequired = "input_required"

// block is an item of a result's content. An image, a sound, a link or a binary resource has neither text.
type block struct {
	Text     protocol.Raw `json:"text"`
	Resource struct {
		URI  string       `json:"uri"`
		Text protocol.Raw `json:"text"`
	} `json:"resource"`
}

func (b block) part() backend.Part {
	if b.Text.IsString() {
		return backend.Part{Text: b.Text}
	}
	if b.Resource.Text.IsString() {
		return backend.Part{Text: b.Resource.Text, IsFile: true, Group: "resource " + b.Resource.URI}
	}
	return backend.Part{}
}

// asksForAnotherRound reports whether the result of a tools/call wants no input, only the same call with its state.
func (r *result) asksForAnotherRound() bool {
	return r.ResultType == inputRequired && len(r.InputRequests) == 0 && r.RequestState != nil
}

// answer turns the result of a tools/call into the answer of its task.
func (r *result) answer(schema *scope.Schema) *agentapi.Answer {
	if r.ResultType == inputRequired && len(r.InputRequests) > 0 {
		return r.question()
	}
	if r.ResultType != "" && r.ResultType != "complete" {
		return backend.Failed(protocol.CodeAgentError,
			"the MCP tool answered %q with neither a result nor a question",
			protocol.Label(r.ResultType))
	}
	var blocks []block
	if r.Content != nil {
		if err := protocol.Unmarshal(r.Content, &blocks); err != nil {
			return unreadable("has content that is not a list of blocks: " + err.Message).Answer
		}
	}
	output := backend.Output{Result: r.StructuredContent}
	for _, b := range blocks {
		output.Parts = append(output.Parts, b.part())
	}
	if r.IsError {
		return toolError(output)
	}
	switch {
	case r.StructuredContent == nil && len(blocks) == 1 && blocks[0].Text.IsString():
		// The text is all there is.
	case r.StructuredContent == nil:
		output.Whole = r.Content
	case !repeats(blocks, r.StructuredContent):
		output.Whole = slices.Concat(
			protocol.Raw(`{"structuredContent":`), r.StructuredContent,
			protocol.Raw(`,"content":`), r.Content, protocol.Raw(`}`),
		)
	}
	return backend.Read(output, schema)
}

// toolError makes the answer for a result with isError. Its message is the tool's text, or else its structured content.
func toolError(output backend.Output) *agentapi.Answer {
	var texts []string
	for _, part := range output.Parts {
		if text := backend.Prose(part.Text); text != "" {
			texts = append(texts, text)
		}
	}
	words := cmp.Or(strings.Join(texts, " "), string(output.Result))
	return backend.Failed(protocol.CodeAgentError, "%s", strings.TrimSuffix("the MCP tool failed: "+words, ": "))
}

// repeats reports whether the blocks only spell the structured result again, as servers do for older clients.
// Python's SDK wraps a value that is not an object in "result", and gives each item of a list a block of its own.
func repeats(blocks []block, structured protocol.Raw) bool {
	if len(blocks) == 0 || len(blocks) == 1 && backend.Prose(blocks[0].Text) == string(structured) {
		return true
	}
	var wrapper struct {
		Result protocol.Raw `json:"result"`
	}
	var items []protocol.Raw
	if protocol.Unmarshal(structured, &wrapper) == nil {
		_ = protocol.Unmarshal(wrapper.Result, &items) // It need not be a list.
	}
	known := map[string]bool{}
	for _, value := range append(items, structured, wrapper.Result) {
		known[canonical(value)] = true
	}
	delete(known, "")
	isNew := func(b block) bool {
		return !known[canonical([]byte(backend.Prose(b.Text)))] && !known[canonical(b.Text)]
	}
	return !slices.ContainsFunc(blocks, isNew)
}

// canonical gives equal JSON values the same spelling. It returns "" for what is not JSON.
func canonical(value []byte) string {
	spelled := jsontext.Value(bytes.Clone(value))
	if spelled.Canonicalize(jsontext.AllowInvalidUTF8(true)) != nil {
		return ""
	}
	return string(spelled)
}
