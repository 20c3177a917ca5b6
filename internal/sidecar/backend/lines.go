package backend

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"imdp/internal/platform/httpx"
)

// ReadLine returns the next line, with its end, in memory of its own. Past limit it returns
// what it has read and httpx.ErrAnswerTooLarge, and the rest of the line stays unread.
func ReadLine(r *bufio.Reader, limit int64) ([]byte, error) {
	var chunks [][]byte
	for size := int64(0); ; {
		chunk, err := r.ReadSlice('\n')
		if size += int64(len(chunk)); size > limit {
			err = httpx.ErrAnswerTooLarge
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.Join(append(chunks, chunk), nil), err
		}
		chunks = append(chunks, bytes.Clone(chunk))
	}
}

// Events yields the data of each server-sent event, which is at most limit bytes, and then the error that ended the stream.
func Events(stream io.Reader, limit int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewReader(stream)
		var data []byte
		for {
			line, err := ReadLine(lines, limit-int64(len(data)))
			if err != nil {
				yield(nil, err)
				return
			}
			value, isData := bytes.CutPrefix(line, []byte("data:"))
			switch {
			case isData && data == nil:
				data = value
			case isData:
				data = append(data, value...)
			case len(bytes.TrimSpace(line)) == 0:
				if len(bytes.TrimSpace(data)) > 0 && !yield(data, nil) {
					return
				}
				data = nil
			}
		}
	}
}
