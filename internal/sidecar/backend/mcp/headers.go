package mcp

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"imdp/internal/protocol"
)

// headerSchema is the part of a tool's input schema that asks for arguments to be repeated in HTTP headers, so that
// gateways can route by them (MCP 2026-07-28, x-mcp-header).
type headerSchema struct {
	Header     string                  `json:"x-mcp-header"`
	Properties map[string]protocol.Raw `json:"properties"`
}

// headerSchemaOf returns the input schema of the named tool, or nil if that asks for no header.
func headerSchemaOf(tools []tool, name string) protocol.Raw {
	at := slices.IndexFunc(tools, func(t tool) bool { return t.Name == name })
	if at < 0 || !bytes.Contains(tools[at].InputSchema, []byte(`"x-mcp-header"`)) {
		return nil
	}
	return bytes.Clone(tools[at].InputSchema)
}

// addArgumentHeaders adds the headers that a schema asks for, for a value and for the members of that value.
func addArgumentHeaders(header http.Header, schema, value protocol.Raw) {
	var wanted headerSchema
	if schema == nil || protocol.Unmarshal(schema, &wanted) != nil {
		return
	}
	if text, ok := primitiveText(value); ok && httpguts.ValidHeaderFieldName(wanted.Header) {
		header.Set("Mcp-Param-"+wanted.Header, headerValue(text))
	}
	var members map[string]protocol.Raw
	if !value.IsObject() || len(wanted.Properties) == 0 || protocol.Unmarshal(value, &members) != nil {
		return
	}
	for name, member := range members {
		addArgumentHeaders(header, wanted.Properties[name], member)
	}
}

// primitiveText spells a string, a number or a boolean for a header. It reports false for other values.
func primitiveText(value protocol.Raw) (string, bool) {
	switch jsontext.Value(value).Kind() {
	case '"':
		text, _ := jsontext.AppendUnquote(nil, value)
		return string(text), true
	case 't', 'f':
		return string(value), true
	case '0':
		number, err := strconv.ParseFloat(string(value), 64)
		return strconv.FormatFloat(number, 'f', -1, 64), err == nil
	}
	return "", false
}

// headerValue returns the text itself if a header can hold it unchanged, and otherwise MCP's Base64 form of it.
func headerValue(text string) string {
	const prefix, suffix = "=?base64?", "?="
	looksEncoded := strings.HasPrefix(text, prefix) && strings.HasSuffix(text, suffix)
	unprintable := strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
	if looksEncoded || unprintable || strings.TrimSpace(text) != text {
		return prefix + base64.StdEncoding.EncodeToString([]byte(text)) + suffix
	}
	return text
}
