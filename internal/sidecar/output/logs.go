// Package output keeps and passes on the text that agents write on the way to their answers.
//
// The delegate appends each piece to the task's log, which gives it a protocol.Position. A Relay copies that log to the
// sender's, and readers replay the sender's log at their own pace. Neither log is durable, so no piece costs a commit.
// Nothing needs to record a loss either: a reader notices it, because the next position does not follow its own.
package output

import (
	"context"
	"strings"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// keepAfterEnd is how long a log outlives its delegation.
	keepAfterEnd = 5 * time.Minute
	// sweepInterval is how often the logs of ended delegations are looked for.
	sweepInterval = 10 * time.Second
	// maxPiece is the size at which text is split into several pieces.
	maxPiece = 16 << 10
	// pieceOverhead is about what a piece needs beside its text, in a message or an event.
	pieceOverhead = 64
	// maxConcurrent is how many logs are worked on at once, so that they share the store's transactions.
	maxConcurrent = 256
	// maxShared is the room that the logs of one side have in PostgreSQL. It is twice the highest limits.max_body.
	maxShared = 1 << 30
)

// Ref names a log by its delegation's id and the other app.
type Ref = store.TaskRef

// storage holds the logs. It is memory for a single process, and store.OutputLogs for replicas. Each has a
// limit for all logs together, and drops text to stay within it.
type storage interface {
	// Create makes an empty log, unless there is one.
	Create(ref Ref) error
	// Update applies a change to a log, with no other change in between, and reports whether there is such a log.
	Update(ref Ref, change store.OutputChange) (head store.OutputHead, found bool, err error)
	// Read returns the first pieces that end after a position, and the end of the log. It stops once it has maxPieces
	// or maxBytes. A log that does not exist ends at the zero position.
	Read(
		ctx context.Context, ref Ref, after protocol.Position, maxPieces, maxBytes int,
	) (pieces []protocol.Piece, end protocol.Position, err error)
	// Unexpiring lists the logs for which Expire has not been called.
	Unexpiring(ctx context.Context) ([]Ref, error)
	// Expire sets the time from which Purge deletes a log.
	Expire(ref Ref, at time.Time) error
	// Purge deletes the logs that have expired.
	Purge(now time.Time) error
	Close()
}

// Logs holds the output of a sidecar's tasks, or of its delegations. No method waits for a reader.
type Logs struct {
	storage storage
	store   *store.Store
	metrics *telemetry.Metrics
	maxSize int64
	group   *async.Group
}

// NewLogs returns the logs of one side. The caller must close them.
func NewLogs(s *store.Store, side store.Side, limits config.Limits, metrics *telemetry.Metrics) *Logs {
	l := &Logs{store: s, metrics: metrics, maxSize: limits.MaxBody, group: async.NewGroup()}
	dropped := func(bytes int64) { metrics.OutputDropped(string(side), bytes) }
	if s.Shared() {
		l.storage = s.OutputLogs(side, maxShared, dropped)
	} else {
		l.storage = newMemory(max(limits.BytesInFlight/2, 2*limits.MaxBody), dropped)
	}
	return l
}

// Start begins to drop each log some minutes after isOpen has first reported false for it.
func (l *Logs) Start(isOpen func(context.Context, Ref) (bool, error)) {
	l.group.Loop(nil, func(ctx context.Context) time.Duration {
		// The store logs its own failures, and the next sweep tries again.
		refs, _ := l.storage.Unexpiring(ctx)
		_ = l.Each(len(refs), func(i int) error {
			if open, err := isOpen(ctx, refs[i]); open || err != nil {
				return err
			}
			return l.storage.Expire(refs[i], l.store.Now().Add(keepAfterEnd))
		})
		_ = l.storage.Purge(l.store.Now())
		return sweepInterval
	})
}

// Close stops the dropping of logs, and frees the storage.
func (l *Logs) Close() {
	l.group.Close()
	l.storage.Close()
}

