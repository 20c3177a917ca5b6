package httpx

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/tmaxmax/go-sse"
)

const (
	// eventOverhead is the room that an event has for its field names, type and id, beside its data.
	eventOverhead = 4 << 10
	// eventCopies is how many copies of an event the parser has: its buffer, the event's text and the event's data.
	eventCopies = 3
)

// Event is one server-sent event. Its Type is empty if the server gave it no name.
type Event = sse.Event

// Events reads server-sent events whose data is at most limit bytes each. A larger one yields ErrAnswerTooLarge.
// The sequence ends after an error, or without one at the end of the stream. The caller closes body.
//
// The hold, which may be nil, takes room for the parser's copies of each event as it arrives, and gives it back when
// the next is read. It keeps room for one copy of the event at which the caller leaves the loop.
func Events(ctx context.Context, body io.ReadCloser, limit int64, hold *Hold) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		source := &eventSource{
			ctx: ctx, hold: hold, limit: limit, interrupt: func() { body.Close() },
			// Some servers end the stream without the blank line that completes the last event.
			stream: io.MultiReader(body, strings.NewReader("\n\n")),
		}
		defer func() { hold.Return(source.taken - source.taken/eventCopies) }()
		for event, err := range sse.Read(source, &sse.ReadConfig{MaxEventSize: int(limit) + eventOverhead}) {
			if errors.Is(err, bufio.ErrTooLong) || int64(len(event.Data)) > limit {
				yield(Event{}, ErrAnswerTooLarge)
				return
			}
			if !yield(event, err) {
				return
			}
		}
	}
}

// eventSource feeds the parser, which scans an unfinished event from its start after every read. To keep that
// linear, Read returns only when an event is complete or the parser's buffer, which doubles, is full.
type eventSource struct {
	ctx       context.Context
	stream    io.Reader
	hold      *Hold
	limit     int64
	interrupt func()

	// taken is the room held for the current event, and complete is true once that event has ended.
	taken    int64
	complete bool
	lastByte byte
}

func (s *eventSource) Read(buffer []byte) (filled int, err error) {
	if s.complete {
		s.hold.Return(s.taken)
		s.taken = 0
		s.complete = false
	}
	for err == nil && !s.complete && filled < len(buffer) {
		var n int
		n, err = s.readSome(buffer[filled:min(filled+maxChunk, len(buffer))])
		if n > 0 {
			s.complete = hasBlankLine([]byte{s.lastByte, buffer[filled]}) || hasBlankLine(buffer[filled:filled+n])
			filled += n
			s.lastByte = buffer[filled-1]
		}
	}
	return filled, err
}

func (s *eventSource) readSome(buffer []byte) (n int, err error) {
	if s.taken > smallBody {
		n, err = s.hold.transfer(s.interrupt, func() (int, error) { return s.stream.Read(buffer) })
	} else {
		// A stream may be silent between events for any time, so that does not count as being slow.
		n, err = s.stream.Read(buffer)
	}
	room := eventCopies * int64(n)
	if err := s.hold.take(s.ctx, room, max(eventCopies*s.limit-s.taken, room)); err != nil {
		return 0, err
	}
	s.taken += room
	return n, err
}

// hasBlankLine reports whether one line ending follows another. A line ends with LF, CR or CRLF.
func hasBlankLine(text []byte) bool {
	return bytes.Contains(text, []byte("\n\n")) ||
		bytes.Contains(text, []byte("\n\r")) ||
		bytes.Contains(text, []byte("\r\r"))
}
