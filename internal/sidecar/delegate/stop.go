package delegate

import (
	"context"
	"slices"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// Cancel takes a peer's CANCEL.
func (s *Service) Cancel(ctx context.Context, sender string, m *protocol.Cancel) error {
	ref := store.NewTaskRef(sender, m.DelegationID)
	cause := protocol.Errorf(protocol.CodeCancelled, "%s cancelled the delegation", sender)
	return s.stopOrRefuse(ctx, ref, cause, s.refuse)
}

// ApplyStops carries out governance's orders for the delegations that were sent to this app, and ignores the others.
// It returns nil once all are stored, and does not wait for a recheck. An order for an ended task costs one read.
func (s *Service) ApplyStops(ctx context.Context, stops []protocol.Stop) error {
	err := async.Each(stops, sweepBatch, func(order protocol.Stop) error {
		// A ref names its originator: a root's originator is its sender, and the id of a child holds its chain.
		sender := order.Sender()
		if sender == "" || sender == s.opts.AppID {
			return nil
		}
		s.lastStop.Store(new(time.Now()))
		// Governance bounds the number of orders, so they are not throttled as a sender's refusals are.
		return s.stopOrRefuse(ctx, store.NewTaskRef(sender, order.DelegationID), order.Cause(), s.storeRefusal)
	})
	if slices.ContainsFunc(stops, func(order protocol.Stop) bool { return order.Recheck }) {
		s.lastStop.Store(new(time.Now()))
		s.rechecks.Add(1)
		s.toRecheck.Raise()
	}
	return err
}

// runRechecks carries out the orders to recheck. It runs beside the watch, so that later orders do not wait for it.
// A process that dies halfway gets the order again after its restart.
func (s *Service) runRechecks(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.toRecheck:
			retry(ctx, func() error { return s.recheckAll(ctx) })
		}
	}
}

// recheckAll asks governance whether a suspension matches any open task. Governance sends no order for a delegation
// whose sender has recorded its end, and a hostile sender could do that while the task is still running.
func (s *Service) recheckAll(ctx context.Context) error {
	open, err := s.store.OpenTasks(ctx)
	if err != nil {
		return err
	}
	// After a failure the rest are left for the next try, so that an outage costs few messages.
	for some := range slices.Chunk(open, sweepBatch) {
		if err := async.Each(some, sweepBatch, func(t *store.Task) error { return s.recheck(ctx, t) }); err != nil {
			return err
		}
	}
	return nil
}

// recheck stops a task if a dry run of its VERIFY is denied because of a suspension. Other answers change nothing.
func (s *Service) recheck(ctx context.Context, t *store.Task) error {
	decision, err := s.opts.Governance.Decide(ctx, &protocol.Request{
		Envelope:       protocol.NewEnvelope(protocol.TypeVerify),
		DelegationID:   t.Ref.ID(),
		AppID:          t.Originator,
		Delegate:       s.opts.AppID,
		CapabilityID:   t.CapabilityID,
		TimeoutSeconds: 1,
		DryRun:         true,
	})
	if protocol.AsError(err) != nil {
		return nil //nolint:nilerr // The refusal is final, so asking again would not help.
	}
	if err != nil {
		return err
	}
	if cause := stoppedBy(decision); cause != nil {
		_, err = s.stop(ctx, t.Ref, protocol.Failed(cause))
	}
	return err
}

// DropApps cancels the open tasks that have, anywhere in their chain, an app that has left the directory.
func (s *Service) DropApps(ctx context.Context, apps []string) error {
	s.lastStop.Store(new(time.Now()))
	open, err := s.store.OpenTasks(ctx)
	if err != nil {
		return err
	}
	return async.Each(open, sweepBatch, func(t *store.Task) error {
		for _, app := range t.Chain() {
			if slices.Contains(apps, app) {
				_, err := s.stop(ctx, t.Ref, protocol.Failed(protocol.LeftDirectory(app)))
				return err
			}
		}
		return nil
	})
}

// stopOrRefuse ends a task. If there is none yet, it stores a refusal under the task's ref. So a DELEGATE that is on
// its way, or that any replica has verified and not yet stored, never starts.
func (s *Service) stopOrRefuse(
	ctx context.Context, ref store.TaskRef, cause *protocol.Error,
	refuse func(*store.Task, *protocol.Error) (stored bool, err error),
) error {
	for {
		known, err := s.stop(ctx, ref, protocol.Failed(cause))
		if known != nil || err != nil {
			return err
		}
		t := &store.Task{Ref: ref, Originator: ref.ID().Chain(ref.Sender())[0], CreatedAt: s.store.Now()}
		stored, err := refuse(t, cause)
		if stored || err != nil {
			return err
		}
		// The DELEGATE was stored in the meantime.
	}
}

// stop ends a task in any state, unless it has ended already. It returns the task, or nil if there is none.
func (s *Service) stop(ctx context.Context, ref store.TaskRef, outcome protocol.Outcome) (*store.Task, error) {
	for {
		t, err := s.store.Task(ctx, ref)
		if t == nil {
			return nil, err
		}
		if !t.Open() {
			// Another replica may have ended it, and its notice may be late or lost.
			s.abort(ref)
			return t, s.expireQuestion(t)
		}
		ended, err := s.end(t, store.Ending{Guard: store.WhileOpen(t)}, withKnownUsage(t, outcome))
		if ended != nil || err != nil {
			return ended, err
		}
	}
}
