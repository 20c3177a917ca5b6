package yamlfile

import (
	"fmt"
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"imdp/internal/protocol"
)

// Value is a place in a file, which may be empty. If a method finds the wrong kind of value there, it records a problem
// on the file and returns a harmless default.
type Value struct {
	file *File
	node *node
	key  string
	line int
	// origin names the variable or flag that gave the value; it is "" for the file's own.
	origin string
	// orphan is set if the parent is not a mapping. That has been reported already, so this key reports nothing.
	orphan bool
}

// Key is the value's path from the top of the file, such as peers[0].url.
func (v Value) Key() string { return v.key }

// Written reports whether the key is in the file, even with no value.
func (v Value) Written() bool { return v.node != nil }

// IsSet reports whether there is a value other than null.
func (v Value) IsSet() bool {
	return v.node != nil && (!v.node.is(yaml.ScalarNode) || v.node.source.ShortTag() != nullTag)
}

// IsMapping reports whether the value has keys.
func (v Value) IsMapping() bool { return v.node.is(yaml.MappingNode) }

// IsList reports whether the value has items.
func (v Value) IsList() bool { return v.node.is(yaml.SequenceNode) }

// Override returns the value with text in place of what the file says. origin names the variable or flag that gave the
// text.
func (v Value) Override(origin, text string) Value {
	source := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	return Value{file: v.file, node: &node{source: source}, key: v.key, origin: origin}
}

// Overridden reports whether the value comes from a variable or a flag.
func (v Value) Overridden() bool { return v.origin != "" }

// Problem records what is wrong with the value, unless it has a problem already.
func (v Value) Problem(format string, args ...any) {
	if v.orphan || v.file.faulty[v.key] {
		return
	}
	v.file.faulty[v.key] = true
	v.file.add(v.Describe(format, args...))
}

// Describe returns a problem at the value's place, without recording it on the file.
func (v Value) Describe(format string, args ...any) Problem {
	p := Problem{File: v.file.name, Line: v.line, Key: v.key, Message: fmt.Sprintf(format, args...)}
	if v.Overridden() {
		p.File = v.origin
	}
	return p.redacted()
}

// Required records a problem if the value is absent. fix tells the user what to write.
func (v Value) Required(fix string) Value {
	if !v.IsSet() {
		v.Problem("is missing; %s", fix)
	}
	return v
}

// Get is the value of one key of a mapping.
func (v Value) Get(key string) Value {
	if v.IsMapping() {
		for i, k := range v.node.keys {
			if k.Value == key {
				return v.member(i)
			}
		}
	}
	return Value{file: v.file, key: v.childKey(key), line: v.line, orphan: v.orphan || v.IsSet() && !v.IsMapping()}
}

func (v Value) member(i int) Value {
	key := v.node.keys[i]
	return Value{file: v.file, node: v.node.items[i], key: v.childKey(key.Value), line: key.Line}
}

func (v Value) childKey(key string) string {
	if v.key == "" {
		return protocol.Label(key)
	}
	return v.key + "." + protocol.Label(key)
}

// Members yields a mapping's keys and values in the file's order.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		if !v.expect(yaml.MappingNode, "must be a mapping of `key: value` lines") {
			return
		}
		for i, key := range v.node.keys {
			if !yield(key.Value, v.member(i)) {
				return
			}
		}
	}
}

// Keys checks that the value is a mapping with only the known keys. At the top of a file, keys that start with x- are
// allowed too, so that users have a place to define anchors.
func (v Value) Keys(known ...string) Value {
	for key, member := range v.Members() {
		if !slices.Contains(known, key) && (v.key != "" || !strings.HasPrefix(key, "x-")) {
			member.Problem("is not a known key%s; the keys here are %s", Suggest(key, known), strings.Join(known, ", "))
		}
	}
	return v
}

// List is the items of a list.
func (v Value) List() []Value {
	if !v.expect(yaml.SequenceNode, "must be a list; write [a, b], or start each item with `- `") {
		return nil
	}
	items := make([]Value, len(v.node.items))
	for i, item := range v.node.items {
		items[i] = Value{file: v.file, node: item, key: fmt.Sprintf("%s[%d]", v.key, i), line: item.line}
	}
	return items
}

// Abs resolves a path that this value gave: against the file's folder or, for
// a variable or a flag, against the working directory.
func (v Value) Abs(path string) string {
	if !v.Overridden() && !filepath.IsAbs(path) {
		return filepath.Join(filepath.Dir(v.file.Path), path)
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		v.Problem("%v", err)
	}
	return abs
}

// Shown shortens an absolute path for a message. A path in the file's folder, or below it, is written relative to the
// name by which the user gave the file.
func (v Value) Shown(abs string) string {
	if rel, err := filepath.Rel(filepath.Dir(v.file.Path), abs); err == nil && filepath.IsLocal(rel) {
		return filepath.Join(filepath.Dir(v.file.name), rel)
	}
	return abs
}

// expect reports whether there is a value of the given kind. A value of another kind is a problem; an absent one is
// not.
func (v Value) expect(kind yaml.Kind, problem string) bool {
	if v.IsSet() && !v.node.is(kind) {
		v.Problem("%s", problem)
	}
	return v.IsSet() && v.node.is(kind)
}
