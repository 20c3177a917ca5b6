package output

import (
	"container/list"
	"context"
	"sort"
	"sync"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// chunkOverhead is about what a chunk, and a log that has only that chunk, need beside their text.
const chunkOverhead = 400

// memory keeps the logs of a process that has no replicas. When it is over its limit, it drops the text that was
// written longest ago. So a reader that keeps up loses nothing.
type memory struct {
	limit   int64
	dropped func(bytes int64)

	mu   sync.Mutex
	logs map[Ref]*memoryLog
	// byAge holds every *chunk, the one with the oldest write first. Their costs add up to used.
	byAge list.List
	used  int64
}

type memoryLog struct {
	head      store.OutputHead
	chunks    []*chunk
	expiresAt time.Time
}

// chunk holds consecutive pieces, with up to maxPiece bytes of text in all. A piece is often one word, and would
// need several times its size if it were a value of its own.
type chunk struct {
	log   *memoryLog
	age   *list.Element
	start protocol.Position
	text  []byte
	// ends has the index in text at which each piece ends.
	ends []uint16
}

func (c *chunk) end() protocol.Position { return c.start.Plus(len(c.text)) }

func (c *chunk) cost() int64 { return int64(chunkOverhead + cap(c.text) + 2*cap(c.ends)) }

func (c *chunk) piece(i int) protocol.Piece {
	from := 0
	if i > 0 {
		from = int(c.ends[i-1])
	}
	return protocol.Piece{Position: c.start.Plus(from), Text: string(c.text[from:c.ends[i]])}
}

func newMemory(limit int64, dropped func(bytes int64)) *memory {
	return &memory{limit: limit, dropped: dropped, logs: map[Ref]*memoryLog{}}
}

func (m *memory) Create(ref Ref) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.logs[ref] == nil {
		m.logs[ref] = &memoryLog{}
	}
	return nil
}

func (m *memory) Update(ref Ref, change store.OutputChange) (store.OutputHead, bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	log := m.logs[ref]
	if log == nil {
		return store.OutputHead{}, false, nil
	}
	for _, piece := range change(&log.head) {
		m.append(log, piece)
	}
	for m.used > m.limit {
		oldest := m.byAge.Front().Value.(*chunk)
		m.dropped(int64(len(oldest.text)))
		m.dropFirstChunk(oldest.log)
	}
	return log.head, true, nil
}

func (m *memory) append(log *memoryLog, piece protocol.Piece) {
	var last *chunk
	if len(log.chunks) > 0 {
		last = log.chunks[len(log.chunks)-1]
	}
	if last != nil && last.end() == piece.Position && len(last.text)+len(piece.Text) <= maxPiece {
		m.used -= last.cost()
		m.byAge.MoveToBack(last.age)
	} else {
		last = &chunk{log: log, start: piece.Position}
		last.age = m.byAge.PushBack(last)
		log.chunks = append(log.chunks, last)
	}
	last.text = append(last.text, piece.Text...)
	last.ends = append(last.ends, uint16(len(last.text)))
	m.used += last.cost()
}

func (m *memory) dropFirstChunk(log *memoryLog) {
	first := log.chunks[0]
	log.chunks[0] = nil
	log.chunks = log.chunks[1:]
	m.byAge.Remove(first.age)
	m.used -= first.cost()
}

func (m *memory) Read(
	_ context.Context, ref Ref, after protocol.Position, maxPieces, maxBytes int,
) (pieces []protocol.Piece, end protocol.Position, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	log := m.logs[ref]
	if log == nil {
		return nil, end, nil
	}
	firstChunk := sort.Search(len(log.chunks), func(i int) bool { return after.Before(log.chunks[i].end()) })
	for _, c := range log.chunks[firstChunk:] {
		firstPiece := sort.Search(len(c.ends), func(i int) bool { return after.Before(c.start.Plus(int(c.ends[i]))) })
		for i := firstPiece; i < len(c.ends); i++ {
			if len(pieces) == maxPieces || maxBytes <= 0 {
				return pieces, log.head.End, nil
			}
			piece := c.piece(i)
			pieces = append(pieces, piece)
			maxBytes -= len(piece.Text)
		}
	}
	return pieces, log.head.End, nil
}

func (m *memory) Unexpiring(context.Context) (refs []Ref, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, log := range m.logs {
		if log.expiresAt.IsZero() {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

func (m *memory) Expire(ref Ref, at time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if log := m.logs[ref]; log != nil {
		log.expiresAt = at
	}
	return nil
}

// Purge does not wait for the expiry of a log whose text has been dropped, because the limit does not count that log.
func (m *memory) Purge(now time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ref, log := range m.logs {
		if log.expiresAt.IsZero() || now.Before(log.expiresAt) && len(log.chunks) > 0 {
			continue
		}
		for len(log.chunks) > 0 {
			m.dropFirstChunk(log)
		}
		delete(m.logs, ref)
	}
	return nil
}

func (m *memory) Close() {}
