package delegate

import (
	"context"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// replyWait is how long the answer to a DELEGATE may wait for the task's result.
	replyWait = 25 * time.Millisecond
	// maxReply is the size of the largest result data that goes in that answer. It keeps the answer to a batch small.
	maxReply = 8 << 10
	// confirmWait is how long the sender has to confirm such a result. After that it is posted to the callback too.
	confirmWait = 250 * time.Millisecond
)

// reply is the answer to a DELEGATE while it waits for the task's result. It saves the round trip of the callback.
// A nil *reply is an answer that does not wait.
type reply struct {
	lane *lane
	// result passes on the encoded DELEGATE_RESULT, or nil if that goes to the callback.
	result chan []byte
	// over is closed when the answer waits no longer.
	over chan struct{}
}

// expectQuickResult makes the answer to a DELEGATE wait for the result of its run, if the capability's last call was
// quick. So slow work gets its 202 at once. It returns nil if the answer is not to wait.
func (s *Service) expectQuickResult(r *run) *reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.lane.quick {
		r.reply = &reply{lane: r.lane, result: make(chan []byte), over: make(chan struct{})}
	}
	return r.reply
}

// noteQuick notes whether a call to the agent gave its answer in time for a reply.
func (s *Service) noteQuick(l *lane, quick bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.quick = quick
}

// awaitResult returns the result, or nil if the answer is a 202.
func (s *Service) awaitResult(ctx context.Context, w *reply) []byte {
	if w == nil {
		return nil
	}
	defer close(w.over)
	timer := time.NewTimer(replyWait)
	defer timer.Stop()
	select {
	case result := <-w.result:
		return result
	case <-timer.C:
		s.noteQuick(w.lane, false)
	case <-ctx.Done():
	}
	return nil
}

// give passes on a result, and reports whether the answer was still waiting for it. A nil result makes it a 202.
func (w *reply) give(result []byte) bool {
	if w == nil {
		return false
	}
	select {
	case w.result <- result:
		return true
	case <-w.over:
		return false
	}
}

// takeReply returns the answer that waits for a task which is about to end, or nil. It reports whether the agent has
// reported progress, which a result in that answer would overtake.
func (s *Service) takeReply(ref store.TaskRef) (waiting *reply, reported bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ref]
	if r == nil {
		return nil, false
	}
	waiting = r.reply
	r.reply = nil
	return waiting, r.reported
}

// confirmResults marks results as delivered that were the answers to a sender's DELEGATEs, and that it has stored.
func (s *Service) confirmResults(sender string, ids []protocol.ID) {
	for _, id := range ids[:min(len(ids), protocol.MaxStoredResults)] {
		if id.Validate() == nil {
			s.store.Delivered(&store.Task{Ref: store.NewTaskRef(sender, id), Answered: true})
		}
	}
}
