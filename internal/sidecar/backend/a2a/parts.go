package a2a

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strings"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// The memory that a part, or one chunk of a text, takes beside its content.
const (
	partOverhead  = 256
	chunkOverhead = 8
)

// part has one of Text, Data, Raw and URL, as the agent wrote it. It is encoded in the form of A2A 1.0.
type part struct {
	Text      protocol.Raw `json:"text,omitzero"`
	Data      protocol.Raw `json:"data,omitzero"`
	Raw       protocol.Raw `json:"raw,omitzero"`
	URL       string       `json:"url,omitzero"`
	Filename  string       `json:"filename,omitzero"`
	MediaType string       `json:"mediaType,omitzero"`
	Metadata  protocol.Raw `json:"metadata,omitzero"`

	// breaks are the offsets in Text at which chunks were joined.
	breaks []int
	// isStep marks a tool call or a tool's response, which Google's ADK sends along with the answer.
	isStep bool
}

// wirePart is a part of any version.
type wirePart struct {
	Part part             `json:",embed"`
	Data backend.Nullable `json:"data"`
	// File is how 0.3 has a file. Its members have other names in HTTP+JSON than in JSON-RPC.
	File struct {
		Name      string       `json:"name"`
		MediaType string       `json:"mimeType"`
		Bytes     protocol.Raw `json:"bytes"`
		URI       string       `json:"uri"`
		RESTBytes string       `json:"fileWithBytes"`
		RESTURI   string       `json:"fileWithUri"`
	} `json:"file"`
}

// marks are the members of a part's metadata that say how to read the part.
type marks struct {
	ADKThought protocol.Raw `json:"adk_thought"`
	Thought    protocol.Raw `json:"thought"`
	ADKType    protocol.Raw `json:"adk_type"`
	// Wrapped means that the data is {"value": x}, because a data part of 0.3 must be an object.
	Wrapped protocol.Raw `json:"data_part_compat"`
}

// normalize returns the part in the form of 1.0, or nil if it is a thought of the model and so not part of the answer.
// In HTTP+JSON of 0.3, data has one more object around it.
func (w *wirePart) normalize(legacyREST bool) (*part, error) {
	p := &w.Part
	if p.Text != nil && !p.Text.IsString() {
		return nil, unreadable("the text of a part must be a string")
	}
	var marks marks
	if p.Metadata != nil {
		// Metadata that is not an object has no marks.
		_ = protocol.Unmarshal(p.Metadata, &marks)
	}
	if string(marks.ADKThought) == "true" || string(marks.Thought) == "true" {
		return nil, nil
	}
	if backend.SameJSON(p.Metadata, protocol.Raw(`{}`)) ||
		backend.SameJSON(p.Metadata, protocol.Raw(`{"adk_thought":false}`)) {
		p.Metadata = nil
	}
	p.URL = cmp.Or(p.URL, w.File.URI, w.File.RESTURI)
	p.Filename = cmp.Or(p.Filename, w.File.Name)
	p.MediaType = cmp.Or(p.MediaType, w.File.MediaType)
	switch {
	case w.File.Bytes != nil:
		p.Raw = w.File.Bytes
	case w.File.RESTBytes != "":
		p.Raw = protocol.Marshal(encodedOnce(w.File.RESTBytes))
	case p.Text == nil && p.Raw == nil && p.URL == "":
		p.Data = w.Data.Raw
	}
	if legacyREST {
		p.Data = soleMember(p.Data, "data")
	}
	if string(marks.Wrapped) == "true" {
		p.Data = soleMember(p.Data, "value")
	}
	p.isStep = p.Data != nil && marks.ADKType != nil
	return p, nil
}

// soleMember returns x if the value is {name: x}, and otherwise the value.
func soleMember(value protocol.Raw, name string) protocol.Raw {
	if inner := backend.Unwrap(value, name); inner != nil {
		return inner
	}
	return value
}

// encodedOnce undoes the second base64 encoding that the SDKs give a file in HTTP+JSON of 0.3.
func encodedOnce(encoded string) string {
	inner, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil {
		_, err = base64.StdEncoding.DecodeString(string(inner))
	}
	if err != nil {
		return encoded
	}
	return string(inner)
}

// continues reports whether p is the next chunk of the text before it. That needs them to differ in nothing but their
// text, except that a chunk which the agent appends need not repeat the file name and the media type.
func (p *part) continues(before *part, appended bool) bool {
	if p.Text == nil || before.Text == nil || !backend.SameJSON(p.Metadata, before.Metadata) {
		return false
	}
	if appended && p.Filename == "" && p.MediaType == "" {
		return true
	}
	return p.Filename == before.Filename && cmp.Or(p.MediaType, "text/plain") == cmp.Or(before.MediaType, "text/plain")
}

// partList holds the parts of an artifact or a message.
type partList struct {
	parts []*part
	// size is about how much memory the parts take.
	size int64
}

// add appends a part from a reply of the given size. A chunk is joined to the text before it, since agents stream one
// text as many parts.
func (l *partList) add(p *part, appended bool, replySize int) {
	if len(l.parts) > 0 && p.continues(l.parts[len(l.parts)-1], appended) {
		last := l.parts[len(l.parts)-1]
		closingQuote := len(last.Text) - 1
		if last.breaks == nil {
			// The text may still be part of a reply, which must not be written to.
			last.Text = bytes.Clone(last.Text)
		}
		last.breaks = append(last.breaks, closingQuote)
		last.Text = append(last.Text[:closingQuote], p.Text[1:]...)
		l.size += int64(chunkOverhead + len(p.Text))
		return
	}
	kept := *p
	l.size += int64(partOverhead + len(p.URL) + len(p.Filename) + len(p.MediaType))
	for _, field := range []*protocol.Raw{&kept.Text, &kept.Data, &kept.Raw, &kept.Metadata} {
		// A value is copied so that it does not keep its reply in memory, unless it is nearly all of that reply.
		if len(*field) < replySize-replySize/8 {
			*field = bytes.Clone(*field)
		}
		l.size += int64(len(*field))
	}
	l.parts = append(l.parts, &kept)
}

// hasAnswer reports whether the list has more than the steps that lead to an answer.
func (l *partList) hasAnswer() bool {
	return slices.ContainsFunc(l.parts, func(p *part) bool { return !p.isStep })
}

// prose returns the texts, for people.
func (l *partList) prose() string {
	var texts []string
	for _, p := range l.parts {
		if p.Text != nil {
			texts = append(texts, backend.Prose(p.Text))
		}
	}
	return strings.TrimSpace(strings.Join(texts, " "))
}
