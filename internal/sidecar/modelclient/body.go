package modelclient

import (
	"io"
	"net"
	"sync"
)

// Body is the body of one call. It lets go of its memory as soon as it has been sent, because a prompt may be large and
// its answer may take minutes. The transport uses it from a goroutine of its own.
type Body struct {
	size    int64
	release func()

	mu     sync.Mutex
	pieces net.Buffers
	unread int64
}

// NewBody returns a body made of pieces. It calls release, perhaps more than once, when it no longer needs them.
func NewBody(pieces [][]byte, release func()) *Body {
	b := &Body{pieces: pieces, release: release}
	for _, piece := range pieces {
		b.size += int64(len(piece))
	}
	b.unread = b.size
	return b
}

func (b *Body) Read(buffer []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pieces == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := b.pieces.Read(buffer)
	b.unread -= int64(n)
	return n, err
}

// Close makes sure that no more of the body is sent.
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.pieces = nil
	b.release()
	return nil
}

// Unfinished closes the body, and reports whether its end was never sent. The provider then cannot have begun any work.
func (b *Body) Unfinished() bool {
	b.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unread > 0
}
