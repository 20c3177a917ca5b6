package a2a

import (
	"hash/crc32"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// firstChunkWait is how long an artifact's first chunk is held back. It looks the same as a whole artifact, which is
// only a result, and after which the task ends at once.
const firstChunkWait = 10 * time.Millisecond

// output passes on the text of the artifacts that an agent streams.
type output struct {
	// write may be nil.
	write func(text string)

	// mu is needed because a timer passes on what is held.
	mu sync.Mutex
	// written is what has been passed on, for each artifact's id.
	written map[string]prefix
	held    []chunk
	timer   *time.Timer
}

type chunk struct {
	artifactID string
	parts      []*part
}

// prefix identifies the start of a text, without a copy of it.
type prefix struct {
	size     int
	checksum uint32
}

// restOf returns what follows the prefix in text, and whether the text has that prefix.
func (p prefix) restOf(text []byte) (rest []byte, found bool) {
	if len(text) < p.size || crc32.ChecksumIEEE(text[:p.size]) != p.checksum {
		return nil, false
	}
	return text[p.size:], true
}

// replaced must be called after an update has added an artifact, or has replaced one. Some agents stream by sending the
// text so far again and again, so only what is new is passed on.
func (o *output) replaced(id string, artifact *partList, isLastChunk bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.write == nil || o.writeRest(id, artifact.parts) {
		return
	}
	delete(o.written, id)
	if isLastChunk {
		return
	}
	o.held = append(o.held, chunk{artifactID: id, parts: artifact.parts})
	if len(o.held) == 1 {
		o.timer = time.AfterFunc(firstChunkWait, func() {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.writeHeld()
		})
	}
}

// beforeAppend must be called before parts are appended to an artifact.
func (o *output) beforeAppend(id string, artifact *partList) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writeHeld()
	if _, started := o.written[id]; !started {
		o.writeText(id, textOf(artifact.parts))
	}
}

func (o *output) appended(id string, p *part) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writeText(id, textOf([]*part{p}))
}

// catchUp passes on what a broken stream has missed, from the artifacts that a poll has brought.
func (o *output) catchUp(t *task) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id := range o.written {
		if artifact := t.artifactByID[id]; artifact != nil {
			o.writeRest(id, artifact.parts)
		}
	}
}

// dropHeld must be called when the agent's stream has ended.
func (o *output) dropHeld() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.takeHeld()
}

func (o *output) takeHeld() []chunk {
	held := o.held
	if held != nil {
		o.timer.Stop()
		o.held = nil
	}
	return held
}

func (o *output) writeHeld() {
	for _, held := range o.takeHeld() {
		if !o.writeRest(held.artifactID, held.parts) {
			delete(o.written, held.artifactID)
			o.writeText(held.artifactID, textOf(held.parts))
		}
	}
}

// writeRest passes on what the parts add to an artifact's output. It reports false if there is no such output yet, or
// if they do not begin with it.
func (o *output) writeRest(id string, parts []*part) bool {
	written, started := o.written[id]
	if !started {
		return false
	}
	rest, found := written.restOf(textOf(parts))
	o.writeText(id, rest)
	return found
}

func (o *output) writeText(id string, text []byte) {
	if o.written == nil {
		o.written = map[string]prefix{}
	}
	before := o.written[id]
	o.written[id] = prefix{before.size + len(text), crc32.Update(before.checksum, crc32.IEEETable, text)}
	if len(text) > 0 && o.write != nil {
		o.write(string(text))
	}
}

func textOf(parts []*part) (text []byte) {
	for _, p := range parts {
		if p.Text != nil {
			// Half a surrogate pair becomes U+FFFD.
			text, _ = jsontext.AppendUnquote(text, p.Text)
		}
	}
	return text
}
