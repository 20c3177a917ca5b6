package httpx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	// A payload is read into chunks that double in size from firstChunk to maxChunk, so the memory in use is
	// never much more than what has arrived.
	firstChunk = 4 << 10
	maxChunk   = 256 << 10
)

// chunkPool recycles chunks of the largest size, so that a large payload allocates little more than its own size.
var chunkPool = sync.Pool{New: func() any { return new([maxChunk]byte) }}

// ErrAnswerTooLarge means that a payload, or one event of a stream, is over the limit that the caller gave.
var ErrAnswerTooLarge = errors.New("the answer is larger than limits.max_body")

// TransferTime is how long one exchange with a body of the given size may take.
func TransferTime(size int) time.Duration {
	return 10*time.Second + time.Duration(size>>20)*2*time.Second
}

// ReadAnswer reads and closes the body of an answer of at most limit bytes, outside any budget.
func ReadAnswer(answer *http.Response, limit int64) ([]byte, error) {
	var unbounded *Hold
	return unbounded.ReadAnswer(context.Background(), answer, limit)
}

// ReadAnswer reads and closes the body of an answer of at most limit bytes. It takes room as the bytes arrive.
// On success the hold keeps room for the result, and on failure it keeps none.
func (h *Hold) ReadAnswer(ctx context.Context, answer *http.Response, limit int64) ([]byte, error) {
	defer answer.Body.Close()
	if answer.ContentLength > limit {
		return nil, ErrAnswerTooLarge
	}
	if answer.ContentLength >= 0 {
		limit = answer.ContentLength
	}
	return h.ReadAll(ctx, answer.Body, limit)
}

// ReadAll is like ReadAnswer for any source, such as a pipe. It closes the source only to interrupt a slow read.
func (h *Hold) ReadAll(ctx context.Context, source io.ReadCloser, limit int64) ([]byte, error) {
	return h.read(ctx, source, limit, func() { source.Close() })
}

func (h *Hold) read(ctx context.Context, source io.Reader, limit int64, interrupt func()) (payload []byte, err error) {
	var chunks [][]byte
	var taken, total int64
	defer func() {
		h.Return(taken - int64(len(payload)))
		for _, chunk := range chunks {
			if cap(chunk) == maxChunk {
				chunkPool.Put((*[maxChunk]byte)(chunk[:maxChunk]))
			}
		}
	}()
	for err == nil && total <= limit {
		// Reading one byte more than the limit shows whether the payload ends in time.
		remaining := limit + 1 - total
		size := min(max(total, firstChunk), maxChunk, remaining)
		if err := h.take(ctx, size, remaining); err != nil {
			return nil, err
		}
		taken += size
		chunk := newChunk(size)
		for err == nil && len(chunk) < cap(chunk) {
			var n int
			n, err = h.transfer(interrupt, func() (int, error) { return source.Read(chunk[len(chunk):cap(chunk)]) })
			chunk = chunk[:len(chunk)+n]
		}
		chunks = append(chunks, chunk)
		total += int64(len(chunk))
	}
	switch {
	case total > limit:
		return nil, ErrAnswerTooLarge
	case err != io.EOF: //nolint:errorlint // A reader returns io.EOF itself. A wrapped one is a fault.
		return nil, err
	case len(chunks) == 1:
		return chunks[0], nil
	}
	return bytes.Join(chunks, nil), nil
}

func newChunk(size int64) []byte {
	if size == maxChunk {
		return chunkPool.Get().(*[maxChunk]byte)[:0]
	}
	return make([]byte, 0, size)
}

// Write writes data, for which the hold has taken room, to a client. The write fails if the client takes longer
// than TransferTime, or if it is slow while others wait for room.
func (h *Hold) Write(w http.ResponseWriter, data []byte) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(TransferTime(len(data))))
	interrupt := func() { _ = control.SetWriteDeadline(time.Now()) }
	for chunk := range slices.Chunk(data, maxChunk) {
		if _, err := h.transfer(interrupt, func() (int, error) { return w.Write(chunk) }); err != nil {
			return err
		}
	}
	return nil
}

// Flush sends what Write has left in the server's buffer, and fails for the same reasons. The write deadline then
// lasts for idle too, so that the server can still end the response cleanly after a silence of that length.
func (h *Hold) Flush(w http.ResponseWriter, idle time.Duration) error {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(idle + TransferTime(0)))
	interrupt := func() { _ = control.SetWriteDeadline(time.Now()) }
	_, err := h.transfer(interrupt, func() (int, error) { return 0, control.Flush() })
	return err
}
