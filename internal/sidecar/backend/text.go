package backend

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Prose turns a JSON string into text for people.
func Prose(text protocol.Raw) string {
	plain, _ := jsontext.AppendUnquote(nil, text)
	return string(bytes.TrimSpace(plain))
}

// SameJSON reports whether two values differ in nothing but white space, escapes and the order of their keys.
// Numbers are compared as they are written, because a comparison of doubles would confuse large ids.
func SameJSON(a, b protocol.Raw) bool {
	normalize := func(value protocol.Raw) []byte {
		normal, err := jsontext.AppendFormat(nil, value, jsontext.ReorderRawObjects(true))
		if err != nil {
			return value
		}
		return normal
	}
	return bytes.Equal(a, b) || bytes.Equal(normalize(a), normalize(b))
}

func newDecoder(value []byte) *jsontext.Decoder {
	// The decoder reads a bytes.Buffer in place, without copying it.
	return jsontext.NewDecoder(bytes.NewBuffer(value), protocol.JSONOptions)
}

// parseJSON returns the one JSON value that the text consists of, or nil.
func parseJSON(text []byte) protocol.Raw {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if !jsontext.Value(text).IsValid(protocol.JSONOptions) {
		return nil
	}
	return text
}

// spelledValue returns the JSON value that a JSON string spells, or nil.
func spelledValue(text protocol.Raw) protocol.Raw { return parseJSON(unquote(text)) }

// unquote decodes a JSON string. It returns nil for one with half a surrogate pair, which decoding would change.
func unquote(text []byte) []byte {
	plain, err := jsontext.AppendUnquote(nil, text)
	if err != nil {
		return nil
	}
	return plain
}

// jsonValues returns the value that the text spells, or else the values in its fences, or else the objects and
// arrays that have lines to themselves. JSON in the middle of a sentence is not taken: it may be a quotation.
func (p Part) jsonValues() []protocol.Raw {
	plain := unquote(p.Text)
	if value := parseJSON(plain); value != nil {
		return []protocol.Raw{value}
	}
	if values := fencedValues(plain); len(values) > 0 {
		return values
	}
	if values := standaloneValues(plain); len(values) > 0 || len(p.Breaks) == 0 {
		return values
	}
	// A caption and its JSON may have been sent as two text parts, with no line break between them.
	var lines []byte
	start := 0
	for _, end := range p.Breaks {
		lines = append(append(lines, p.Text[start:end]...), `\n`...)
		start = end
	}
	return standaloneValues(unquote(append(lines, p.Text[start:]...)))
}

// fenceStart matches what may follow the backticks that open a Markdown fence: the name of a language, and space.
var fenceStart = regexp.MustCompile("^`*([A-Za-z][A-Za-z0-9+#-]*)?\\s*")

// fencedValues returns the JSON values that each fill a Markdown fence whose language is JSON or is not given.
func fencedValues(text []byte) []protocol.Raw {
	fence := []byte("```")
	var values []protocol.Raw
	for {
		_, opened, found := bytes.Cut(text, fence)
		if !found {
			return values
		}
		start := fenceStart.FindSubmatch(opened)
		text = opened[len(start[0]):]
		if language := string(start[1]); language == "" || strings.EqualFold(language, "json") {
			// The decoder finds the end of the value, which may have backticks inside its strings.
			value, rest := leadingValue(text)
			if value != nil && bytes.HasPrefix(bytes.TrimSpace(rest), fence) {
				values = append(values, value)
			}
			text = rest
		}
		_, text, _ = bytes.Cut(text, fence)
		text = bytes.TrimLeft(text, "`")
	}
}

// brokenJSON matches the start of text that was meant to be JSON: opening brackets, and then a double quote. It does
// not match log lines such as "[INFO] ready" or Python's [{'role': 'user'}].
var brokenJSON = regexp.MustCompile(`^([\[{]\s*){1,4}"`)

// standaloneValues returns the objects and arrays that begin at the start of a line and end at the end of one. It
// returns none if the text also has broken JSON, because that may have been the real answer.
func standaloneValues(text []byte) []protocol.Raw {
	var values []protocol.Raw
	for len(text) > 0 {
		var value protocol.Raw
		rest := text
		if text[0] == '{' || text[0] == '[' {
			value, rest = leadingValue(text)
			if value == nil && brokenJSON.Match(text) {
				return nil
			}
		}
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			end = len(rest)
		}
		if value != nil && len(bytes.TrimSpace(rest[:end])) == 0 {
			values = append(values, value)
		}
		text = rest[min(end+1, len(rest)):]
	}
	return values
}

// leadingValue splits text into the JSON value at its start and the rest. If there is no such value, the rest begins
// where the text stops being JSON, so that a caller does not parse the same bytes again.
func leadingValue(text []byte) (value protocol.Raw, rest []byte) {
	decoder := newDecoder(text)
	err := decoder.SkipValue()
	end := int(decoder.InputOffset())
	if err != nil {
		return nil, text[end:]
	}
	return text[:end:end], text[end:]
}
