package delegate

import (
	"context"
	"crypto/hmac"
	"fmt"
	"sync"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/output"
	"imdp/internal/sidecar/store"
)

// minFlushTime is how long a result may wait for its task's output even if the deadline is near.
const minFlushTime = 250 * time.Millisecond

// Output takes the next piece of text from the agent that works on t. It does not wait for the sender.
func (s *Service) Output(t *store.Task, text string) error {
	if text == "" {
		return nil
	}
	s.rememberWriter(t)
	return s.writeOutput(t, text)
}

// writer is an agent that has been authenticated for output.
type writer struct {
	token string
	task  *store.Task
}

// rememberWriter does nothing with replicas, because another may end the attempt without this one knowing.
func (s *Service) rememberWriter(t *store.Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.runs[t.Ref]; r != nil && r.writer == nil && r.attempt == t.Attempt && !s.store.Shared() {
		r.writer = &writer{token: s.token(t), task: t}
	}
}

// Writer returns the task to pass to Output, if the token has been used for output before and its attempt is still in
// progress. Otherwise it returns nil. It saves a read of the store, which would be the largest cost of a piece.
func (s *Service) Writer(token string) *store.Task {
	_, ref := claimOf(token)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.runs[ref]
	if r == nil || r.aborted || r.writer == nil || !hmac.Equal([]byte(token), []byte(r.writer.token)) {
		return nil
	}
	return r.writer.task
}

func (s *Service) writeOutput(t *store.Task, text string) error {
	attempt := int64(t.Attempt)
	end, err := s.output.Write(t.Ref, attempt, text)
	if err == nil && end.Attempt < attempt {
		if err = s.beginOutputOnce(t); err == nil {
			end, err = s.output.Write(t.Ref, attempt, text)
		}
	}
	switch {
	case err != nil:
		return err
	case end.Attempt > attempt:
		return store.ErrAttemptOver()
	case end.Attempt < attempt:
		return fmt.Errorf("the output of %s was lost as it began", t.Ref.ID())
	}
	s.relay.Wake(t.Ref)
	if end.Part == protocol.PartCut {
		return httpx.TooLarge("with this text, the task's output", s.opts.Limits.MaxBody)
	}
	return nil
}

// beginOutputOnce lets pieces that are posted at the same time share one part, because a second would announce a loss.
func (s *Service) beginOutputOnce(t *store.Task) error {
	_, err, _ := s.beginning.Do(fmt.Sprint(t.Ref, " ", t.Attempt), func() (any, error) {
		end, err := s.output.End(s.group.Context(), t.Ref)
		if err != nil || end.Attempt >= int64(t.Attempt) {
			return nil, err
		}
		return nil, s.beginOutput(t, false)
	})
	return err
}

// beginOutput starts a part of the task's output. Only this is committed, and not the pieces.
func (s *Service) beginOutput(t *store.Task, afterLoss bool) error {
	start, err := s.store.BeginOutput(t, afterLoss)
	if err != nil {
		return err
	}
	defer s.relay.Wake(t.Ref)
	return s.output.Begin(t.Ref, start)
}

// attemptOutput takes the output that a back end passes on during one call. Unlike an agent that posts its output, a
// back end cannot be given an error, so whatever cannot be stored is announced as lost.
type attemptOutput struct {
	service *Service
	task    *store.Task

	mu   sync.Mutex
	used bool
	// missed means that text has been lost, and that this has not been announced yet.
	missed bool
}

// newAttemptOutput announces a break at once if an earlier call has written output.
func (s *Service) newAttemptOutput(t *store.Task) *attemptOutput {
	// If the work is being resumed, what the agent wrote while no process followed it is lost.
	o := &attemptOutput{service: s, task: t, missed: t.Handle != nil}
	if t.HasOutput {
		_ = o.store("")
	}
	return o
}

func (o *attemptOutput) write(text string) {
	if text != "" {
		_ = o.store(text)
	}
}

// store returns an error if the store failed. After a refusal the attempt is over, or the limit has been announced.
func (o *attemptOutput) store(text string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.used = true
	var err error
	if o.missed {
		err = o.service.beginOutput(o.task, true)
	}
	if err == nil {
		err = o.service.writeOutput(o.task, text)
	}
	if protocol.AsError(err) != nil {
		err = nil
	}
	o.missed = err != nil
	return err
}

// close must be called after the back end has returned. It announces a loss that no later piece has announced.
func (o *attemptOutput) close(ctx context.Context) {
	if o.used && o.missed {
		retry(ctx, func() error { return o.store("") })
	}
}

// endWithOutput is store.EndTask for an ending that seals the given outcome. If the task has output, it first adds to
// the outcome where that ends, so that the sender can tell whether it has all of it.
func (s *Service) endWithOutput(
	t *store.Task, ending store.Ending, outcome *protocol.Outcome,
) (ended *store.Task, cancelled []*store.Delegation, err error) {
	ctx := s.group.Context()
	if !t.HasOutput {
		// Output may have begun since t was read, on any replica. The guard finds that out without a read.
		plain := ending
		plain.Guard = ending.Guard.WithoutOutput()
		if ended, cancelled, err = s.store.EndTask(t, plain); ended != nil || err != nil {
			return ended, cancelled, err
		}
		if current, err := s.store.Task(ctx, t.Ref); current == nil || !current.HasOutput {
			return nil, nil, err
		}
		t = new(*t)
		t.HasOutput = true
	}
	end, err := s.output.End(ctx, t.Ref)
	if err != nil {
		return nil, nil, err
	}
	if end == (protocol.Position{}) {
		end = protocol.Position{Attempt: int64(max(t.Attempt, 1)), Part: protocol.PartUnknown}
	}
	outcome.OutputEnd = &end
	return s.store.EndTask(t, ending)
}

// flushOutput lets a task's output reach the sender before its result does. The result matters more, so it gets at
// least half of the time that is left.
func (s *Service) flushOutput(ctx context.Context, t *store.Task) {
	if t.HasOutput {
		ctx, cancel := context.WithTimeout(ctx, max(s.store.Until(t.Deadline)/2, minFlushTime))
		defer cancel()
		s.relay.Flush(ctx, t.Ref)
	}
}

func (s *Service) isOpen(ctx context.Context, ref output.Ref) (bool, error) {
	t, err := s.store.Task(ctx, ref)
	return t != nil && t.Open(), err
}
