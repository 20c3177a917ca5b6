package command

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"imdp/internal/protocol"
)

// outputPrefix starts a line of standard output that holds a piece of output, as in {"imdp_output": "some text"}.
const outputPrefix = `{"imdp_output"`

// outputPrefixes has its other spellings too. Some programs begin their standard output with a byte order mark.
var outputPrefixes = []string{outputPrefix, `{ "imdp_output"`, "\ufeff" + outputPrefix}

// maxOutputLine is the longest such line.
const maxOutputLine = 1 << 20

var errOutputLine = errors.New(`the agent's program wrote a line that starts with ` + outputPrefix +
	`, but is not just {"imdp_output": "text"} in UTF-8, or is longer than 1 MiB`)

// outputFilter reads a program's standard output. It passes the lines that hold output to a function as soon as they
// are complete, and returns all other bytes.
type outputFilter struct {
	io.Closer
	source *bufio.Reader
	output func(text string)
	// inLine means that the next byte is in the middle of an ordinary line.
	inLine bool
	// err is what the source returned after the bytes that it has buffered.
	err error
	// badLastLine means that the source ended in a line of output that cannot be read. Read returns no error for it,
	// because the program may have crashed there, and then its exit says more.
	badLastLine bool
}

func newOutputFilter(stdout io.ReadCloser, output func(text string)) *outputFilter {
	return &outputFilter{Closer: stdout, source: bufio.NewReader(stdout), output: output}
}

func (f *outputFilter) Read(buffer []byte) (int, error) {
	for !f.inLine && slices.ContainsFunc(outputPrefixes, f.nextIs) {
		if err := f.passLine(); err != nil {
			return 0, err
		}
	}
	if len(f.peek(1)) == 0 {
		return 0, f.err
	}
	ready := f.peek(min(f.source.Buffered(), len(buffer)))
	f.inLine = true
	if end := bytes.IndexByte(ready, '\n'); end >= 0 {
		ready = ready[:end+1]
		f.inLine = false
	}
	return f.source.Discard(copy(buffer, ready))
}

// peek waits for the next n bytes. It returns fewer if the source has ended.
func (f *outputFilter) peek(n int) (next []byte) {
	if f.err == nil {
		next, f.err = f.source.Peek(n)
		return next
	}
	next, _ = f.source.Peek(min(n, f.source.Buffered()))
	return next
}

// nextIs reports whether the next bytes are the prefix. It waits for no more of them than it needs to decide.
func (f *outputFilter) nextIs(prefix string) bool {
	for n := 1; n <= len(prefix); n++ {
		if string(f.peek(n)) != prefix[:n] {
			return false
		}
	}
	return true
}

func (f *outputFilter) passLine() error {
	var line []byte
	err := bufio.ErrBufferFull
	for errors.Is(err, bufio.ErrBufferFull) && len(line) <= maxOutputLine {
		var more []byte
		more, err = f.source.ReadSlice('\n')
		line = append(line, more...)
	}
	var piece struct {
		Text string `json:"imdp_output"`
	}
	if len(line) <= maxOutputLine && protocol.UnmarshalStrict(line, &piece) == nil {
		f.output(piece.Text)
		return err
	}
	if errors.Is(err, io.EOF) {
		f.badLastLine = true
		return err
	}
	return errOutputLine
}
