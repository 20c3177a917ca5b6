package a2a

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// output passes on the text of the artifacts that an agent appends to. An artifact that comes whole is only a result.
// Its first chunk looks the same, and so is passed on together with the second.
type output struct {
	// write may be nil.
	write func(text string)
	// written is how many bytes have been passed on, for each artifact's id.
	written map[string]int
}

// beforeAppend must be called before parts are appended to an artifact.
func (o *output) beforeAppend(id string, artifact *partList) {
	if _, started := o.written[id]; !started {
		o.add(id, artifact.parts...)
	}
}

func (o *output) add(id string, parts ...*part) { o.addText(id, textOf(parts)) }

func (o *output) addText(id, text string) {
	if o.written == nil {
		o.written = map[string]int{}
	}
	o.written[id] += len(text)
	if text != "" && o.write != nil {
		o.write(text)
	}
}

// catchUp passes on what a broken stream has missed, from the artifacts that a poll has brought.
func (o *output) catchUp(t *task) {
	for id, written := range o.written {
		if artifact := t.artifactByID[id]; artifact != nil {
			text := textOf(artifact.parts)
			o.addText(id, strings.ToValidUTF8(text[min(written, len(text)):], ""))
		}
	}
}

func textOf(parts []*part) string {
	var text []byte
	for _, p := range parts {
		if p.Text != nil {
			// Half a surrogate pair becomes U+FFFD.
			text, _ = jsontext.AppendUnquote(text, p.Text)
		}
	}
	return string(text)
}
