package originator

import (
	"context"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/output"
	"imdp/internal/sidecar/store"
)

// outputNotice starts a notice which tells other replicas that a delegation's output has grown.
const outputNotice = "output "

// Output takes a peer's OUTPUT. The text is for each delegation's caller alone, and is never passed up the chain.
func (s *Service) Output(ctx context.Context, signer string, m *protocol.Output) (*protocol.OutputAnswer, error) {
	receipts := make([]protocol.OutputReceipt, len(m.Streams))
	// A log is named after its peer too. If it exists, that peer has been checked, and the store need not be read.
	found := make([]bool, len(m.Streams))
	take := func(i int) (err error) {
		receipts[i].End, found[i], err = s.copyOutput(signer, m.Streams[i])
		return err
	}
	if err := s.output.Each(len(m.Streams), take); err != nil {
		return nil, err
	}
	var toCheck []int
	for i, stream := range m.Streams {
		if !found[i] || len(stream.Pieces) == 0 {
			toCheck = append(toCheck, i)
		}
	}
	err := async.Each(toCheck, protocol.MaxBatch, func(i int) error {
		open, err := s.openOutput(ctx, signer, m.Streams[i].DelegationID)
		receipts[i].Closed = !open
		if !open || err != nil {
			return err
		}
		return take(i)
	})
	return &protocol.OutputAnswer{Streams: receipts}, err
}

func (s *Service) copyOutput(signer string, stream protocol.OutputStream) (protocol.Position, bool, error) {
	id := stream.DelegationID
	end, found, err := s.output.Copy(store.NewTaskRef(signer, id), stream.After, stream.Pieces)
	if found && len(stream.Pieces) > 0 {
		s.watchers.outputGrew(id)
		s.replicas.Notify(outputNotice + string(id))
	}
	return end, found, err
}

// openOutput makes the log of a delegation that went to signer and is still open, and reports whether it is.
func (s *Service) openOutput(ctx context.Context, signer string, id protocol.ID) (open bool, err error) {
	watch := s.watchers.open(id)
	defer watch.close()
	d, err := s.sentTo(ctx, signer, watch)
	if protocol.AsError(err) != nil {
		return false, nil
	}
	if err != nil || d.Status.Ended() {
		return false, err
	}
	if !d.HasOutput {
		if open, err := s.store.OutputBegan(id); !open {
			return false, err
		}
		s.notifyChanged(id, nil)
	}
	return true, s.output.Begin(outputOf(d), protocol.Position{})
}

func outputOf(d *store.Delegation) output.Ref { return store.NewTaskRef(d.Delegate, d.ID) }

func (s *Service) isOpen(ctx context.Context, ref output.Ref) (bool, error) {
	d, err := s.store.DelegationBrief(ctx, ref.ID())
	return d != nil && !d.Status.Ended(), err
}

// Follower is a caller that follows one delegation with its output. Stream calls its functions one at a time, on the
// caller's goroutine. They may block, and that delays nobody else.
type Follower struct {
	// After is the ID of the last output event that the caller has, or empty. Stream keeps it up to date, so the same
	// Follower can be passed to Stream again.
	After string
	// Changed is called, while the delegation is open, with its current state and after each change.
	Changed func(*agentapi.Delegation)
	// Output is called with the next events of the output, in order.
	Output func([]agentapi.OutputEvent)
}

// Stream is like Follow, and also passes on the delegation's output. If it returns a delegation that has ended, it has
// passed on all of the output.
func (s *Service) Stream(
	ctx context.Context, caller Caller, id protocol.ID, wait time.Duration, f *Follower,
) (*agentapi.Delegation, error) {
	reader, err := s.output.NewReader(f.After, func(events []agentapi.OutputEvent) {
		f.After = events[len(events)-1].ID
		f.Output(events)
	})
	if err != nil {
		return nil, err
	}
	return s.follow(ctx, caller, id, wait, f.Changed, reader)
}

// passOutput has the reader, which may be nil, pass on the output that d has so far. The channel that it returns is
// closed when there is more.
func passOutput(
	ctx context.Context, reader *output.Reader, w *watch, d *store.Delegation,
) (more <-chan struct{}, err error) {
	switch {
	case reader == nil || !d.HasOutput && d.OutputEnd == nil:
		// The first piece comes with a change of the delegation.
		return nil, nil
	case d.Status.Ended():
		return nil, reader.Finish(ctx, outputOf(d), d.OutputEnd)
	}
	more = w.nextOutput()
	return more, reader.CatchUp(ctx, outputOf(d))
}

// nextOutput returns a channel that is closed when the delegation's output grows.
func (w *watch) nextOutput() <-chan struct{} {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if w.moreOutput == nil {
		w.moreOutput = make(chan struct{})
	}
	return w.moreOutput
}

// outputGrew wakes those who wait for a delegation's output.
func (ws *watchers) outputGrew(id protocol.ID) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[id]; w != nil && w.moreOutput != nil {
		close(w.moreOutput)
		w.moreOutput = nil
	}
}
