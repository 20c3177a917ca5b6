package protocol

import (
	"bytes"
	"iter"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// ObjectOf returns the JSON object that has the value as its only member.
func ObjectOf(name string, value Raw) Raw {
	return slices.Concat([]byte("{"), Marshal(name), []byte(":"), value, []byte("}"))
}

// OnOneLine returns the value without line breaks, because one would end the data of a server-sent event.
func (r Raw) OnOneLine() Raw {
	if bytes.IndexByte(r, '\n') < 0 && bytes.IndexByte(r, '\r') < 0 {
		return r
	}
	return Marshal(r)
}

// CutMember takes one member out of a valid JSON object, and leaves every other byte as it is. The value is nil if
// there is no such member, or if it is null.
func (r Raw) CutMember(name string) (rest, value Raw) {
	// The member is usually absent, and this saves the parsing. Only a \u escape can spell the name in another way.
	if !bytes.Contains(r, []byte(name)) && !bytes.Contains(r, []byte(`\u00`)) {
		return r, nil
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(r), JSONOptions, jsontext.AllowDuplicateNames(true))
	_, err := dec.ReadToken()
	for first := true; err == nil && dec.PeekKind() == '"'; first = false {
		start := dec.InputOffset()
		key, _ := dec.ReadToken()
		found := key.String() == name
		var member Raw
		err = member.UnmarshalJSONFrom(dec)
		if !found || err != nil {
			continue
		}
		after := r[dec.InputOffset():]
		if first {
			after = bytes.TrimPrefix(bytes.TrimSpace(after), []byte(","))
		}
		return append(r[:start:start], after...), member
	}
	return r, nil
}

// Numbers yields each number in the value, which must be valid JSON, as it was written.
func (r Raw) Numbers() iter.Seq[Raw] {
	return func(yield func(Raw) bool) {
		// The decoder reads a bytes.Buffer in place.
		decoder := jsontext.NewDecoder(bytes.NewBuffer(r), JSONOptions, jsontext.AllowDuplicateNames(true))
		for {
			if decoder.PeekKind() != '0' {
				if _, err := decoder.ReadToken(); err != nil {
					return
				}
			} else if number, err := decoder.ReadValue(); err != nil || !yield(Raw(number)) {
				return
			}
		}
	}
}

// Replace returns a copy of a message with another value in the place of old, which Unmarshal has decoded from it. It
// returns the message itself if old is nil, or if Unmarshal had to repair the message and so decoded a copy.
func Replace(message []byte, old, with Raw) []byte {
	for at := 0; at < len(message) && old != nil; at++ {
		if &message[at] == &old[0] {
			return slices.Concat(message[:at], with, message[at+len(old):])
		}
	}
	return message
}
