package mcp

import (
	"bytes"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
)

// nest rewrites the schema of a context type to mean the same as a property of a tool's arguments.
//
// Its $refs are made to point from the tool's root, which every client follows. A schema that needs its own base or
// its own draft becomes an embedded resource instead (JSON Schema 2020-12, section 9.3), which only full validators follow.
func nest(input manifest.InputType) jsontext.Value {
	schema := input.Schema
	if !schema.IsObject() {
		// Clients insist on an object. The sidecar still applies the real schema.
		schema = protocol.Raw("{}")
	}
	n := &nester{input: input}
	nested := n.run(schema)
	if n.needsOwnBase {
		n.embed = true
		nested = n.run(schema)
	}
	return nested
}

// nester copies a schema that has been compiled. It is valid JSON, so no read or write can fail.
type nester struct {
	input               manifest.InputType
	embed, needsOwnBase bool
	dec                 *jsontext.Decoder
	enc                 *jsontext.Encoder
}

func (n *nester) run(schema protocol.Raw) jsontext.Value {
	var out bytes.Buffer
	n.dec, n.enc = jsontext.NewDecoder(
		bytes.NewReader(schema),
		protocol.JSONOptions,
	), jsontext.NewEncoder(
		&out,
		protocol.JSONOptions,
	)
	n.copyToken()
	hasID := false
	for n.dec.PeekKind() == '"' {
		name, keyword := n.readName()
		switch {
		case keyword == "description" && n.input.Description != "",
			(keyword == "$schema" || keyword == "$id") && !n.embed:
			_ = n.dec.SkipValue()
		default:
			hasID = hasID || keyword == "$id"
			n.member(name, keyword)
		}
	}
	if n.embed && !hasID {
		n.writeText("$id", "imdp://context/"+n.input.ContextType+"/")
	}
	if n.input.Description != "" {
		n.writeText("description", n.input.Description)
	}
	n.copyToken()
	return bytes.TrimSpace(out.Bytes())
}

// schemas copies a schema, or a list of them.
func (n *nester) schemas() {
	switch n.dec.PeekKind() {
	case '{':
		for n.copyToken(); n.dec.PeekKind() == '"'; {
			n.member(n.readName())
		}
	case '[':
		for n.copyToken(); n.dec.PeekKind() != ']' && n.dec.PeekKind() != 0; {
			n.schemas()
		}
	}
	n.copyToken()
}

func (n *nester) member(name jsontext.Value, keyword string) {
	kind := n.dec.PeekKind()
	if keyword == "x-mcp-header" {
		// It would let a peer have clients copy values into headers, where logs see them.
		_ = n.dec.SkipValue()
		return
	}
	if keyword == "$ref" && kind == '"' && !n.embed {
		ref, _ := n.dec.ReadToken()
		pointer, local := strings.CutPrefix(ref.String(), "#")
		n.needsOwnBase = n.needsOwnBase || !local || pointer != "" && pointer[0] != '/'
		n.writeText("$ref", "#/properties/"+n.input.ContextType+pointer)
		return
	}
	_ = n.enc.WriteValue(name)
	switch keyword {
	case "const", "enum", "default", "examples", "dependentRequired":
		value, _ := n.dec.ReadValue()
		_ = n.enc.WriteValue(value)
		return
	case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies":
		if kind == '{' {
			for n.copyToken(); n.dec.PeekKind() == '"'; n.schemas() {
				n.copyToken()
			}
			n.copyToken()
			return
		}
	case "$id", "$anchor", "$dynamicAnchor":
		n.needsOwnBase = true
	case "items":
		n.needsOwnBase = n.needsOwnBase || kind == '['
	}
	n.schemas()
}

func (n *nester) readName() (name jsontext.Value, keyword string) {
	name, _ = n.dec.ReadValue()
	unquoted, _ := jsontext.AppendUnquote(nil, name)
	return name.Clone(), string(unquoted)
}

func (n *nester) copyToken() {
	token, _ := n.dec.ReadToken()
	_ = n.enc.WriteToken(token)
}

func (n *nester) writeText(name, text string) {
	_ = n.enc.WriteToken(jsontext.String(name))
	_ = n.enc.WriteToken(jsontext.String(text))
}
