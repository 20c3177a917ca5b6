package modelapi

import (
	"cmp"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/platform/config"
)

// partFields are the fields that matter in a message, in an item of the input, and in a part of their content.
var partFields = []string{
	"type", "role", "id",
	// These hold further parts.
	"content", "output", "source", "file", "input_audio",
	// These hold an image, a file, a sound or a video, or say where to find it.
	"image_url", "audio_url", "video_url", "data", "file_data", "file_id", "file_url", "url", "audio",
	// These add tools in the middle of a conversation.
	"tools", "tool",
}

// part is what one such object says about itself.
type part struct {
	// kind is its type. Some servers take a part with none for the kind of the URL that it has.
	kind, urlKind  string
	hasRole, hasID bool
	// data is the size of the encoded image, file or sound that it holds.
	data int
	// remote means that the provider gets the content from elsewhere.
	remote bool
}

// readParts reads the decoder's next value, which is a part or a list of parts, in one pass. It returns the last one.
func (j *judge) readParts(dec *jsontext.Decoder) (last part) {
	eachItem(dec, func() {
		if dec.PeekKind() == '{' {
			last = j.readPart(dec)
		} else {
			_ = dec.SkipValue()
		}
	})
	return last
}

func (j *judge) readPart(dec *jsontext.Decoder) (p part) {
	j.eachMember(dec, partFields, func(name string) {
		switch name {
		case "content", "output":
			j.readParts(dec)
		case "source", "file", "input_audio":
			// Anthropic's plain-text documents have `data` too, and that stays part of the text.
			inner := j.readParts(dec)
			if inner.kind == "" || inner.kind == "base64" {
				p.data += inner.data
			}
			p.remote = p.remote || inner.remote
		default:
			j.readPartField(&p, readField(dec, name))
		}
	})
	switch cmp.Or(p.kind, p.urlKind) {
	case "image", "image_url", "input_image", "computer_screenshot":
		j.input.addImage(p.data)
	case "document", "file", "input_file", "input_audio", "audio_url", "video_url", "input_video":
		if p.data > 0 || p.remote {
			j.input.addFile(p.data)
		}
	case "compaction_trigger":
		j.note(config.FeatureCompaction, "an item of the type `compaction_trigger`")
	}
	// A reference may leave out its type.
	if p.hasID && (p.kind == "item_reference" || p.kind == "" && !p.hasRole) {
		j.note(config.FeatureStoredState, "a reference to a stored item")
	}
	return p
}

func (j *judge) readPartField(p *part, f field) {
	if !f.inUse() {
		return
	}
	switch f.name {
	case "type":
		p.kind = cmp.Or(f.text(), "unknown")
	case "role":
		p.hasRole = true
	case "id":
		p.hasID = true
	case "image_url", "audio_url", "video_url":
		p.urlKind = f.name
		p.data += len(f.value)
	case "data", "file_data":
		p.data += len(f.value)
	case "file_url", "url":
		p.remote = true
	case "file_id", "audio":
		p.remote = true
		j.note(config.FeatureStoredState, "`"+f.name+"` in a message")
	case "tools":
		f.items(j.readTool)
	case "tool":
		if f.value.Kind() == '{' {
			j.object(f, "definition")["definition"].items(j.readTool)
		}
	}
}