// Begin makes a log if there is none, and moves its end forward to start.
func (l *Logs) Begin(ref Ref, start protocol.Position) error {
	if err := l.storage.Create(ref); err != nil {
		return err
	}
	_, _, err := l.Copy(ref, protocol.Position{}, []protocol.Piece{{Position: start}})
	return err
}

// Write appends text if the log is in the given attempt, and returns the end of the log. That is in an earlier attempt
// if Begin has to be called first, and in protocol.PartCut if the text was over the limit.
func (l *Logs) Write(ref Ref, attempt int64, text string) (protocol.Position, error) {
	text = strings.ToValidUTF8(text, "\uFFFD")
	head, _, err := l.storage.Update(ref, func(head *store.OutputHead) []protocol.Piece {
		if head.End.Attempt != attempt {
			return nil
		}
		return l.add(nil, head, protocol.Piece{Position: head.End, Text: text})
	})
	return head.End, err
}

// Copy adds what is new in pieces that follow a position in another log, unless this log ends before that position.
// It returns the end of this log, and reports whether the log exists.
func (l *Logs) Copy(
	ref Ref, after protocol.Position, pieces []protocol.Piece,
) (end protocol.Position, found bool, err error) {
	head, found, err := l.storage.Update(ref, func(head *store.OutputHead) (added []protocol.Piece) {
		if head.End.Before(after) {
			return nil
		}
		for _, piece := range pieces {
			added = l.add(added, head, piece)
		}
		return added
	})
	return head.End, found, err
}

// add moves the head past a piece, and appends the piece's new text to added. Text that does not fit cuts the log.
func (l *Logs) add(added []protocol.Piece, head *store.OutputHead, piece protocol.Piece) []protocol.Piece {
	piece, isNew := piece.After(head.End)
	if !isNew {
		return added
	}
	if head.Size+int64(len(piece.Text)) > l.maxSize {
		head.End = protocol.Position{Attempt: piece.Attempt, Part: protocol.PartCut}
		head.Size = l.maxSize
		return added
	}
	head.End = piece.End()
	head.Size += int64(len(piece.Text))
	for piece.Text != "" {
		first := protocol.Piece{Position: piece.Position, Text: protocol.Clip(piece.Text, maxPiece)}
		added = append(added, first)
		piece, _ = piece.After(first.End())
	}
	return added
}

// End returns where a log ends, which is the zero position if there is no such log.
func (l *Logs) End(ctx context.Context, ref Ref) (protocol.Position, error) {
	_, end, err := l.storage.Read(ctx, ref, protocol.Position{}, 0, 0)
	return end, err
}

// read returns the pieces that follow a position and fit into about size bytes, and the end of the log. It returns at
// least one piece unless the position is at that end or beyond it.
func (l *Logs) read(
	ctx context.Context, ref Ref, after protocol.Position, size int,
) (pieces []protocol.Piece, end protocol.Position, err error) {
	maxPieces := min(size/pieceOverhead, protocol.MaxOutputPieces)
	pieces, end, err = l.storage.Read(ctx, ref, after, maxPieces, size)
	if err != nil || !after.Before(end) {
		return nil, end, err
	}
	if len(pieces) == 0 {
		return []protocol.Piece{{Position: end}}, end, nil
	}
	pieces[0], _ = pieces[0].After(after)
	pieces[0].Text = protocol.Clip(pieces[0].Text, size)
	for i, piece := range pieces {
		size -= len(piece.Text) + pieceOverhead
		if i > 0 && size < 0 {
			return pieces[:i], end, nil
		}
	}
	return pieces, end, nil
}

// Each does the work for 0 to n-1, and returns an error if any of it fails. It works concurrently only if the logs are
// in the store, because in memory a goroutine would cost more than the work.
func (l *Logs) Each(n int, work func(i int) error) error {
	if !l.store.Shared() {
		for i := range n {
			if err := work(i); err != nil {
				return err
			}
		}
		return nil
	}
	indexes := make([]int, n)
	for i := range indexes {
		indexes[i] = i
	}
	return async.Each(indexes, maxConcurrent, work)
}
