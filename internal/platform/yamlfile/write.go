package yamlfile

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"imdp/internal/protocol"
)

// Quote writes a name so that every YAML reader takes it for text.
func Quote(name string) string {
	if plain, err := yaml.Marshal(name); err == nil && string(plain) == name+"\n" {
		return name
	}
	return strconv.Quote(name)
}

// FromJSON writes valid JSON as YAML for people to read. Value.JSON reads the same value back, with its keys in the
// same order and its numbers spelt as they were.
func FromJSON(value []byte) string {
	decoder := jsontext.NewDecoder(bytes.NewReader(value), protocol.JSONOptions, jsontext.AllowDuplicateNames(true))
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	// Encoding fails only on a malformed node, and nextNode makes none.
	_ = encoder.Encode(nextNode(decoder))
	return text.String()
}

// nextNode converts the decoder's next value.
func nextNode(decoder *jsontext.Decoder) *yaml.Node {
	token, _ := decoder.ReadToken()
	switch token.Kind() {
	case '{':
		return &yaml.Node{Kind: yaml.MappingNode, Content: nodesUntil(decoder, '}')}
	case '[':
		list := &yaml.Node{Kind: yaml.SequenceNode, Content: nodesUntil(decoder, ']')}
		if !slices.ContainsFunc(list.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }) {
			list.Style = yaml.FlowStyle
		}
		return list
	case '"':
		return textNode(token.String())
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: token.String()}
	}
}

func nodesUntil(decoder *jsontext.Decoder, end jsontext.Kind) []*yaml.Node {
	var nodes []*yaml.Node
	for decoder.PeekKind() != end && decoder.PeekKind() != jsontext.KindInvalid {
		nodes = append(nodes, nextNode(decoder))
	}
	_, _ = decoder.ReadToken()
	return nodes
}

// textNode quotes text that this package would read as something else, or that has characters which cannot be seen.
func textNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if isNumber(text) || text == "<<" || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
