package mcp

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// mcpBlock is an item of a result's content. One that is not text has no Text.
type mcpBlock struct {
	Text protocol.Raw `json:"text"`
}

// toolAnswer reads a CallToolResult.
func toolAnswer(result []byte, output *scope.Schema) *agentapi.Answer {
	var tool struct {
		ResultType        string       `json:"resultType"`
		Content           protocol.Raw `json:"content"`
		StructuredContent protocol.Raw `json:"structuredContent"`
		IsError           bool         `json:"isError"`
	}
	var blocks []mcpBlock
	err := protocol.Unmarshal(result, &tool)
	if err == nil && tool.Content != nil {
		err = protocol.Unmarshal(tool.Content, &blocks)
	}
	switch {
	case err != nil:
		return backend.Failed(protocol.CodeResultInvalid, "the MCP tool's result cannot be read: %s", err.Message)
	case tool.ResultType != "" && tool.ResultType != "complete":
		return backend.Failed(
			protocol.CodeAgentError,
			"the MCP tool answered %q and not a result; nobody attends a delegation to give it input",
			protocol.Label(tool.ResultType),
		)
	case tool.IsError:
		words := []string{"the MCP tool failed:"}
		for _, block := range blocks {
			words = append(words, backend.Prose(block.Text))
		}
		return backend.Failed(protocol.CodeAgentError, "%s", strings.TrimRight(strings.Join(words, " "), ": "))
	case tool.StructuredContent != nil && !repeats(blocks, tool.StructuredContent):
		return &agentapi.Answer{Data: structuredData(tool.StructuredContent, tool.Content, output)}
	case tool.StructuredContent != nil:
		return &agentapi.Answer{Data: tool.StructuredContent}
	case len(blocks) == 1 && blocks[0].Text != nil:
		return &agentapi.Answer{Data: backend.TextData(blocks[0].Text, output)}
	}
	return &agentapi.Answer{Data: tool.Content}
}

// structuredData keeps the content beside the structured result, unless the output schema has no room for it.
func structuredData(structured, content protocol.Raw, output *scope.Schema) protocol.Raw {
	both := protocol.Marshal(struct {
		Structured protocol.Raw `json:"structuredContent"`
		Content    protocol.Raw `json:"content"`
	}{structured, content})
	if len(output.Validate(both, "")) > 0 {
		return structured
	}
	return both
}

// repeats reports whether the blocks only spell the structured result again, as servers do for older clients.
// Python's wraps a value that is no object in "result", and gives each item of a list a block.
func repeats(blocks []mcpBlock, structured protocol.Raw) bool {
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
	return !slices.ContainsFunc(blocks, func(b mcpBlock) bool {
		return !known[canonical(b.Text)] && !known[canonical([]byte(backend.Prose(b.Text)))]
	})
}

// canonical spells equal JSON values alike. It is "" for what is not JSON.
func canonical(value []byte) string {
	spelled := jsontext.Value(bytes.Clone(value))
	if spelled.Canonicalize(jsontext.AllowInvalidUTF8(true)) != nil {
		return ""
	}
	return string(spelled)
}
