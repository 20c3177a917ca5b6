package protocol

import (
	"bytes"
	"slices"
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
