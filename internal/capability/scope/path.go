package scope

import (
	"bytes"
	"strconv"
	"strings"

	"imdp/internal/protocol"
)

const maxPointerBytes = 512

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// step is the index of an item or, when index is negative, the name of a member.
type step struct {
	name  []byte
	index int
}

func memberStep(name []byte) step { return step{name: name, index: -1} }

// path leads to the value that is being looked at. It is turned into text only when there is something to report.
type path []step

// pointer returns the path as a JSON Pointer under base, cut to maxPointerBytes.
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
			if bytes.IndexByte(name, '/') >= 0 || bytes.IndexByte(name, '~') >= 0 {
				name = []byte(pointerEscaper.Replace(string(name)))
			}
			text = append(append(text, '/'), name...)
		}
	}
	// A final ~ is the first half of an escape whose second half was cut off.
	return strings.TrimSuffix(protocol.Clip(string(text), maxPointerBytes), "~")
}
