package scope

import (
	"bytes"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/protocol"
)

// Duplicate keys were refused when the message was decoded, and looking for them again costs a set per object.
var readOptions = json.JoinOptions(protocol.JSONOptions, jsontext.AllowDuplicateNames(true))

var readers = sync.Pool{New: func() any { return new(reader) }}

// reader steps through JSON in memory. The decoder reads a bytes.Buffer in
// place, so the values that it returns are slices of the data and stay valid.
type reader struct {
	source  bytes.Buffer
	decoder jsontext.Decoder
	// broken is set by the first syntax error, and ends every loop over the reader.
	broken bool
}

func openReader(data []byte) *reader {
	r := readers.Get().(*reader)
	r.reset(data)
	return r
}

func (r *reader) reset(data []byte) {
	r.source, r.broken = *bytes.NewBuffer(data), false
	r.decoder.Reset(&r.source, readOptions)
}

// close lets go of the data, which the pool would otherwise keep alive.
func (r *reader) close() {
	r.reset(nil)
	readers.Put(r)
}

// offset is where the last thing read ends.
func (r *reader) offset() int { return int(r.decoder.InputOffset()) }

func (r *reader) peek() valueKind { return kindOf(byte(r.decoder.PeekKind())) }

// more reports whether the open object or array has another member.
func (r *reader) more() bool {
	next := r.decoder.PeekKind()
	r.broken = r.broken || next == 0
	return !r.broken && next != '}' && next != ']'
}

// delimiter reads a brace or a bracket.
func (r *reader) delimiter() {
	if _, err := r.decoder.ReadToken(); err != nil {
		r.broken = true
	}
}

// value reads a whole value or a quoted name. It is never empty.
func (r *reader) value() []byte {
	value, err := r.decoder.ReadValue()
	if err != nil {
		r.broken = true
		return []byte(`""`)
	}
	return value
}

// unquote copies only a string that has escapes.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	// The only possible error is half a surrogate pair, which is read as U+FFFD.
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted)
	return text
}

// valueKind is one of JSON's six types.
type valueKind uint8

const (
	objectKind valueKind = iota
	arrayKind
	stringKind
	numberKind
	booleanKind
	nullKind
	kindCount
)

var kindNames = [kindCount]string{"object", "array", "string", "number", "boolean", "null"}

func kindOf(first byte) valueKind {
	switch first {
	case '{':
		return objectKind
	case '[':
		return arrayKind
	case '"':
		return stringKind
	case 't', 'f':
		return booleanKind
	case 'n':
		return nullKind
	default:
		return numberKind
	}
}

func (k valueKind) isContainer() bool { return k <= arrayKind }

// kindSet has a bit for each valueKind.
type kindSet uint8

const allKinds kindSet = 1<<kindCount - 1

func (s kindSet) has(k valueKind) bool { return s&(1<<k) != 0 }

const maxPointerBytes = 512

// step is an array's index or, when index is negative, a member's name.
type step struct {
	name  []byte
	index int
}

// path leads to the value in hand. It becomes text only when there is something to report.
type path []step

// pointer is the path as a JSON Pointer under base, cut to maxPointerBytes.
func (p path) pointer(base string) string {
	text := append(make([]byte, 0, 128), base...)
	for _, s := range p {
		if len(text) > maxPointerBytes {
			break
		}
		if s.index >= 0 {
			text = strconv.AppendInt(append(text, '/'), int64(s.index), 10)
		} else {
			name := s.name[:min(len(s.name), 2*maxPointerBytes)]
			text = append(text, jsontext.Pointer("").AppendToken(string(name))...)
		}
	}
	// A final ~ can only be half of an escape that the cut went through.
	return strings.TrimSuffix(protocol.Clip(string(text), maxPointerBytes), "~")
}
