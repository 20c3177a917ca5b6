package yamlfile

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"imdp/internal/protocol"
)

const (
	nullTag  = "!!null"
	mergeTag = "!!merge"

	// maxExpandedSize bounds the size that a file would have with every alias written out in full.
	maxExpandedSize = 64 << 20
	// nodeSize is added to the size of each value's text, for the memory that the value itself takes.
	nodeSize = 32
)

// node is a YAML value with aliases and merge keys resolved.
type node struct {
	source *yaml.Node
	line   int
	// items holds a list's items or a mapping's values; keys, a mapping's keys.
	items []*node
	keys  []*yaml.Node
}

func (n *node) is(kind yaml.Kind) bool { return n != nil && n.source.Kind == kind }

type anchor struct {
	node *node
	size int
}

// builder resolves aliases and merge keys. All aliases of an anchor share one node, but each adds to the size.
type builder struct {
	file    *File
	anchors map[*yaml.Node]anchor
	size    int
	line    int
}

func (b *builder) overflowed() bool { return b.size > maxExpandedSize }

func (b *builder) problem(at *yaml.Node, key, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	b.file.add(Problem{File: b.file.name, Line: at.Line, Key: protocol.Label(key), Message: message})
}

func (b *builder) build(source *yaml.Node) *node {
	n := &node{source: source, line: source.Line}
	if b.overflowed() {
		return n
	}
	b.line = source.Line
	start := b.size
	b.size += nodeSize + len(source.Value)
	if !strings.HasPrefix(source.ShortTag(), "!!") && source.Kind != yaml.AliasNode {
		b.problem(source, "", "YAML tags are not supported; remove the tag, or quote a value that starts with !")
	}
	switch source.Kind {
	case yaml.AliasNode:
		target, ok := b.anchors[source.Alias]
		if !ok {
			b.problem(source, "", "an alias stands inside its own anchor; in a schema, use $ref for recursion")
			return &node{source: &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag}, line: source.Line}
		}
		b.size += target.size
		return target.node
	case yaml.SequenceNode:
		for _, item := range source.Content {
			n.items = append(n.items, b.build(item))
		}
	case yaml.MappingNode:
		b.fill(n)
	}
	if source.Anchor != "" {
		b.anchors[source] = anchor{n, b.size - start}
	}
	return n
}

// fill gives a mapping its own keys, and then the keys of merged mappings that it does not have yet.
func (b *builder) fill(n *node) {
	lines := map[string]int{}
	var merged []*node
	for i := 0; i < len(n.source.Content); i += 2 {
		at := n.source.Content[i]
		key := b.build(at).source
		value := b.build(n.source.Content[i+1])
		switch first, repeated := lines[key.Value]; {
		case b.overflowed():
			return
		case key.Kind != yaml.ScalarNode:
			b.problem(at, "", "a key must be plain text; quote a value that starts with { or [")
		case key.Style == 0 && strings.Trim(key.Value, noBreakSpace) != key.Value:
			b.problem(at, key.Value, "has a no-break space beside it; replace that with a plain space")
		case key.ShortTag() == mergeTag && value.is(yaml.SequenceNode):
			merged = append(merged, value.items...)
		case key.ShortTag() == mergeTag:
			merged = append(merged, value)
		case repeated:
			b.problem(at, key.Value, "is a duplicate of the key on line %d; keep one of them", first)
		default:
			lines[key.Value] = at.Line
			n.keys = append(n.keys, key)
			n.items = append(n.items, value)
		}
	}
	for _, from := range merged {
		if !from.is(yaml.MappingNode) {
			b.problem(n.source, "<<", "must be a mapping or a list of mappings, such as *anchor")
		}
		for i, key := range from.keys {
			if _, ok := lines[key.Value]; !ok {
				lines[key.Value] = key.Line
				n.keys = append(n.keys, key)
				n.items = append(n.items, from.items[i])
			}
		}
	}
}
