package modelapi

import "bytes"

// The input is measured twice, in tokens. The estimate is near the truth for ordinary prompts, and decides whether a
// call fits. The bound is the worst case, and decides whether other calls may start beside it.
const (
	// bytesPerToken is usual for prose in any script. In the worst case, each byte is a token.
	bytesPerToken = 4
	// fileBytesPerToken is a rough figure for an encoded PDF, sound or video.
	fileBytesPerToken = 128

	// Providers scale an image down, so its cost does not follow its size. Some small models count far more for one.
	imageEstimate, imageBound = 1600, 50_000
	// A provider has its own description of each tool that it defines, such as a text editor.
	builtInToolEstimate, builtInToolBound = 700, 8000
	// A provider wraps the messages in a template, and explains the use of tools if there are any.
	templateBound, toolUseBound = 100, 1000
	// contextBound stands for input that the request does not show. It is more than a model's context holds.
	contextBound = 2_000_000
)

// estimate collects the parts of a request that do not count as text.
type estimate struct {
	// encoded is the size of the images, files and sounds, in bytes.
	encoded int
	// extra and extraBound are the tokens that those parts and the built-in tools add.
	extra, extraBound int64
	hasTools          bool
	// unbounded means that the size of the input cannot be told from the request.
	unbounded bool
}

func (e *estimate) addImage(size int) {
	e.encoded += size
	e.extra += imageEstimate
	e.extraBound += imageBound
}

func (e *estimate) addFile(size int) {
	e.encoded += size
	e.extra += imageEstimate + int64(size/fileBytesPerToken)
	e.unbounded = true
}

func (e *estimate) addTool(t tool) {
	e.hasTools = true
	if t.kind != "" && t.kind != "function" && t.kind != "custom" {
		e.extra += builtInToolEstimate
		e.extraBound += builtInToolBound
	}
}

// tokens returns the estimate and the bound for the whole body.
func (e *estimate) tokens(body []byte) (likely, bound int64) {
	text := len(body) - e.encoded
	// An escape such as \u4e2d has six bytes, and stands for three at most.
	escapes := bytes.Count(body, []byte(`\u`)) - bytes.Count(body, []byte(`\\u`))
	likely = int64(max(text-3*escapes, text/2)+bytesPerToken-1)/bytesPerToken + e.extra
	bound = int64(text) + templateBound + e.extraBound
	if e.hasTools {
		bound += toolUseBound
	}
	if e.unbounded {
		bound += contextBound
	}
	return likely, max(likely, bound)
}
